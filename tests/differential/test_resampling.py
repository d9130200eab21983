"""Padding, interpolation, shuffles and unfold."""

import pytest

from .support import integers, normal
from .tables import cases

MODES = ("constant", "reflect", "replicate", "circular")
SPATIAL_PADS = [
    ((2, 3, 4), [1, 3], None),
    ((2, 4, 3), (2, 0), "NLC"),
    ((2, 2, 3, 4), [1, 2, 0, 2], "NCHW"),
    ((2, 3, 4, 2), [-1, 2, 1, -1], "nhwc"),
    ((1, 2, 3, 3, 4), [1, 0, 2, 1, 0, 2], None),
    ((1, 3, 3, 4, 2), [1, 0, 2, 1, 0, 2], "NDHWC"),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape, widths, layout", cases(*SPATIAL_PADS))
def test_pad_of_spatial_axes(compare, mode, shape, widths, layout):
    compare(lambda fw, x: fw.nn.functional.pad(x, widths, mode, 1.5, layout), normal(*shape))


@pytest.mark.parametrize(
    "shape, widths, options",
    cases(
        ((3,), [1, 2], {}),
        ((2, 3), [1, 2], {"value": -1}),
        ((2, 3), [1, 2, 0, 3], {}),
        ((2, 3), [1, 2, 0, 3], {"pad_from_left_axis": False}),
        ((2, 3), [1, 2, 1], {}),
        ((2, 3, 2), [1, 0, 0, 2], {}),
        ((2, 2, 3, 2), [0, 1], {"data_format": "NHWC"}),
        ((1, 2, 1, 2), [1, 0, 0, 1, 2, 0, 0, 2], {"data_format": "NHWC"}),
        ((1, 2, 1, 2, 1, 2), [1, 0, 0, 1], {}),
        ((0, 3), [1, 1], {}),
        ((1, 2, 3), [7, 4], {"mode": "circular"}),
        ((1, 2, 1), [3, 2], {"mode": "replicate"}),
    ),
)
def test_other_pads(compare, shape, widths, options):
    compare(lambda fw, x: fw.nn.functional.pad(input=x, pad=widths, **options), normal(*shape))


@pytest.mark.parametrize("mode", MODES)
def test_pad_of_integers_by_a_tensor(compare, mode):
    widths = integers(0, 3, 4, dtype="int32")
    compare(lambda fw, x, widths: fw.nn.functional.pad(x, widths, mode, 2), integers(0, 9, 1, 2, 3, 3), widths)


SHAPES = {"linear": (2, 2, 7), "trilinear": (1, 2, 4, 5, 7)}
GRIDS = [{"size": [3, 9, 4]}, {"size": [8, 5, 13]}, {"scale_factor": 2}, {"scale_factor": [1.5, 0.7, 2.3]}]
GRIDS += [{"scale_factor": 1.7, "recompute_scale_factor": True}, {"scale_factor": 1.1}]
STYLES = [
    {"mode": "nearest"},
    *(
        {"mode": mode, **more}
        for mode in ("linear", "bilinear", "trilinear", "bicubic")
        for more in ({}, {"align_corners": True}, {"align_mode": 1})
    ),
    *(
        {"mode": mode, "antialias": True, "align_corners": corners}
        for mode in ("bilinear", "bicubic")
        for corners in (False, True)
    ),
]


@pytest.mark.parametrize("style", cases(*zip(STYLES)))
@pytest.mark.parametrize("grid", cases(*zip(GRIDS)))
def test_interpolate(compare, style, grid):
    shape = SHAPES.get(style["mode"], (1, 2, 5, 7))
    grid = {key: value[2 - len(shape) :] if isinstance(value, list) else value for key, value in grid.items()}
    compare(lambda fw, x: fw.nn.functional.interpolate(x, **grid, **style), normal(*shape))


@pytest.mark.parametrize(
    "shape, args, options",
    cases(
        ((2, 5, 3), ([8], None, "linear"), {"data_format": "NWC"}),
        ((1, 4, 5, 3), (None, 1.5, "BICUBIC"), {"data_format": "nhwc"}),
        ((1, 2, 3, 4, 2), ((3, 7, 2),), {"data_format": "NDHWC"}),
        ((1, 2, 7), ([3], None, "area"), {}),
        ((1, 2, 5, 7), ([2, 9], None, "area"), {}),
        ((1, 2, 5, 7), (None, 0.5, "bilinear", False, True, True), {}),
        ((1, 2, 5, 7), ([1, 1], None, "bilinear", True), {}),
        ((1, 2, 1, 1), ([3, 2], None, "bilinear", True), {}),
        ((1, 1, 26, 14), ([22, 46],), {}),
        ((0, 2, 3, 3), (None, 2), {}),
    ),
)
def test_other_interpolations(compare, shape, args, options):
    compare(lambda fw, x: fw.nn.functional.interpolate(x, *args, **options), normal(*shape))


def test_interpolate_by_tensors(compare):
    def run(fw, x):
        resize, size = fw.nn.functional.upsample, fw.to_tensor([5, 6])
        by_size = resize(x, size), resize(x, [size[0], 7], mode="bilinear"), resize(x, [5.0, 6.0])
        return by_size, resize(x, None, fw.to_tensor([2.0, 1.5])), resize(x, None, fw.to_tensor(2.0))

    compare(run, normal(1, 2, 3, 4))


@pytest.mark.parametrize("mode, dtype", cases(("nearest", "int64"), ("nearest", "uint8"), ("bilinear", "uint8")))
def test_interpolate_of_integers(compare, mode, dtype):
    compare(lambda fw, x: fw.nn.functional.interpolate(x, None, 2, mode), integers(0, 256, 1, 2, 3, 4, dtype=dtype))


@pytest.mark.parametrize("name", ["pixel_shuffle", "pixel_unshuffle", "channel_shuffle"])
@pytest.mark.parametrize("shape, layout", cases(((2, 8, 2, 6), "NCHW"), ((2, 2, 6, 8), "NHWC")))
def test_shuffle(compare, name, shape, layout):
    compare(lambda fw, x: getattr(fw.nn.functional, name)(x, 2, layout), normal(*shape))


@pytest.mark.parametrize(
    "args", cases(*zip([(2,), ([3, 2], 2), (2, [1, 2], 1), (2, 1, [1, 0], 2), (3, 2, [0, 1, 2, 3])]))
)
def test_unfold(compare, args):
    compare(lambda fw, x: fw.nn.functional.unfold(x, *args), normal(2, 3, 5, 6))


@pytest.mark.parametrize(
    "name, shape, args",
    cases(
        ("Pad1D", (2, 3, 4), (2, "reflect")),
        ("Pad1D", (2, 3, 4), ([1, 2], "constant", 3.0, "NLC")),
        ("Pad2D", (2, 3, 4, 3), ([1, 0, 2, 1], "replicate")),
        ("Pad3D", (1, 2, 3, 2, 2), (1, "circular")),
        ("ZeroPad2D", (2, 3, 4, 3), (1,)),
        ("ZeroPad2D", (2, 3, 4, 3), ([1, 0, 2, 1], "NHWC")),
        ("Upsample", (1, 2, 3, 4), (None, 2)),
        ("Upsample", (1, 2, 3, 4), ([5, 7], None, "bilinear", False, 1, "NHWC")),
        ("Upsample", (1, 2, 5), (None, 1.5, "linear", False, 0, None, True)),
        ("UpsamplingNearest2D", (1, 2, 3, 4), ([5, 7],)),
        ("UpsamplingBilinear2D", (1, 2, 3, 4), (None, 2)),
        ("PixelShuffle", (1, 9, 2, 3), (3,)),
        ("PixelUnshuffle", (1, 2, 4, 3), (2, "NHWC")),
        ("ChannelShuffle", (1, 6, 2, 2), (3,)),
        ("Unfold", (1, 2, 6, 7), ([2, 3], 2, 1, 3)),
    ),
)
def test_layer(compare, name, shape, args):
    compare(lambda fw, x: getattr(fw.nn, name)(*args)(x), normal(*shape))
