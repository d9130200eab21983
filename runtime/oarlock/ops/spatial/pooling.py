"""The average or the largest value of each window.

`padding` takes the forms that a convolution's does. `stride` is the kernel's size unless given. With `ceil_mode`
a last window may overhang. An adaptive pool spreads `output_size` windows over the input, where None keeps a length.
A mask holds each largest value's position in its flattened plane, as int32.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.graph import Shape
from ...core.tensor import Tensor
from ..casting import astype, named
from ..keywords import keywords
from ..reductions import mean
from ._arguments import as_margins, channels_first, in_layout, per_axis, require_floats, same_margins, window_counts
from ._taps import Taps, largest_tap, largest_tap_positions, weighted_taps

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]


@functools.lru_cache(1024)
def _sliding(length: int, count: int, size: int, stride: int, before: int, exclusive: bool) -> Taps:
    starts = np.arange(count) * stride - before
    # Paddle takes the padding after the values to be as wide as that before them, when it counts it.
    counted = 0 if exclusive else before
    divisors = np.minimum(starts + size, length + counted) - np.maximum(starts, -counted)
    return Taps.spans(length, starts, starts + size, 1 / np.maximum(divisors, 1))


@functools.lru_cache(1024)
def _spread(length: int, count: int) -> Taps:
    edges = np.arange(count + 1) * length
    starts, ends = edges[:-1] // max(count, 1), -(-edges[1:] // max(count, 1))
    return Taps.spans(length, starts, ends, 1 / np.maximum(ends - starts, 1))


def _windows(
    x: Tensor, window: tuple[Any, Any, Any], ceil_mode: bool, exclusive: bool, data_format: str, caller: str
) -> tuple[Taps, ...]:
    (kernel_size, stride, padding), lengths, rank = window, x._data.shape[2:], x.ndim - 2
    size = per_axis(kernel_size, rank, "kernel_size", caller)
    stride = size if stride is None else per_axis(stride, rank, "stride", caller)
    margins = as_margins(padding, rank, data_format, caller) or same_margins(lengths, size, stride)
    counts = window_counts(x, size, stride, margins, caller, ceil_mode)
    axes = zip(lengths, counts, size, stride, (before for before, _ in margins), strict=True)
    return tuple(_sliding(*axis, bool(exclusive)) for axis in axes)


def _output_lengths(x: Tensor, output_size: Any, caller: str) -> Shape:
    lengths = x.shape[2:]
    if isinstance(output_size, list | tuple) and len(output_size) == len(lengths):
        output_size = [old if new is None else new for old, new in zip(lengths, output_size, strict=True)]
    return per_axis(output_size, len(lengths), "output_size", caller, 0)


def _largest(x: Tensor, taps: Sequence[Taps], return_mask: bool, data_format: str, name: str | None) -> Any:
    values = named(in_layout(largest_tap(x, taps=taps), data_format), name)
    return (values, in_layout(largest_tap_positions(x, taps=taps), data_format)) if return_mask else values


def _max_pool(
    rank: int, x: Tensor, window: tuple[Any, Any, Any], mask: bool, ceil_mode: bool, layout: str, name: str | None
) -> Any:
    caller = f"max_pool{rank}d"
    x = channels_first(require_floats(x, caller), rank, layout, caller)
    return _largest(x, _windows(x, window, ceil_mode, True, layout, caller), mask, layout, name)


def _avg_pool(
    rank: int, x: Tensor, window: tuple[Any, Any, Any], ceil_mode: bool, exclusive: bool, divisor: Any, layout: str
) -> Tensor:
    caller = f"avg_pool{rank}d"
    x = channels_first(require_floats(x, caller), rank, layout, caller)
    result = weighted_taps(x, taps=_windows(x, window, ceil_mode, exclusive, layout, caller))
    if divisor is not None:
        if not divisor:
            raise ValueError(f"{caller} cannot divide by divisor_override={divisor}. Pass None for the usual average.")
        result = result * (math.prod(per_axis(window[0], rank, "kernel_size", caller)) / divisor)
    return in_layout(result, layout)


def _adaptive_max_pool(rank: int, x: Tensor, output_size: Any, mask: bool, layout: str, name: str | None) -> Any:
    caller = f"adaptive_max_pool{rank}d"
    x = channels_first(require_floats(x, caller), rank, layout, caller)
    return _largest(x, tuple(map(_spread, x.shape[2:], _output_lengths(x, output_size, caller))), mask, layout, name)


def adaptive_average(rank: int, x: Tensor, output_size: Any, layout: str) -> Tensor:
    caller = f"adaptive_avg_pool{rank}d"
    x = channels_first(require_floats(x, caller), rank, layout, caller)
    lengths = _output_lengths(x, output_size, caller)
    if set(lengths) == {1}:
        return in_layout(astype(mean(x, list(range(2, x.ndim)), keepdim=True), x.dtype), layout)
    return in_layout(weighted_taps(x, taps=tuple(map(_spread, x.shape[2:], lengths))), layout)


def max_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """The largest value in each window of a sequence, never the padding. With `return_mask`, also its position."""
    return _max_pool(1, x, (kernel_size, stride, padding), return_mask, ceil_mode, "NCL", name)


def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """The largest value in each window of an image, never the padding. With `return_mask`, also its position."""
    return _max_pool(2, x, (kernel_size, stride, padding), return_mask, ceil_mode, data_format, name)


def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Any:
    """The largest value in each window of a volume, never the padding. With `return_mask`, also its position."""
    return _max_pool(3, x, (kernel_size, stride, padding), return_mask, ceil_mode, data_format, name)


def avg_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """The average of each window of a sequence, in which padding counts only if not `exclusive`."""
    return named(_avg_pool(1, x, (kernel_size, stride, padding), ceil_mode, exclusive, None, "NCL"), name)


def avg_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The average of each window of an image, in which padding counts only if not `exclusive`.

    `divisor_override` multiplies it by the kernel's volume over that number.
    """
    window = kernel_size, stride, padding
    return named(_avg_pool(2, x, window, ceil_mode, exclusive, divisor_override, data_format), name)


def avg_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The average of each window of a volume, in which padding counts only if not `exclusive`.

    `divisor_override` multiplies it by the kernel's volume over that number.
    """
    window = kernel_size, stride, padding
    return named(_avg_pool(3, x, window, ceil_mode, exclusive, divisor_override, data_format), name)


@keywords(input="x")
def adaptive_avg_pool1d(x: Tensor, output_size: Any, name: str | None = None) -> Tensor:
    """The averages of `output_size` windows that cover a sequence."""
    return named(adaptive_average(1, x, output_size, "NCL"), name)


@keywords(input="x")
def adaptive_avg_pool2d(x: Tensor, output_size: Any, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """The averages of `output_size` windows that cover an image."""
    return named(adaptive_average(2, x, output_size, data_format), name)


@keywords(input="x")
def adaptive_avg_pool3d(x: Tensor, output_size: Any, data_format: str = "NCDHW", name: str | None = None) -> Tensor:
    """The averages of `output_size` windows that cover a volume."""
    return named(adaptive_average(3, x, output_size, data_format), name)


@keywords(input="x", return_indices="return_mask")
def adaptive_max_pool1d(x: Tensor, output_size: Any, return_mask: bool = False, name: str | None = None) -> Any:
    """The largest values of `output_size` windows that cover a sequence. With `return_mask`, also their positions."""
    return _adaptive_max_pool(1, x, output_size, return_mask, "NCL", name)


@keywords(input="x", return_indices="return_mask")
def adaptive_max_pool2d(x: Tensor, output_size: Any, return_mask: bool = False, name: str | None = None) -> Any:
    """The largest values of `output_size` windows that cover an image. With `return_mask`, also their positions."""
    return _adaptive_max_pool(2, x, output_size, return_mask, "NCHW", name)


@keywords(input="x", return_indices="return_mask")
def adaptive_max_pool3d(x: Tensor, output_size: Any, return_mask: bool = False, name: str | None = None) -> Any:
    """The largest values of `output_size` windows that cover a volume. With `return_mask`, also their positions."""
    return _adaptive_max_pool(3, x, output_size, return_mask, "NCDHW", name)
