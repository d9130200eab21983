"""Products that skip the zeros of their left factor."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.kernels import gemm, sparse

from ..support import assert_close, normal
from .support import check_against_reference, fenced, on_threads
from .test_gemm import LAYOUTS, layouts

lengths = st.sampled_from([1, 7, 16, 33, 64, 65, 97, 128, 130, 257, 530, 1100])


def thinned(array, share):
    return array * (np.random.default_rng(3).random(array.shape) < share)


def by_both_routes(a, b, form="fresh", threads=1):
    bias, results = fenced(normal(b.shape[1], seed=2)) if form == "bias" else None, []
    for routine in (0, sparse._routine()):
        frame = np.full((len(a) + 2, b.shape[1] + 2), 7, np.float32)
        into = frame[1:-1, 1:-1] if form in ("into", "adds") else None
        with mock.patch.object(sparse, "routine_for", return_value=routine), on_threads(threads):
            results.append(gemm.product(a, b, bias, into, form == "adds"))
        assert (frame[[0, -1]] == 7).all() and (frame[:, [0, -1]] == 7).all()
    return results


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.tuples(lengths, lengths, lengths),
    st.tuples(layouts, layouts),
    st.sampled_from(["fresh", "into", "bias", "adds"]),
    st.sampled_from([0, 0.1, 0.5, 1]),
    st.sampled_from([1, 5]),
)
def test_the_bits_are_those_of_the_dense_product(sizes, forms, form, share, threads):
    a, b = LAYOUTS[forms[0]](thinned(normal(*sizes[:2]), share)), LAYOUTS[forms[1]](normal(*sizes[1:], seed=1))
    np.testing.assert_array_equal(*by_both_routes(a, b, form, threads))


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_also_where_the_dense_product_is_transposed(layout):
    a, b = LAYOUTS[layout](thinned(normal(60, 1500), 0.5)), LAYOUTS["columns"](normal(1500, 300, seed=1))
    np.testing.assert_array_equal(*by_both_routes(a, b))


def test_a_zero_times_infinity_is_still_nan():
    a, b = thinned(normal(40, 150), 0.3), normal(150, 300, seed=1)
    a[:, [0, 77, 149]], a[3, 5] = 0, np.nan
    b[0, 0], b[77, 140], b[149, 299] = np.inf, np.nan, -np.inf
    dense, skipping = by_both_routes(a, b)
    assert np.isnan(skipping).sum() == 3 * 40 + 300 - 3
    np.testing.assert_array_equal(dense, skipping)


def test_only_large_products_with_many_zeros_take_it():
    assert sparse.routine_for(thinned(normal(64, 512), 0.1), 512)
    assert not sparse.routine_for(normal(64, 512), 512)
    assert not sparse.routine_for(thinned(normal(64, 512), 0.1), 10)


@pytest.mark.parametrize("shape", [(200, 785), (1000, 513), (1000, 4096), (64, 512)])
def test_a_margin_does_not_decide_the_route(shape):
    margin = np.zeros(shape, np.float32)
    margin[:, : shape[1] // 16] = 1
    for turned in (margin, margin.T):
        assert sparse.routine_for(turned, 1024)
        assert not sparse.routine_for(1 - turned, 1024)


def test_layers_around_a_rectifier_take_it_both_ways_and_when_compiled(monkeypatch):
    def layers(x, first, second):
        return F.linear(F.relu(F.linear(F.relu(x - 1), first) - 1), second).tanh()

    calls, routine = [], sparse._routine
    monkeypatch.setattr(sparse, "_routine", lambda: calls.append(1) or routine())
    arrays = normal(64, 512), normal(512, 512, seed=1) / 8, normal(512, 512, seed=2) / 8
    check_against_reference(layers, *arrays, tolerance=2e-4)
    assert len(calls) == 2 * 5
    tensors = list(map(ol.to_tensor, arrays))
    assert_close(ol.jit.to_static(layers)(*tensors), layers(*tensors), 1e-6)
    assert len(calls) == 2 * 5 + 2 * 2
