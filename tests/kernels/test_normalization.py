"""The kernels for normalising, and for the sums and means that share their sweeps."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.core.op import REGISTRY
from oarlock.distributed.fleet.utils import recompute

from ..support import assert_close, normal, reference_kernels
from .support import channels_last, check_against_reference, results_of


def floats(*shape, seed=0):
    return normal(*shape, seed=seed).astype("float32")


def first_gradient(output):
    """The array that the last op hands back for its first input, from a row-major gradient."""
    node = output._edge[0]
    return node.backward_by_kernels([ol.ones(output.shape)], node.edges, {})[0]._data


def batch_norm(x, weight=None, bias=None, training=True, **options):
    count = x.shape[-1 if "data_format" in options else 1]
    return F.batch_norm(x, ol.full([count], 0.5), ol.full([count], 2.0), weight, bias, training, **options)


BY_CHANNELS = {
    "batch": batch_norm,
    "frozen": lambda *inputs, **options: batch_norm(*inputs, training=False, **options),
    "instance": lambda x, w=None, b=None, **options: F.instance_norm(x, weight=w, bias=b, **options),
    "group": lambda x, w=None, b=None, **options: F.group_norm(x, 3, weight=w, bias=b, **options),
}
BY_ROWS = {
    "layer": lambda x, w=None, b=None: F.layer_norm(x, x.shape[-1], w, b),
    "rms": lambda x, w=None: F.rms_norm(x, x.shape[-1], w)[0],
}
NORMS = BY_CHANNELS | BY_ROWS
LAYOUTS = [np.ascontiguousarray, channels_last]
SHAPES = [(2, 3, 5), (1, 6, 3, 1), (3, 21, 4, 5), (2, 48, 2, 3, 3), (5, 33, 19, 17), (2, 2115, 9), (2, 3, 17001)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", BY_CHANNELS)
def test_channel_norms_match_the_reference(name, shape, layout):
    x, weight, bias = floats(*shape) * 3 + 1, floats(shape[1], seed=1), floats(shape[1], seed=2)
    check_against_reference(NORMS[name], layout(x), weight, bias, tolerance=3e-4)
    given_last = layout(np.moveaxis(x, 1, -1))
    check_against_reference(lambda x: NORMS[name](x, data_format="NHWC"), given_last, tolerance=1e-4)


@pytest.mark.parametrize("name", ["batch", "frozen"])
def test_rows_of_features_match_the_reference(name):
    check_against_reference(NORMS[name], floats(150, 39), floats(39, seed=1), floats(39, seed=2), tolerance=1e-4)


@pytest.mark.parametrize("shape", [(1,), (3, 5), (2, 3, 16), (301, 77), (9, 2500), (9000, 6)])
def test_row_norms_match_the_reference(shape):
    x, weight, bias = floats(*shape) * 3 + 1, floats(shape[-1], seed=1), floats(shape[-1], seed=2)
    check_against_reference(NORMS["layer"], x, weight, bias, tolerance=3e-4)
    check_against_reference(NORMS["rms"], x, weight, tolerance=3e-4)
    check_against_reference(NORMS["layer"], np.asfortranarray(x), tolerance=1e-4)


@pytest.mark.parametrize("name", NORMS)
def test_any_strides_give_the_same_result(name):
    def results(view):
        x = ol.to_tensor(floats(4, 12, 40, 42), stop_gradient=False)
        NORMS[name](view(x)).sum([0, 2]).square().mean().backward()
        return x.grad

    for view in (lambda x: x[:, ::2], lambda x: x[::-1, :, :, ::-2], lambda x: x.transpose([2, 3, 0, 1])[:, 3:]):
        with reference_kernels():
            expected = results(view)
        assert_close(results(view), expected, 1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", BY_CHANNELS)
def test_kernels_serve_both_ways_and_keep_the_layout(name, layout, monkeypatch):
    for op in ("standardize", "standardize_input_gradient", "running_moments", "rescale"):
        monkeypatch.setattr(REGISTRY[op], "reference", None)
    array = layout(floats(4, 6, 32, 32))
    x = ol.from_dlpack(array)
    x.stop_gradient = False
    y = NORMS[name](x)
    assert y._data.strides == first_gradient(y).strides == array.strides


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mean", [1e4, -3e5])
@pytest.mark.parametrize("name", ["batch", "instance", "group", "layer"])
def test_a_large_mean_costs_no_accuracy(name, mean, layout):
    arrays = layout(floats(2, 3, 50_000) + np.float32(mean)), floats(50_000 if name == "layer" else 3, seed=1)
    exact = batch_norm_in_float64 if name == "batch" else NORMS[name]
    expected = results_of(exact, *(array.astype("float64") for array in arrays))
    for actual, wanted in zip(results_of(NORMS[name], *arrays), expected, strict=True):
        assert_close(actual, wanted, 1e-5 if mean == 1e4 else 1e-3)


def batch_norm_in_float64(x, weight):
    return F.batch_norm(x, ol.zeros_like(weight), ol.ones_like(weight), weight, None, True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", NORMS)
def test_nan_and_infinity_spoil_only_their_own_statistics(name, layout):
    x = floats(3, 9, 21)
    x[0, 1, 2], x[1, 4, 20] = np.nan, np.inf
    check_against_reference(NORMS[name], layout(x))


@pytest.mark.parametrize("name", ["batch", "instance", "group", "layer"])
def test_a_constant_becomes_zero(name):
    assert not NORMS[name](ol.full([3, 6, 700], 12345.678)).numpy().any()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("way", ["gradients", "no gradients", "recompute"])
def test_running_statistics_move_once(way, layout, monkeypatch):
    array, layer = layout(floats(6, 20, 30, 30) * 2 + 100), ol.nn.BatchNorm2D(20, momentum=0.75)
    if way != "no gradients":
        monkeypatch.setattr(REGISTRY["running_moments"], "kernel", lambda *_, **__: pytest.fail("a second sweep"))
    with ol.set_grad_enabled(way != "no gradients"):
        y = recompute(layer, ol.from_dlpack(array)) if way == "recompute" else layer(ol.from_dlpack(array))
    if not y.stop_gradient:
        y.square().sum().backward()
    assert_close(layer._mean, 0.25 * array.mean((0, 2, 3), "float64"), 1e-6)
    assert_close(layer._variance, 0.75 + 0.25 * array.var((0, 2, 3), "float64"), 1e-6)
    assert layer._mean.inplace_version == layer._variance.inplace_version > 0


def test_running_statistics_may_be_strided_views():
    x, both = ol.to_tensor(floats(4, 3, 5), stop_gradient=False), ol.zeros([3, 2])
    F.instance_norm(x, both[:, 0], both[:, 1], momentum=0)
    assert_close(both, np.stack([x.numpy().mean((0, 2)), x.numpy().var(2).mean(0)], 1))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axes", [[2, 3], [0, 2, 3], [0], [0, 1, 2], [3], [1], [1, 3], None])
@pytest.mark.parametrize("reduce", [ol.sum, ol.mean])
def test_sums_match_the_reference(reduce, axes, layout):
    for shape, keepdim in (((9, 35, 11, 19), False), ((1, 17, 1, 2001), True)):
        x = layout(floats(*shape))
        check_against_reference(lambda x, keepdim=keepdim: reduce(x, axes, keepdim=keepdim), x, tolerance=2e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_gradient_of_global_pooling_has_the_layout_of_the_input(layout):
    x = ol.from_dlpack(layout(floats(2, 5, 3, 4)))
    x.stop_gradient = False
    assert first_gradient(x.mean([2, 3])).strides == x._data.strides


def test_long_sums_over_leading_axes_are_accurate():
    x = floats(300_000, 4) + np.float32(1000)
    assert_close(ol.to_tensor(x).mean(0), x.mean(0, "float64"), 1e-7)


@pytest.mark.parametrize("stop_gradient", [False, True])
def test_rms_norm_returns_its_factors(stop_gradient):
    x = floats(2, 3, 40)
    _, factors = F.rms_norm(ol.to_tensor(x, stop_gradient=stop_gradient), 40)
    assert_close(factors, ((x * x).mean(-1).ravel() + 1e-5) ** -0.5)
    assert factors.stop_gradient


def test_the_reference_is_accurate_with_the_channels_last():
    x = ol.from_dlpack(channels_last(floats(2, 3, 50_000) + np.float32(1e4)))
    with reference_kernels():
        expected = batch_norm(x)
    assert_close(batch_norm(x), expected, 2e-3)
