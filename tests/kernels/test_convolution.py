"""The native convolutions give the references' values and gradients."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional
from oarlock.ops.spatial import _convolving

from ..support import assert_close, normal, reference_kernels
from .support import channels_last, check_against_reference, on_threads, results_of

OPS = (_convolving.convolution, _convolving.convolution_input_gradient, _convolving.convolution_weight_gradient)


@pytest.fixture
def served(monkeypatch):
    """Fails the test if a reference runs while kernels are on."""

    def guarded(reference):
        def run(*args, **attributes):
            assert not ol.core.mode.kernels.enabled, f"{reference.__name__} was left to its reference"
            return reference(*args, **attributes)

        return run

    for op in OPS:
        monkeypatch.setattr(op, "reference", guarded(op.reference))


def is_channels_last(tensor):
    return np.moveaxis(tensor._data, 1, -1).flags.c_contiguous


def check(x_shape, filters, size, is_transposed=False, layout=channels_last, **window):
    """Operands are scaled so that sums of many terms stay near 1."""
    groups, pixels = window.get("groups", 1), x_shape[0] * np.prod(x_shape[2:])
    channels = (x_shape[1], filters // groups) if is_transposed else (filters, x_shape[1] // groups)
    weight = normal(*channels, *size, seed=1) / np.float32(np.sqrt(channels[1] * np.prod(size)))
    x = layout(normal(*x_shape) / np.float32(np.sqrt(pixels) / 4))
    function = getattr(functional, f"conv{len(size)}d{'_transpose' * is_transposed}")
    operands = (x, weight) if is_transposed else (x, weight, normal(filters, seed=2))
    check_against_reference(lambda *inputs: function(*inputs, **window), *operands, tolerance=1e-4)


LAYERS = {
    "3x3": ((5, 16, 19, 17), 16, (3, 3), {"padding": 1}),
    "bands of one image": ((1, 24, 70, 45), 40, (3, 3), {"padding": 1}),
    "rows longer than a block": ((1, 9, 3, 1500), 9, (3, 3), {"padding": 1}),
    "several panels and uneven chunks": ((3, 300, 5, 6), 150, (3, 3), {"padding": 1}),
    "strided": ((4, 16, 15, 16), 32, (3, 3), {"padding": 1, "stride": 2}),
    "stride beyond the kernel": ((4, 20, 15, 16), 33, (1, 1), {"stride": 2}),
    "pointwise": ((3, 24, 21, 21), 144, (1, 1), {}),
    "wide pointwise": ((2, 330, 4, 5), 290, (1, 1), {}),
    "stem": ((2, 3, 45, 38), 64, (7, 7), {"padding": 3, "stride": 2}),
    "grey stem": ((6, 1, 28, 28), 6, (5, 5), {"padding": 2}),
    "few filters": ((2, 40, 23, 20), 3, (3, 3), {"padding": 1}),
    "patches": ((2, 3, 32, 32), 48, (8, 8), {"stride": 8}),
    "dilated": ((2, 16, 12, 13), 24, (3, 3), {"padding": 6, "dilation": 6}),
    "outputs that read only padding": ((2, 16, 4, 5), 16, (2, 1), {"padding": [3, 0, 1, 4]}),
    "image smaller than the kernel": ((9, 32, 1, 2), 32, (3, 3), {"padding": 1}),
    "depthwise": ((3, 72, 30, 29), 72, (3, 3), {"padding": 1, "groups": 72}),
    "strided depthwise": ((3, 37, 15, 14), 37, (5, 5), {"padding": 2, "stride": 2, "groups": 37}),
    "multiplier": ((2, 10, 11, 9), 30, (3, 3), {"padding": 1, "groups": 10}),
    "large multiplier": ((2, 3, 11, 9), 60, (3, 3), {"padding": 1, "groups": 3}),
    "small groups": ((2, 72, 13, 14), 72, (3, 3), {"padding": 1, "groups": 18}),
    "small uneven groups": ((2, 40, 13, 14), 60, (3, 3), {"padding": 1, "stride": 2, "groups": 20}),
    "grouped pointwise": ((2, 60, 9, 9), 240, (1, 1), {"groups": 3}),
    "long kernel": ((2, 16, 150), 16, (81,), {"padding": 40}),
    "volume": ((2, 12, 9, 10, 11), 20, (3, 3, 3), {"padding": 1, "stride": (1, 2, 1)}),
}


@pytest.mark.usefixtures("served")
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    *shapes, window = LAYERS[name]
    check(*shapes, **window)


@pytest.mark.usefixtures("served")
@pytest.mark.parametrize("seed", range(60))
def test_random_shapes(seed):
    random = np.random.default_rng(seed)
    rank = seed % 3 + 1
    size, stride, dilation = (random.integers(1, most, rank).tolist() for most in (5, 4, 3))
    is_transposed, groups = seed % 4 == 0, int(random.choice([1, 1, 2, 19]))
    padding = [int(random.integers((k + 1) // 2 if is_transposed else 4)) for k in size for _ in "ab"]
    lengths = [
        (k - 1) * gap + int(random.integers(1, (300, 20, 5)[rank - 1])) for k, gap in zip(size, dilation, strict=True)
    ]
    channels, filters = (groups * int(random.choice([1, 1, 3, 8] if groups > 2 else [1, 3, 16, 21, 70])) for _ in "cf")
    window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    layout = channels_last if seed % 5 else np.asarray
    check((seed % 3 + 1, channels, *lengths), filters, size, is_transposed, layout, **window)


@pytest.mark.usefixtures("served")
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :, ::-1],
        lambda x: x[:, ::-1, :, ::2],
        lambda x: x.transpose([0, 1, 3, 2]),
        lambda x: x[:1, :, :1].expand([3, 20, 6, 9]),
    ],
)
def test_inputs_and_weights_may_have_any_strides(view):
    def function(x, weight, bias):
        return functional.conv2d(view(x), weight[::-1].transpose([0, 1, 3, 2]), bias[::2], padding=1)

    check_against_reference(function, normal(2, 20, 7, 9), normal(5, 20, 3, 2) / 8, normal(10), tolerance=1e-4)


@pytest.mark.usefixtures("served")
def test_a_broadcast_gradient_is_served():
    x, weight = (ol.ones(shape) for shape in ([2, 3, 4, 4], [5, 3, 3, 3]))
    x.stop_gradient = weight.stop_gradient = False
    functional.conv2d(x, weight, padding=1).sum().backward()
    assert_close(x.grad[1, 2], 5 * np.outer([2, 3, 3, 2], [2, 3, 3, 2]))
    assert_close(weight.grad[4, 1], 2 * np.outer([3, 4, 3], [3, 4, 3]))


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("operand", ["x", "weight", "dy"])
@pytest.mark.parametrize(
    ("channels", "filters", "size", "window"),
    [
        (16, 16, 3, {"padding": 1}),
        (3, 16, 3, {"padding": 1, "stride": 2}),
        (16, 2, 3, {"padding": 1}),
        (16, 16, 3, {"padding": 1, "groups": 16}),
        (64, 64, 3, {"padding": 1, "groups": 16}),
        (16, 16, 2, {"padding": 3}),
        (8, 8, 9, {"padding": 4}),
    ],
)
def test_infinity_and_nan_spread_as_in_the_reference(channels, filters, size, window, operand, value):
    arrays = {
        "x": normal(2, channels, 9, 9),
        "weight": normal(filters, channels // window.get("groups", 1), size, size),
    }
    arrays["dy"] = np.ones(functional.conv2d(*map(ol.to_tensor, arrays.values()), **window).shape, np.float32)
    arrays[operand][1, -1, 0, 0] = value

    def function(x, weight):
        return functional.conv2d(x, weight, **window) * ol.to_tensor(arrays["dy"])

    with reference_kernels():
        expected = results_of(function, arrays["x"], arrays["weight"])
    for actual, wanted in zip(results_of(function, arrays["x"], arrays["weight"]), expected, strict=True):
        assert_close(actual, wanted, 1e-3)


def test_results_lie_channels_last_and_nhwc_is_dense():
    x, weight = ol.to_tensor(normal(2, 5, 6, 7)), ol.to_tensor(normal(4, 5, 3, 3))
    y = functional.conv2d(x, weight)
    assert is_channels_last(y)
    assert is_channels_last(functional.conv2d_transpose(y, weight, ol.ones([5])))
    last = functional.conv2d(x.transpose([0, 2, 3, 1]), weight, data_format="NHWC")
    assert last._data.flags.c_contiguous
    np.testing.assert_array_equal(last.transpose([0, 3, 1, 2]), y)


@pytest.mark.parametrize("name", ["3x3", "several panels and uneven chunks", "depthwise", "small groups", "pointwise"])
def test_many_threads_give_the_bits_of_one(name):
    shape, filters, size, window = LAYERS[name]
    arrays = normal(4 * shape[0], *shape[1:]), normal(filters, shape[1] // window.get("groups", 1), *size)
    results = []
    for threads in (1, 8):
        with on_threads(threads):
            results.append(results_of(lambda x, weight: functional.conv2d(x, weight, **window), *arrays))
    for alone, shared in zip(*results, strict=True):
        np.testing.assert_array_equal(alone, shared)


def test_operands_that_do_not_fit_the_geometry_are_declined():
    geometry = _convolving.Geometry((8,), (6,), (3,), (1,), (1,), (0,), 1)
    x, weight, dy = normal(2, 4, 8), normal(5, 4, 3), normal(2, 5, 6)
    forward, input_gradient, weight_gradient = (op.kernel for op in OPS)
    assert forward(x[:, :, 1:], weight, geometry=geometry) is None
    assert forward(x, weight, normal(4), geometry=geometry) is None
    assert forward(x, weight.astype("float64"), geometry=geometry) is None
    assert input_gradient(dy[:, 1:], weight, geometry=geometry) is None
    assert weight_gradient(dy[1:], x, geometry=geometry) is None


def test_a_vast_dilation_makes_no_vast_padded_copy():
    x, weight = normal(1, 1, 2, 2, 2), normal(2, 1, 3, 3, 3)
    check_against_reference(lambda *inputs: functional.conv3d(*inputs, padding=50_000, dilation=50_000), x, weight)


def test_arguments_equal_to_remembered_ones_are_still_checked():
    x, weight = ol.ones([1, 2, 6, 6]), ol.ones([2, 2, 3, 3])
    assert functional.conv2d(x, weight, stride=[2, 2]).shape == [1, 2, 2, 2]
    assert functional.conv2d(x, weight, stride=[2, 1]).shape == [1, 2, 2, 4]
    with pytest.raises(TypeError, match="needs integers for stride"):
        functional.conv2d(x, weight, stride=[2.0, 2.0])
    with pytest.raises(TypeError, match="float64"):
        functional.conv2d(x, weight.astype("float64"), stride=[2, 2])
