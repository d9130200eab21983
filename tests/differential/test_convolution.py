"""Convolutions, pooling, and their layers."""

import numpy as np
import pytest

from .support import fill, normal
from .tables import cases

LAST = {1: "NLC", 2: "NHWC", 3: "NDHWC"}
LENGTHS = {1: (7,), 2: (6, 7), 3: (4, 5, 4)}
SIZE = {1: (3,), 2: (3, 2), 3: (2, 3, 2)}


def batch(rank, options=(), channels=4):
    if dict(options).get("data_format") == LAST[rank]:
        return normal(2, *LENGTHS[rank], channels)
    return normal(2, channels, *LENGTHS[rank])


def rank_of(name):
    return int(next(letter for letter in name if letter.isdigit()))


PADDINGS = [
    *((rank, {"padding": padding, "stride": 2}) for rank in LAST for padding in (1, "SAME", "valid")),
    (1, {"padding": [2]}),
    (1, {"padding": (0, 1)}),
    (1, {"padding": [[0, 0], [0, 0], [1, 0]]}),
    (2, {"padding": (1, 0), "stride": [1, 2]}),
    (2, {"padding": [2, 0, 0, 1]}),
    (2, {"padding": [[0, 0], [0, 0], [1, 0], [0, 1]]}),
    (2, {"padding": [[0, 0], [1, 0], [0, 1], [0, 0]], "data_format": "NHWC"}),
    (3, {"padding": [0, 1, 1], "stride": (1, 2, 1)}),
    (3, {"padding": [1, 0, 0, 2, 1, 1], "data_format": "NDHWC"}),
]
CONVOLUTIONS = [
    *PADDINGS,
    *((rank, more) for rank in LAST for more in ({}, {"groups": 2}, {"groups": 4}, {"dilation": 2, "padding": 1})),
    (1, {"data_format": "NLC", "groups": 2, "stride": 3}),
    (2, {"dilation": (1, 3), "stride": (4, 1), "groups": 4}),
]


@pytest.mark.parametrize("rank, options", cases(*CONVOLUTIONS, (2, {"padding": 4})))
def test_conv(compare, rank, options):
    weight = normal(8, 4 // options.get("groups", 1), *SIZE[rank])
    name = f"conv{rank}d"
    compare(lambda fw, *xs: getattr(fw.nn.functional, name)(*xs, **options), batch(rank, options), weight, normal(8))


@pytest.mark.parametrize(
    "shape, weight, options",
    cases(
        ((2, 4, 3, 3), (6, 4, 1, 1), {}),
        ((2, 4, 3, 3), (6, 2, 1, 1), {"stride": 2, "groups": 2}),
        ((1, 4, 3, 3), (6, 4, 1, 1), {"padding": 1}),
        ((3, 4, 5, 5), (4, 1, 3, 3), {"groups": 4, "padding": 1}),
        ((2, 1, 1, 1), (2, 1, 5, 5), {"padding": 2}),
        ((1, 1, 2, 2), (1, 1, 3, 3), {"stride": 2}),
        ((0, 2, 4, 4), (3, 2, 3, 3), {}),
    ),
)
def test_conv_of_special_shapes(compare, shape, weight, options):
    compare(lambda fw, x, w: fw.nn.functional.conv2d(input=x, weight=w, **options), normal(*shape), normal(*weight))


@pytest.mark.filterwarnings("ignore:As in Paddle")
@pytest.mark.parametrize("name", ["conv2d", "conv2d_transpose"])
def test_same_padding_does_not_dilate(compare, name):
    compare(
        lambda fw, x, w: getattr(fw.nn.functional, name)(x, w, padding="SAME", dilation=2), batch(2), normal(4, 4, 3, 2)
    )


@pytest.mark.parametrize(
    "rank, options",
    cases(
        *CONVOLUTIONS,
        (1, {"stride": 3, "output_padding": 2}),
        (1, {"stride": 2, "output_size": 16}),
        (2, {"stride": 2, "output_padding": [0, 1], "padding": 1}),
        (2, {"stride": 2, "output_size": [14, 14]}),
        (3, {"stride": 2, "output_padding": 1}),
    ),
)
def test_conv_transpose(compare, rank, options):
    name, arrays = f"conv{rank}d_transpose", (normal(4, 2, *SIZE[rank]), normal(2 * options.get("groups", 1)))
    compare(lambda fw, *xs: getattr(fw.nn.functional, name)(*xs, **options), batch(rank, options), *arrays)


def test_second_derivative_of_conv(compare):
    def penalty(fw, x, w):
        (slope,) = fw.grad(fw.nn.functional.conv2d(x, w, stride=2, padding=1).tanh().sum(), x, create_graph=True)
        return slope

    compare(penalty, batch(2), normal(3, 4, 3, 3) * 0.2)


SMALL = [(rank, options) for rank, options in PADDINGS if options["padding"] not in ([2], [2, 0, 0, 1])]
POOLS = [
    *SMALL,
    *((rank, more) for rank in LAST for more in ({}, {"stride": 1}, {"stride": 2, "ceil_mode": True})),
    (2, {"data_format": "NHWC", "ceil_mode": True}),
    (2, {"stride": 4}),
]


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("rank, options", cases(*POOLS))
def test_pool(compare, kind, rank, options):
    name = f"{kind}_pool{rank}d"
    compare(lambda fw, x: getattr(fw.nn.functional, name)(x, SIZE[rank], **options), batch(rank, options) - 3)


@pytest.mark.parametrize(
    "rank, options",
    cases(
        *((rank, {**options, "exclusive": False}) for rank, options in POOLS),
        (2, {"divisor_override": 4}),
        (2, {"divisor_override": 5, "padding": 1}),
        (3, {"divisor_override": 1, "padding": 1, "exclusive": False}),
    ),
)
def test_what_an_average_divides_by(compare, rank, options):
    compare(lambda fw, x: getattr(fw.nn.functional, f"avg_pool{rank}d")(x, SIZE[rank], **options), batch(rank, options))


@pytest.mark.parametrize("rank", LAST)
@pytest.mark.parametrize("options", cases(({},), ({"stride": 1, "padding": 1},), ({"ceil_mode": True},)))
def test_the_first_of_tied_maxima_wins(compare, rank, options):
    def both(fw, x):
        pool = getattr(fw.nn.functional, f"max_pool{rank}d")
        return pool(x, 3, return_mask=True, **options), pool(x, 3, **options)

    compare(both, batch(rank).round())


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("shape", cases(((2, 3, 2, 2),), ((0, 3, 4, 4),)))
def test_pool_of_little_or_nothing(compare, kind, shape):
    compare(lambda fw, x: getattr(fw.nn.functional, f"{kind}_pool2d")(x, 3, 2), normal(*shape))


ADAPTIVE = [(1, 1), (1, 3), (1, 9), (2, 1), (2, (3, 7)), (2, [None, 2]), (2, 8), (3, 1), (3, (3, None, 2))]


@pytest.mark.parametrize("rank, size", cases(*ADAPTIVE))
def test_adaptive_pools(compare, rank, size):
    def all_three(fw, x):
        average, largest = (getattr(fw.nn.functional, f"adaptive_{kind}_pool{rank}d") for kind in ("avg", "max"))
        return average(input=x, output_size=size), largest(x, size), largest(x, size, return_indices=True)

    compare(all_three, batch(rank))


@pytest.mark.parametrize("rank, size", cases((2, 1), (2, (4, None)), (3, 3)))
def test_adaptive_average_with_channels_last(compare, rank, size):
    x = batch(rank, {"data_format": LAST[rank]})
    compare(lambda fw, x: getattr(fw.nn.functional, f"adaptive_avg_pool{rank}d")(x, size, LAST[rank]), x)


@pytest.mark.parametrize(
    "name, args, options",
    cases(
        ("Conv1D", (4, 6, 3, 2, 1, 2, 2), {}),
        ("Conv1D", (4, 2, 3), {"padding": 2, "padding_mode": "circular", "data_format": "NLC"}),
        ("Conv2D", (4, 6, (3, 2), 2, 1, 1, 2), {"bias_attr": False}),
        ("Conv2D", (4, 2, 3), {"bias": False, "padding": "SAME", "data_format": "NHWC"}),
        *(("Conv2D", (4, 2, 3, 2, 2), {"padding_mode": mode}) for mode in ("reflect", "replicate", "circular")),
        ("Conv3D", (4, 2, 2), {"padding": 1, "padding_mode": "replicate", "bias_attr": True}),
        ("Conv1DTranspose", (4, 6, 3, 2, 1, 1, 2, 3), {}),
        ("Conv2DTranspose", (4, 6, 3, 2, 1, 1, 3, 2), {"data_format": "NHWC"}),
        ("Conv3DTranspose", (4, 2, 2, 2, 0, 0, 1, 2), {"bias_attr": False}),
        *((f"MaxPool{rank}D", (3, 2, 1, True, True), {}) for rank in LAST),
        *((f"AvgPool{rank}D", (3, 2, 1, False, False), {}) for rank in LAST),
        *((f"AvgPool{rank}D", (3, 2, 1, True, True), {}) for rank in LAST),
        ("MaxPool3D", (2,), {"data_format": "NDHWC"}),
        ("AvgPool2D", (2,), {"divisor_override": 3, "data_format": "NHWC"}),
        *((f"AdaptiveAvgPool{rank}D", (3,), {}) for rank in LAST),
        *((f"AdaptiveMaxPool{rank}D", (3,), {"return_indices": True}) for rank in LAST),
        ("AdaptiveAvgPool2D", ([2, 3],), {"data_format": "NHWC"}),
    ),
)
def test_layer(compare, name, args, options):
    def run(fw, x):
        layer = fill(getattr(fw.nn, name)(*args, **options))
        names = [parameter.name.split(".")[1] for parameter in layer.parameters()]
        return layer(x), layer, repr(layer), layer.full_name().rsplit("_", 1)[0], names

    compare(run, batch(rank_of(name), options))


def test_transposed_layer_takes_an_output_size(compare):
    def run(fw, x):
        layer = fill(fw.nn.Conv2DTranspose(4, 2, 3, stride=2, output_padding=1))
        return layer(x, output_size=[13, 16]), layer

    compare(run, batch(2))


def test_attributes_that_scripts_read(compare):
    def read(fw):
        conv, pool = fw.nn.Conv2D(4, 6, 3, 2, 1, groups=2), fw.nn.MaxPool2D(3, 2)
        keys = "in_channels out_channels kernel_size stride padding dilation groups data_format padding_mode"
        return [getattr(conv, f"_{key}") for key in keys.split()], pool.ksize, fw.nn.AdaptiveAvgPool2D(2)._output_size

    compare(read)


@pytest.mark.parametrize("name, options", cases(("Conv2D", {}), ("Conv2D", {"groups": 4}), ("Conv2DTranspose", {})))
def test_default_weights_have_the_same_spread(compare, name, options):
    def spread(fw):
        fw.seed(0)
        layer = getattr(fw.nn, name)(64, 128, 5, **options)
        return np.log(layer.weight.numpy().std(keepdims=True)) + 4, layer.bias

    compare(spread, grad=False, tol=0.02)
