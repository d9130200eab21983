"""Resizing sequences, images and volumes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.dtypes import float64, is_floating
from ...core.graph import Shape
from ...core.tensor import Tensor, require_tensor
from ..casting import astype, named
from ..creation import as_scalar
from ..keywords import keywords
from ._arguments import LAYOUTS, channels_first, in_layout, per_axis
from ._taps import Taps, weighted_taps
from .pooling import adaptive_average

__all__ = ["interpolate", "upsample"]

_RANKS = {"nearest": (1, 2, 3), "area": (1, 2, 3), "linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,)}


def _triangle(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - abs(distance), 0)


def _cubic(distance: np.ndarray, slope: float) -> np.ndarray:
    """Keys's kernel, which has `slope` at a distance of 1."""
    d = np.minimum(abs(distance), 2)
    return np.where(d <= 1, ((slope + 2) * d - (slope + 3)) * d * d + 1, slope * (d - 1) * (d - 2) ** 2)


@functools.lru_cache(1024)
def _nearest(length: int, count: int, step: float) -> Taps:
    # In float32, as Paddle does it: the rounding decides which neighbour an exact boundary goes to.
    sources = np.arange(count, dtype=np.float32) * np.float32(step)
    return Taps(length, np.minimum(sources.astype(np.int64), length - 1)[None])


@functools.lru_cache(1024)
def _blended(length: int, count: int, step: float, is_cubic: bool, is_centred: bool) -> Taps:
    """Outputs lie `step` inputs apart. Their centres, or else their first elements, line up with the input's."""
    positions = (np.arange(count) + 0.5) * step - 0.5 if is_centred else np.arange(count) * step
    sources = np.floor(positions).astype(np.int64) + (np.arange(-1, 3) if is_cubic else np.arange(2))[:, None]
    weights = _cubic(sources - positions, -0.75) if is_cubic else _triangle(sources - positions)
    return Taps(length, sources.clip(0, length - 1), weights)


@functools.lru_cache(1024)
def _filtered(length: int, count: int, step: float, is_cubic: bool) -> Taps:
    """The kernel is stretched by as much as the axis shrinks, so that every input counts."""
    centres, stretch = (np.arange(count) + 0.5) * step, max(step, 1)
    reach = (2 if is_cubic else 1) * stretch
    starts, ends = (np.floor(centres + side * reach + 0.5).astype(np.int64) for side in (-1, 1))
    sources = Taps.spans(length, starts, ends).sources
    distances = (sources + 0.5 - centres) / stretch
    weights = (_cubic(distances, -0.5) if is_cubic else _triangle(distances)) * (sources >= 0)
    totals = weights.sum(0)
    return Taps(length, sources, weights / np.where(totals, totals, 1))


def _targets(lengths: Shape, size: Any, scale_factor: Any, recompute: bool | None) -> tuple[Shape, list[float]]:
    """The new lengths, and how many inputs lie between two outputs."""
    if (size is None) == (scale_factor is None):
        raise ValueError(f"interpolate needs either size or scale_factor, but got {size} and {scale_factor}.")
    if size is not None:
        if recompute:
            raise ValueError("interpolate got size, so it has no scale_factor to recompute. Pass None for that.")
        given = size.tolist() if hasattr(size, "tolist") else size
        whole = [int(as_scalar(each)) for each in given] if isinstance(given, list | tuple) else given
        counts = per_axis(whole, len(lengths), "size", "interpolate")
    else:
        given = scale_factor.tolist() if hasattr(scale_factor, "tolist") else scale_factor
        scales = [as_scalar(each) for each in (given if isinstance(given, list | tuple) else [given] * len(lengths))]
        if len(scales) != len(lengths) or not all(scale > 0 for scale in scales):
            raise ValueError(f"interpolate needs one positive scale_factor, or a list of {len(lengths)}, not {given}.")
        counts = tuple(int(length * scale) for length, scale in zip(lengths, scales, strict=True))
        if all(lengths) and not all(counts):
            raise ValueError(f"interpolate by {given} leaves nothing of the lengths {list(lengths)}. Use a size.")
        if not recompute:
            return counts, [1 / scale for scale in scales]
    return counts, [length / max(count, 1) for length, count in zip(lengths, counts, strict=True)]


def _check_mode(x: Tensor, mode: str, align_corners: bool, align_mode: int, antialias: bool) -> None:
    if x.ndim - 2 not in _RANKS.get(mode, ()):
        fitting = [known for known, ranks in _RANKS.items() if x.ndim - 2 in ranks]
        cure = f"Use one of: {', '.join(fitting)}." if fitting else "It takes [batch, channels] and 1 to 3 more axes."
        raise ValueError(f"interpolate has no mode {mode!r} for {x._spec()}. {cure}")
    if align_mode not in (0, 1):
        raise ValueError(f"interpolate's align_mode is 0 or 1, not {align_mode!r}.")
    if align_corners and mode == "nearest":
        raise ValueError("interpolate cannot align corners in the mode 'nearest'. Pass align_corners=False.")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate has antialias in the modes 'bilinear' and 'bicubic', not in {mode!r}.")


def _without_align_mode(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def either_order(*args: Any, **kwargs: Any) -> Tensor:
        if len(args) in (6, 7) and (args[5] is None or isinstance(args[5], bool)):
            moved = dict(zip(("recompute_scale_factor", "antialias"), args[5:], strict=False))
            return function(*args[:5], **moved, **kwargs)
        return function(*args, **kwargs)

    return either_order


@keywords(input="x")
@_without_align_mode
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize the spatial axes in the mode "nearest", "area", "linear", "bilinear", "trilinear" or "bicubic".

    The old and the new grid share their outer edges, or with `align_corners` their outermost points. For the linear
    modes, `align_mode=1` makes them share their first points. Points lie 1 / `scale_factor` apart even where the
    length is rounded down, unless `recompute_scale_factor`. That and `antialias` may follow `align_corners` directly.
    """
    mode, rank = str(mode).lower(), require_tensor(x, "interpolate").ndim - 2
    _check_mode(x, mode, align_corners, align_mode, antialias)
    layout = LAYOUTS[rank][0] if data_format is None else data_format.upper()
    layout = {"NCW": "NCL", "NWC": "NLC"}.get(layout, layout)
    x = channels_first(x, rank, layout, "interpolate")
    lengths = x._data.shape[2:]
    counts, steps = _targets(lengths, size, scale_factor, recompute_scale_factor)
    source = x if mode == "nearest" or is_floating(x.dtype) else astype(x, float64)
    if mode == "area":
        return named(in_layout(astype(adaptive_average(rank, source, counts, LAYOUTS[rank][0]), x.dtype), layout), name)
    if counts == lengths:
        steps = [1.0] * rank
    elif align_corners:
        steps = [(old - 1) / (new - 1) if new > 1 else 0 for old, new in zip(lengths, counts, strict=True)]
    axes, is_cubic = zip(lengths, counts, steps, strict=True), mode == "bicubic"
    if mode == "nearest" or counts == lengths:
        taps = [_nearest(*axis) for axis in axes]
    elif antialias:
        taps = [_filtered(*axis, is_cubic) for axis in axes]
    else:
        taps = [_blended(*axis, is_cubic, not align_corners and (is_cubic or align_mode == 0)) for axis in axes]
    return named(in_layout(astype(weighted_taps(source, taps=tuple(taps)), x.dtype), layout), name)


def upsample(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`interpolate` under its other name."""
    return interpolate(x, size, scale_factor, mode, align_corners, int(align_mode), data_format, name=name)
