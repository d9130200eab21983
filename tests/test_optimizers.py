"""The fused optimizer steps, their state, and their arguments. The rules themselves are in conformance/."""

import copy
import platform

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from oarlock.kernels import threads
from oarlock.optimizer import SGD, Adam, AdamW, Momentum

from .support import assert_close, leaf, normal, reference_kernels

RULES = [
    (SGD, {"weight_decay": 0.1}),
    (Momentum, {"use_nesterov": True, "rescale_grad": 0.5}),
    (Momentum, {"weight_decay": ol.regularizer.L1Decay(0.1), "grad_clip": nn.ClipGradByValue(0.5)}),
    (Adam, {"weight_decay": 0.1, "grad_clip": nn.ClipGradByGlobalNorm(1.0)}),
    (AdamW, {"lr_ratio": lambda parameter: 1 / (1 + parameter.ndim)}),
]
SHAPES = [((3, 5), "float32"), ((), "float32"), ((700, 601), "float32"), ((0,), "float32"), ((7,), "float64")]


def parameters():
    made = [leaf(normal(*shape), dtype) for shape, dtype in [*SHAPES, ((4,), "float16")]]
    for number, parameter in enumerate(made):
        parameter.name = f"p{number}"
    return made


def train(optimizer, steps):
    """Each step leaves a different parameter without gradient."""
    for step in steps:
        for number, parameter in enumerate(optimizer._parameter_list):
            gradient = normal(*parameter.shape, seed=step + 1).astype(parameter.dtype)
            parameter.grad = None if number == step else ol.to_tensor(gradient)
        optimizer.step()
    return [parameter.numpy() for parameter in optimizer._parameter_list]


@pytest.mark.parametrize("rule, options", RULES)
def test_fused_steps_match_the_reference_on_any_number_of_threads(rule, options, monkeypatch):
    with reference_kernels():
        expected = train(rule(0.01, parameters=parameters(), **options), range(4))
    results = []
    for count in (3, 1):
        monkeypatch.setattr(threads, "_threads", count)
        results.append(train(rule(0.01, parameters=parameters(), **options), range(4)))
    for several, one, wanted in zip(*results, expected):
        assert np.array_equal(several, one)
        assert_close(one, wanted)


@pytest.mark.parametrize("rule, options", RULES)
def test_a_resumed_or_copied_optimizer_gives_the_same_bits(rule, options):
    original = rule(0.01, parameters=parameters(), **options)
    weights = train(original, range(3))
    twin, resumed = copy.deepcopy(original), rule(0.01, parameters=parameters(), **options)
    train(resumed, [9])
    for parameter, weight in zip(resumed._parameter_list, weights):
        parameter.set_value(weight)
    resumed.set_state_dict(original.state_dict())
    expected = train(original, range(3, 6))
    for other in (twin, resumed):
        assert all(map(np.array_equal, train(other, range(3, 6)), expected))


def test_state_that_does_not_fit_changes_nothing():
    optimizer = Adam(parameters=parameters())
    train(optimizer, [9])
    state = optimizer.state_dict()
    for bad, message in [
        ({"q_moment1_0": ol.ones([1])}, "belongs to no parameter"),
        ({"p0_moment2_0": ol.ones([1])}, "lacks"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.set_state_dict(state | bad)
    assert all(ol.equal_all(value, state[key]) for key, value in optimizer.state_dict().items())


@pytest.mark.skipif("x86" not in platform.machine(), reason="denormals are slow on x86 only")
@pytest.mark.parametrize("rule", [Momentum, Adam])
def test_idle_moments_decay_to_zero_and_never_to_denormals(rule):
    parameter = leaf(np.ones(100))
    optimizer = rule(parameters=[parameter])
    parameter.grad = ol.full([100], 1e-20)
    for _ in range(600):
        optimizer.step()
        optimizer.clear_grad()
    assert not any(value.any() for key, value in optimizer.state_dict().items() if "pow" not in key)
    assert np.float32(1e-38) / np.float32(100) > 0  # The thread's own mode is back.


def test_frozen_parameters_do_not_move_and_have_no_state():
    layer = nn.Linear(2, 2)
    layer(ol.ones([1, 2])).sum().backward()
    layer.bias.stop_gradient = True
    optimizer = AdamW(parameters=layer.parameters())
    optimizer.step()
    assert layer.bias.tolist() == [0, 0] and all(layer.weight.name in key for key in optimizer.state_dict())


def test_param_attr_sets_rate_decay_and_clipping():
    attr = ol.ParamAttr(None, nn.initializer.Constant(2), 0.5, ol.regularizer.L2Decay(1.0), need_clip=False)
    own, plain = ol.create_parameter([1], "float32", attr=attr), leaf([2])
    ((own + plain) * 10).backward()
    SGD(0.1, [own, plain], weight_decay=2.0, grad_clip=nn.ClipGradByValue(1.0)).step()
    assert_close(ol.concat([own, plain]), [2 - 0.05 * (10 + 2), 2 - 0.1 * (1 + 4)])


@pytest.mark.parametrize(
    "fault, message",
    [
        (lambda p: SGD(0.1), "parameters=model.parameters"),
        (lambda p: SGD(0.1, []), "empty"),
        (lambda p: SGD([p]), "learning rate comes first"),
        (lambda p: SGD(-1, [p]), "0 or more"),
        (lambda p: SGD(0.1, [p * 2]), "result of an op"),
        (lambda p: SGD(0.1, [{"params": [p]}, {"params": [p]}]), "two groups"),
        (lambda p: SGD(0.1, [{"params": [p], "lr": 1}]), "learning_rate"),
        (lambda p: Adam(beta1=1, parameters=[p]), "below 1"),
        (lambda p: Adam(parameters=[p], lazy_mode=True), "not supported"),
        (lambda p: AdamW(parameters=[p], grad_clip=1.0), "ClipGradByGlobalNorm"),
    ],
)
def test_bad_arguments(fault, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        fault(leaf([1]))
