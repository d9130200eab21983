"""Optimizer steps and gradient clipping, against their references."""

import math

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.kernels import clipping
from oarlock.optimizer import SGD, Adam, AdamW, Momentum, RMSProp
from oarlock.regularizer import L1Decay

from ..support import assert_close, normal, reference_kernels
from .support import fenced, on_threads

SIZES = [1, 0, 37, 4096, 4097, 50_003]
RULES = {
    "sgd": lambda **options: SGD(0.1, weight_decay=L1Decay(0.01), **options),
    "momentum": lambda **options: Momentum(0.1, use_nesterov=True, weight_decay=0.1, **options),
    "adam": lambda **options: Adam(0.1, epsilon=1e-3, weight_decay=0.1, **options),
    "adamw": lambda **options: AdamW(0.1, epsilon=1e-3, lr_ratio=lambda p: 1 + p.size % 2, **options),
    "no loop": lambda **options: RMSProp(0.01, weight_decay=L1Decay(0.01), **options),
}
CLIPS = [None, nn.ClipGradByGlobalNorm(9), nn.ClipGradByNorm(9), nn.ClipGradByValue(0.5, -0.25)]


def parameters_with_gradients(dtype="float32"):
    """The last is not to be clipped. Weights and gradients end where unreadable memory begins."""
    parameters = [nn.Parameter(ol.from_numpy(fenced(normal(size, dtype=dtype)))) for size in [*SIZES, 5]]
    parameters[-1].need_clip = False
    for parameter in parameters:
        parameter._own_leaf().move_to(fenced(parameter._data))
    fill_gradients(parameters, seed=1)
    return parameters


def fill_gradients(parameters, seed):
    for parameter in parameters:
        parameter._leaf.assign(parameter._leaf.array)
        parameter._leaf.array[...] = normal(parameter.size, seed=seed)


def three_steps(rule, clip, dtype):
    """The weights and gradients afterwards, and how many plans were made."""
    parameters = parameters_with_gradients(dtype)
    optimizer, plans = rule(parameters=parameters, grad_clip=clip), []
    for seed in (1, 2, 3):
        fill_gradients(parameters, seed)
        optimizer.step()
        plans.append(optimizer._plan)
    return np.concatenate([each.numpy() for p in parameters for each in (p, p.grad)]), len(set(plans))


@pytest.mark.parametrize("clip", CLIPS, ids=lambda clip: type(clip).__name__)
@pytest.mark.parametrize("rule, dtype", [*((rule, "float32") for rule in RULES), ("adam", "float64")])
def test_steps_match_the_reference_on_any_threads_and_keep_their_plan(rule, dtype, clip):
    with reference_kernels():
        expected, _ = three_steps(RULES[rule], clip, dtype)
    with on_threads(1):
        alone, plans = three_steps(RULES[rule], clip, dtype)
    with on_threads(3):
        shared, _ = three_steps(RULES[rule], clip, dtype)
    assert_close(alone, expected)
    assert np.array_equal(alone, shared) and plans == 1


@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e30])
@pytest.mark.parametrize("clip", [*CLIPS[1:], nn.ClipGradByGlobalNorm(9, auto_skip_clip=True)], ids=repr)
def test_clipping_treats_what_is_not_finite_as_the_reference_does(clip, bad):
    def step():
        parameters = parameters_with_gradients()
        parameters[2].grad[3] = bad
        SGD(1, parameters, grad_clip=clip).step()
        return np.concatenate([parameter.numpy() for parameter in parameters])

    with reference_kernels():
        expected = step()
    assert_close(step(), expected)


def test_clipping_in_place_counts_as_a_write_to_the_gradient():
    (parameter, *_) = parameters = parameters_with_gradients()
    product = parameter.grad * ol.to_tensor([2.0], stop_gradient=False)
    SGD(0, parameters, grad_clip=nn.ClipGradByGlobalNorm(1)).step()
    with pytest.raises(RuntimeError, match="changed in place"):
        product.backward()


def test_a_subclass_of_a_clip_is_still_called():
    class Halving(nn.ClipGradByGlobalNorm):
        def _dygraph_clip(self, params_grads):
            return [(parameter, gradient / 2) for parameter, gradient in params_grads]

    parameter = parameters_with_gradients()[2]
    expected = parameter - parameter.grad / 2
    SGD(1, [parameter], grad_clip=Halving(1e-3)).step()
    assert_close(parameter, expected)


@pytest.mark.parametrize(
    "clip",
    [
        lambda parameters: nn.utils.clip_grad_norm_(parameters, 3),
        lambda parameters: nn.utils.clip_grad_norm_(parameters, 1e4),
        lambda parameters: nn.utils.clip_grad_norm_(parameters, 3, math.inf),
        lambda parameters: nn.utils.clip_grad_value_(parameters, 0.5) or 0,
    ],
)
def test_clipping_functions_match_the_reference_on_any_threads(clip):
    def clipped():
        parameters = parameters_with_gradients()
        return np.concatenate([[float(clip(parameters))], *(parameter.grad.numpy() for parameter in parameters)])

    with reference_kernels():
        expected = clipped()
    with on_threads(1):
        alone = clipped()
    with on_threads(3):
        assert np.array_equal(clipped(), alone)
    assert_close(alone, expected)


def test_a_long_sum_of_squares_stays_accurate():
    assert clipping.sum_of_squares(np.full(1 << 22, 0.1, "float32")) == pytest.approx(2**22 * 0.01, rel=1e-5)


def test_weights_gradients_and_state_start_on_cache_lines():
    layer = nn.Linear(65, 65)
    optimizer = Adam(parameters=layer.parameters())
    layer(ol.ones([1, 65])).backward()
    optimizer.step()
    arrays = [layer.weight._data, layer.weight.grad._data, *optimizer._roster.entries[0].state]
    assert [array.ctypes.data % 64 for array in arrays] == [0] * 4
