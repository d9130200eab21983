"""Moving values between the channels and the spatial axes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...core.graph import Shape
from ...core.tensor import Tensor
from ..casting import clone, named
from ..shapes import transpose, with_shape
from ._arguments import channels_first, in_layout, per_axis, window_counts
from ._taps import Taps, weighted_taps

__all__ = ["channel_shuffle", "pixel_shuffle", "pixel_unshuffle", "unfold"]


def _rearranged(x: Tensor, split: Shape, order: Shape, merged: Shape) -> Tensor:
    return with_shape(clone(transpose(with_shape(x, split), order)), merged)


def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Spread each `upscale_factor ** 2` channels over a square of pixels."""
    x = channels_first(x, 2, data_format, "pixel_shuffle")
    (batch, channels, height, width), (side,) = x.shape, per_axis(upscale_factor, 1, "upscale_factor", "pixel_shuffle")
    kept, rest = divmod(channels, side * side)
    if rest:
        raise ValueError(f"pixel_shuffle by {side} needs a multiple of {side * side} channels, not {channels}.")
    split, merged = (batch, kept, side, side, height, width), (batch, kept, height * side, width * side)
    return named(in_layout(_rearranged(x, split, (0, 1, 4, 2, 5, 3), merged), data_format), name)


def pixel_unshuffle(x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x = channels_first(x, 2, data_format, "pixel_unshuffle")
    (batch, channels, *lengths), (side,) = x.shape, per_axis(downscale_factor, 1, "downscale_factor", "pixel_unshuffle")
    if any(length % side for length in lengths):
        raise ValueError(f"pixel_unshuffle by {side} needs a height and width that it divides, not {lengths}.")
    height, width = (length // side for length in lengths)
    split, merged = (batch, channels, height, side, width, side), (batch, channels * side * side, height, width)
    return named(in_layout(_rearranged(x, split, (0, 1, 3, 5, 2, 4), merged), data_format), name)


def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Interleave the channels of equal groups."""
    x = channels_first(x, 2, data_format, "channel_shuffle")
    (batch, channels, height, width), (count,) = x.shape, per_axis(groups, 1, "groups", "channel_shuffle")
    if channels % count:
        raise ValueError(f"channel_shuffle cannot split {channels} channels into {count} equal groups.")
    split = (batch, count, channels // count, height, width)
    return named(in_layout(_rearranged(x, split, (0, 2, 1, 3, 4), x._data.shape), data_format), name)


@functools.lru_cache(1024)
def _offset_by_offset(length: int, count: int, size: int, stride: int, dilation: int, before: int) -> Taps:
    sources = (np.arange(size)[:, None] * dilation + np.arange(count) * stride - before).reshape(1, size * count)
    return Taps(length, np.where((sources >= 0) & (sources < length), sources, -1))


def unfold(
    x: Tensor, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1, name: str | None = None
) -> Tensor:
    """Each window of an image as a column: [batch, channels * kernel elements, windows].

    Four `paddings` are top, left, bottom and right.
    """
    batch, channels, *lengths = channels_first(x, 2, "NCHW", "unfold").shape
    size, stride = per_axis(kernel_sizes, 2, "kernel_sizes", "unfold"), per_axis(strides, 2, "strides", "unfold")
    dilation, has_four = per_axis(dilations, 2, "dilations", "unfold"), np.shape(paddings) == (4,)
    widths = per_axis(paddings, 4 if has_four else 2, "paddings", "unfold", 0)
    extent = tuple((k - 1) * gap + 1 for k, gap in zip(size, dilation, strict=True))
    rows, columns = counts = window_counts(
        x, extent, stride, ((widths[0], widths[-2]), (widths[1], widths[-1])), "unfold"
    )
    windows = weighted_taps(x, taps=tuple(map(_offset_by_offset, lengths, counts, size, stride, dilation, widths)))
    split, merged = (
        (batch, channels, size[0], rows, size[1], columns),
        (batch, channels * size[0] * size[1], rows * columns),
    )
    return named(_rearranged(windows, split, (0, 1, 2, 4, 3, 5), merged), name)
