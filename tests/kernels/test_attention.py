"""Blocked attention against the composition that defines it."""

import tracemalloc

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.core.mode import kernels
from oarlock.ops import attention, attention_weights

from ..support import assert_close, leaf, normal, reference_kernels
from .support import check_against_reference, fenced, on_threads, results_of


@pytest.fixture
def only_kernels(monkeypatch):
    """The composition may run only as the reference."""

    def weigh(*arguments, composed=attention_weights.weigh):
        assert not kernels.enabled
        return composed(*arguments)

    monkeypatch.setattr(attention_weights, "weigh", weigh)
    monkeypatch.setattr(attention, "weigh", weigh)


def attend(mask=None, **options):
    def function(q, k, v, bias=None):
        ol.seed(5)
        return F.scaled_dot_product_attention(
            q, k, v, bias if mask is None else ol.from_dlpack(fenced(mask)), **options
        )

    return function


def heads(batch, queries, keys, count=2, shared=2, width=8, value_width=8):
    shapes = (queries, count, width), (keys, shared, width), (keys, shared, value_width)
    return [normal(batch, *shape, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("seed", range(24))
def test_any_shape_mask_and_dropout(seed, only_kernels):
    draw = np.random.default_rng(seed)
    batch, shared, group = draw.integers(1, 3, 3)
    queries, keys = draw.choice([5, 33, 64, 65, 100, 161, 200]), draw.choice([1, 33, 64, 65, 100, 161, 200])
    arrays = heads(batch, queries, keys, shared * group, shared, *draw.choice([1, 7, 16, 40, 70], 2))
    shape = [length if draw.random() < 0.6 else 1 for length in (batch, shared * group, queries, keys)]
    mask = draw.random(shape[draw.integers(3) :]) < 0.7 if seed % 3 == 1 else None
    if seed % 3 == 2:
        arrays.append(np.where(draw.random(shape) < 0.2, np.float32(-np.inf), normal(*shape)))
    function = attend(mask, is_causal=seed % 2 == 1, dropout_p=0.3 * (seed % 4 < 2), scale=draw.choice([None, -0.2]))
    check_against_reference(function, *arrays, tolerance=2e-4)


@pytest.mark.parametrize("hidden", [-np.inf, -1e9, np.finfo(np.float32).min])
def test_masks_that_hide_whole_blocks_and_whole_rows(hidden, only_kernels):
    queries, keys = np.ogrid[:200, :260]
    allowed = (abs(queries - keys) < 20) & (queries // 64 != 1) & (queries != 7)
    mask = np.where(allowed, 0, hidden).astype("float32")
    check_against_reference(attend(mask), *heads(1, 200, 260))
    check_against_reference(attend(np.asfortranarray(mask), is_causal=True), *heads(1, 200, 260))


@pytest.mark.parametrize("alone", range(3))
def test_a_batch_of_one_is_broadcast(alone, only_kernels):
    arrays = heads(3, 70, 9)
    arrays[alone] = arrays[alone][:1]
    check_against_reference(attend(), *arrays)


def test_any_strides(only_kernels):
    def function(x):
        q, k, v = x.unbind(2)
        results = attend(is_causal=True)(q, k[:, ::-1], v[..., ::2]), attend()(q, k[:, :, :1].expand(k.shape), v)
        return results[0] + results[1].sum()

    check_against_reference(function, normal(2, 70, 3, 2, 6), tolerance=2e-4)


def test_a_mask_of_no_axes_and_certain_dropout(only_kernels):
    check_against_reference(attend(), *heads(1, 3, 4), np.array(2, "float32"))
    assert not any(result.any() for result in results_of(attend(dropout_p=1), *heads(1, 3, 4)))


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 3e38])
@pytest.mark.parametrize("where", range(4), ids=["query", "key", "value", "bias"])
def test_nan_and_infinity_spread_also_from_hidden_places(where, odd):
    arrays = [*heads(1, 70, 140), np.zeros((1, 2, 70, 140), "float32")]
    arrays[where][(0, 1, 5, 3) if where == 3 else (0, -1, 1, 3)] = odd
    check_against_reference(attend(is_causal=True), *arrays, tolerance=1e-4)


def test_an_infinite_gradient_reaches_hidden_values():
    q, k, v = map(leaf, heads(1, 5, 70))
    attend(is_causal=True)(q, k, v).backward(ol.full(q.shape, np.inf))
    assert np.isnan(v.grad.numpy()[0, -1]).all()


def test_few_heads_give_the_same_bits_on_many_threads(only_kernels):
    function, arrays = attend(is_causal=True, dropout_p=0.1), heads(1, 450, 390, 2, 1)
    with on_threads(1):
        expected = results_of(function, *arrays)
    for count in (2, 5):
        with on_threads(count):
            for actual, wanted in zip(results_of(function, *arrays), expected):
                np.testing.assert_array_equal(actual, wanted)


def test_dropout_draws_what_the_whole_weights_would():
    layer, x, results = nn.MultiHeadAttention(6, 2, 0.4), leaf(normal(3, 67, 6)), []
    for layer.need_weights in (False, True):
        ol.seed(1)
        F.dropout(x[0, 0, :3])
        y = layer(x)[0] if layer.need_weights else layer(x)
        results.append((y, ol.grad(y.square().sum(), x)[0], F.dropout(x)))
    for blocked, whole in zip(*results):
        assert_close(blocked, whole)


def test_the_scores_are_never_held_whole():
    def peak_of(steps):
        q, k, v = map(leaf, heads(1, steps, steps, 1, 1))
        tracemalloc.start()
        attend(is_causal=True, dropout_p=0.1)(q, k, v).sum().backward()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    results_of(attend(dropout_p=0.1), *heads(1, 2, 2))
    with on_threads(1):
        assert peak_of(2048) < 2048**2 / 2
        with reference_kernels():
            assert peak_of(512) > 512**2 * 4


def test_joining_the_heads_copies_nothing():
    result = attend()(*map(ol.to_tensor, heads(2, 5, 5)))
    assert np.shares_memory(result.reshape([2, 5, -1])._data, result._data)
