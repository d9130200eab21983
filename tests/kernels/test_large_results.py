"""Results that leave the cache: gradients that are written over the one before, and stores that pass the cache by."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.autograd._walk import Walk
from oarlock.kernels.streams import STREAMED

from ..support import leaf, normal
from .support import channels_last, check_against_reference

SHAPE = (8, 16, 24, 24)
FUNCTIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "leaky_relu": lambda x: F.leaky_relu(x, 0.3),
    "batch_norm": lambda x: ol.nn.BatchNorm2D(x.shape[1])(x),
    "group_norm": lambda x: F.group_norm(x, 4),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1]),
}


def image(shape, is_last, seed=0):
    values = normal(*shape, seed=seed)
    return channels_last(values) if is_last else values


def tensor(values, is_leaf=False):
    result = ol.from_dlpack(values)
    result.stop_gradient = not is_leaf
    return result


@pytest.mark.parametrize("pull_is_last", [False, True])
@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_gradient_is_overwritten_only_when_nothing_else_sees_it(name, is_last, pull_is_last):
    function, pull = FUNCTIONS[name], image(SHAPE, pull_is_last, seed=1)
    x, other, seed = tensor(image(SHAPE, is_last), True), leaf(normal(*SHAPE)), tensor(pull.copy("K"))
    (expected,) = ol.grad(function(x), x, seed)
    assert np.array_equal(seed.numpy(), pull)

    (alone,) = ol.grad((function(x) * seed).sum(), x)
    shared, for_other = ol.grad(((other * 1 + function(x)) * seed).sum(), [x, other])
    y = function(x)
    asked, for_y = ol.grad((y * seed).sum(), [x, y])
    y, hooked = function(x), []
    y.retain_grads()
    y.register_hook(hooked.append)
    (y * seed).sum().backward()
    for gradient in (alone, shared, asked, x.grad):
        np.testing.assert_array_equal(gradient.numpy(), expected.numpy())
    for gradient in (for_other, for_y, y.grad, hooked[0]):
        np.testing.assert_array_equal(gradient.numpy(), pull)


@pytest.mark.parametrize("name", ["relu", "batch_norm"])
def test_a_chain_of_gradients_shares_one_array(name, monkeypatch):
    x, sent, send = tensor(image(SHAPE, True), True), [], Walk._send
    y = FUNCTIONS[name](x * 2) * tensor(image(SHAPE, True, seed=1))
    monkeypatch.setattr(
        Walk, "_send", lambda walk, edges, results: (sent.append(id(results[0]._data)), send(walk, edges, results))
    )
    y.backward(tensor(image(SHAPE, True, seed=2)))
    assert sent[0] != sent[1] == sent[2] != sent[3]


@pytest.mark.parametrize("extra", [0, 1, 77])
@pytest.mark.parametrize("function", [F.relu, lambda x: x * x])
def test_streamed_sweeps_reach_the_last_element(function, extra):
    check_against_reference(function, normal(STREAMED + extra))


@pytest.mark.parametrize("channels", [3, 16, 20])
def test_a_streamed_norm_takes_any_width(channels):
    check_against_reference(
        FUNCTIONS["batch_norm"], image((STREAMED // (31 * 33 * channels) + 1, channels, 31, 33), True), tolerance=1e-4
    )
