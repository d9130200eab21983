"""Activations and arithmetic in one sweep, against their references, in every layout."""

import itertools
import math

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.kernels import arithmetic, sweeps

from ..support import assert_close, leaf, normal, reference_kernels
from .support import channels_last, check_against_reference, fenced, on_threads, results_of

SMOOTH = ("sigmoid", "log_sigmoid", "silu", "gelu", "softplus", "mish", "softsign", "tanh", "tanhshrink")
RECTIFIERS = ("relu", "relu6", "hardtanh", "hardswish", "hardsigmoid", "leaky_relu", "elu", "selu", "thresholded_relu")
ACTIVATIONS = {
    **{name: getattr(F, name) for name in (*SMOOTH, *RECTIFIERS, "hardshrink", "softshrink")},
    "erf": ol.erf,
    "tanh_gelu": lambda x: F.gelu(x, approximate=True),
    "celu": lambda x: F.celu(x, 0.3),
    "steep_softplus": lambda x: F.softplus(x, -2, 3),
}
EDGES = np.float32(
    [0, -0.0, 0.5, 1, -1, 3, -3, 6, 20, -1.5, 90, -90, 1e30, -1e30, 1e-40, math.inf, -math.inf, math.nan]
)
SHAPE = (3, 37, 32, 19)


@pytest.fixture
def sweeps_run(monkeypatch):
    calls, sweep = [], sweeps._sweep
    monkeypatch.setattr(sweeps, "_sweep", lambda *arguments: calls.append(sweep(*arguments)))
    return calls


def with_edges(x):
    x.flat[: EDGES.size] = EDGES
    return x


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_and_its_gradient_take_one_sweep_each(name, sweeps_run):
    check_against_reference(ACTIVATIONS[name], channels_last(with_edges(normal(*SHAPE) * 3)))
    assert len(sweeps_run) == 2 * 2
    check_against_reference(ACTIVATIONS[name], EDGES)


def test_prelu_with_a_slope_for_each_channel(sweeps_run):
    check_against_reference(F.prelu, channels_last(normal(*SHAPE)), normal(SHAPE[1]), tolerance=1e-4)
    assert len(sweeps_run) == 2 * 5


@pytest.mark.parametrize("function", [ol.exp, ol.expm1, ol.log, lambda x: 2.5 - x * 3])
def test_what_numpy_does_in_one_call_is_swept_only_when_large(function, sweeps_run):
    function(ol.ones([64, 64]))
    assert not sweeps_run
    check_against_reference(function, with_edges(normal(*SHAPE)))
    assert sweeps_run


def test_gelu_is_accurate_in_the_negative_tail():
    x = np.linspace(-14.5, 6, 20_001, dtype="float32")
    wide = x.astype("float64")
    gate = np.vectorize(math.erfc)(-wide / math.sqrt(2)) / 2
    tensor = leaf(x, "float32")
    y = F.gelu(tensor)
    y.sum().backward()
    assert np.max(np.abs(y.numpy() - wide * gate) / np.spacing(np.abs(y.numpy()))) < 8
    slope = gate + wide * np.exp(-wide * wide / 2) / math.sqrt(2 * math.pi)
    np.testing.assert_allclose(tensor.grad.numpy()[x < -1.5], slope[x < -1.5], rtol=1e-6, atol=3e-45)


def random_operand(generator, shape):
    """Of a shape that broadcasts to `shape`, with its axes in any order in memory, some of them stepped or reversed."""
    shape = [1 if generator.random() < 0.2 else length for length in shape]
    order = generator.permutation(len(shape)) if generator.random() < 0.5 else np.arange(len(shape))
    steps = generator.choice([1, 2, -1], len(shape), p=[0.8, 0.1, 0.1])
    block = fenced(generator.standard_normal([shape[axis] * abs(steps[axis]) for axis in order], "float32"))
    return block.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


def test_operands_in_any_layouts_give_numpys_bits():
    generator, served = np.random.default_rng(0), 0
    shapes = [(70_001,), (17, 4099), (8099, 9), (557, 130), (80, 3, 300), (7, 300, 33), SHAPE]
    for shape, threads, _ in itertools.product(shapes, (1, 3), range(20)):
        x, y = random_operand(generator, shape), random_operand(generator, shape)
        with on_threads(threads):
            result = arithmetic.subtract(x, y)
        if result is not None:
            served += 1
            np.testing.assert_array_equal(result, x - y)
    assert served > 180


@pytest.mark.parametrize("function", [ol.add, ol.subtract, ol.multiply, ol.divide])
@pytest.mark.parametrize("other", [SHAPE, (), (19,), (37, 1, 1), (3, 37, 1, 1)])
def test_arithmetic_keeps_the_layout_of_its_full_operand(function, other, sweeps_run):
    x, y = channels_last(normal(*SHAPE)), np.array(normal(*other, seed=1) ** 2 + 1)
    assert function(ol.from_dlpack(x), ol.from_dlpack(y))._data.strides == x.strides
    assert sweeps_run
    check_against_reference(function, x, y, tolerance=1e-3)


def test_a_gradient_is_laid_out_as_its_input_whatever_comes_back():
    x = channels_last(normal(*SHAPE))
    for dy in (normal(*SHAPE), np.broadcast_to(np.float32(2), SHAPE)):
        dx = ol.kernels.rectifiers.relu_gradient(None, dy, x)
        assert dx.strides == x.strides and np.array_equal(dx, np.where(x > 0, dy, 0))


def test_scaling_keeps_the_sign_of_zero():
    assert np.signbit((ol.zeros([sweeps.LARGE]) * -2).numpy()).all()


def test_a_sum_in_place_reaches_only_the_elements_of_its_target(sweeps_run):
    term = normal(*SHAPE)
    dense, wide = channels_last(term * 2), np.zeros((*SHAPE, 2), "float32")
    arithmetic.add_into(dense, term)
    arithmetic.add_into(wide[..., 0], term)
    assert len(sweeps_run) == 1
    assert np.array_equal(dense, term * 2 + term) and np.array_equal(wide[..., 0], term) and not wide[..., 1].any()


def test_float64_is_left_to_the_references():
    x = normal(5, 7, dtype="float64")
    with reference_kernels():
        expected = results_of(F.gelu, x)
    for actual, wanted in zip(results_of(F.gelu, x), expected):
        assert_close(actual, wanted, 1e-13)


@pytest.mark.parametrize(
    "setting",
    [
        "leaky_relu.negative_slope",
        "hardsigmoid.slope",
        "hardsigmoid.offset",
        "elu.alpha",
        "selu.scale",
        "selu.alpha",
        "celu.alpha",
        "softplus.beta",
        "thresholded_relu.value",
    ],
)
def test_a_setting_that_is_a_tensor_is_learned(setting):
    name, keyword = setting.split(".")
    x, learned = ol.to_tensor(normal(4, 6).astype("float64")), ol.to_tensor(1.25, "float64", stop_gradient=False)
    y, number, below, above = (getattr(F, name)(x, **{keyword: each}) for each in (learned, 1.25, 1.2499, 1.2501))
    y.sum().backward()
    assert_close(y.numpy(), number.numpy())
    assert learned.grad.item() == pytest.approx((above - below).sum().item() / 2e-4, 1e-4)


@pytest.mark.parametrize("function", [F.leaky_relu, F.hardsigmoid, F.elu, F.hardshrink, F.thresholded_relu])
def test_a_setting_that_is_a_tensor_is_broadcast(function):
    x, settings = ol.to_tensor(normal(9, 2)), [0.25, 1.5]
    columns = [function(x[:, k], setting) for k, setting in enumerate(settings)]
    assert_close(function(x, ol.to_tensor(settings)).numpy(), ol.stack(columns, 1).numpy())
