"""The kernels for pooling, and for what else reads its inputs through tables."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.core.op import REGISTRY

from ..support import reference_kernels
from .support import check_against_reference
from .test_normalization import LAYOUTS, first_gradient, floats

IMAGE_OPS = {
    "max": lambda x: F.max_pool2d(x, 3, 2, 1),
    "average": lambda x: F.avg_pool2d(x, 3, 1, 1),
    "adaptive max": lambda x: F.adaptive_max_pool2d(x, [5, 30]),
    "adaptive average": lambda x: F.adaptive_avg_pool2d(x, [1, 7]),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "bilinear": lambda x: F.interpolate(x, [20, 9], mode="bilinear"),
    "bicubic": lambda x: F.interpolate(x, [5, 33], mode="bicubic", antialias=True),
    "reflect": lambda x: F.pad(x, [2, 1, 0, 3], "reflect"),
    "unfold": lambda x: F.unfold(x, 3, 2, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", IMAGE_OPS)
def test_images_match_the_reference_with_nan_infinity_and_ties(name, layout):
    x = floats(3, 21, 13, 22).round()
    x[0, 0], x[1, 2, 3, 4:6], x[2, 20, 12, 21], x[2, 5, 0, 0] = -np.inf, np.nan, np.inf, np.nan
    check_against_reference(IMAGE_OPS[name], layout(x))
    check_against_reference(lambda x: IMAGE_OPS[name](x[::-1, 1::2, :, 3:]), layout(x))


@pytest.mark.parametrize("seed", range(40))
def test_random_windows_match_the_reference(seed):
    draw = np.random.default_rng(seed)
    rank = seed % 3 + 1
    lengths = draw.integers(*[(200, 900), (15, 40), (6, 12)][rank - 1], rank)
    x = LAYOUTS[seed % 2](floats(9, draw.choice([1, 3, 16, 35]), *lengths, seed=seed).round(1))
    size, stride, padding = (draw.integers(*span).tolist() for span in ((1, 5, rank), (1, 4, rank), (0, 3, 2 * rank)))
    ceil_mode, exclusive = (draw.random(2) < 0.5).tolist()
    largest, average = (getattr(F, f"{kind}_pool{rank}d") for kind in ("max", "avg"))
    check_against_reference(lambda x: largest(x, size, stride, padding, ceil_mode=ceil_mode), x)
    check_against_reference(lambda x: average(x, size, stride, padding, ceil_mode=ceil_mode, exclusive=exclusive), x)
    with reference_kernels():
        _, expected = largest(ol.from_dlpack(x), size, stride, padding, True, ceil_mode)
    np.testing.assert_array_equal(largest(ol.from_dlpack(x), size, stride, padding, True, ceil_mode)[1], expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["max", "average", "bilinear"])
def test_kernels_serve_both_ways_and_keep_the_layout(name, layout, monkeypatch):
    for op in ("weighted_taps", "largest_tap", "add_at_positions"):
        monkeypatch.setattr(REGISTRY[op], "reference", None)
    array = layout(floats(4, 6, 16, 16))
    x = ol.from_dlpack(array)
    x.stop_gradient = False
    y = IMAGE_OPS[name](x)
    assert y._data.strides == layout(y.numpy()).strides and first_gradient(y).strides == array.strides
