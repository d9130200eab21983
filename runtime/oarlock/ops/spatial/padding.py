"""Adding values round a tensor's edges."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...core.graph import Spec
from ...core.op import Kind, op
from ...core.place import Array, Namespace
from ...core.samples import Sample, floats
from ...core.tensor import Tensor, require_tensor
from ..casting import Number, clone, named
from ..creation import as_scalar
from ..keywords import keywords
from ..specs import as_ints
from ._arguments import LAYOUTS, Margins, channels_first, in_layout, paired
from ._taps import Taps, weighted_taps

__all__ = ["pad"]

MODES = ("constant", "reflect", "replicate", "circular")


def _framed(x: Spec, *, margins: Margins, value: Number) -> Spec:
    shape = tuple(length + sum(pair) for length, pair in zip(x.shape, margins, strict=True))
    if min(shape, default=0) < 0:
        raise ValueError(f"the widths {[list(pair) for pair in margins]} cut off more than there is.")
    return Spec(shape, x.dtype)


@op(
    infer=_framed,
    kind=Kind.OPAQUE,
    samples=[
        Sample(floats(2, 3), margins=((1, 0), (-1, 2)), value=1.5),
        Sample(floats(2), margins=((-3, 2),), value=0),
    ],
)
def _pad(xp: Namespace, x: Array, *, margins: Margins, value: Number) -> Array:
    result = xp.full([length + sum(pair) for length, pair in zip(x.shape, margins, strict=True)], value, x.dtype)
    sources, targets = [], []
    for length, (before, after) in zip(x.shape, margins, strict=True):
        kept = max(length + min(before, 0) + min(after, 0), 0)
        sources.append(slice(max(-before, 0), max(-before, 0) + kept))
        targets.append(slice(max(before, 0), max(before, 0) + kept))
    result[tuple(targets)] = x[tuple(sources)]
    return result


@_pad.gradient("x")
def _(dy: Tensor, margins: Margins) -> Tensor:
    return _pad(dy, margins=tuple((-before, -after) for before, after in margins), value=0)


@functools.lru_cache(1024)
def _extended(length: int, margin: tuple[int, int], mode: str) -> Taps:
    too_wide = max(margin) >= length if mode == "reflect" else max(margin) > 0 and not length
    if too_wide or length + sum(margin) < 0:
        limit = "Widths must be below the length, and" if mode == "reflect" else "There must be values to repeat, and"
        raise ValueError(f"pad cannot {mode}-pad a length of {length} by {list(margin)}. {limit} leave 0 or more.")
    positions = np.arange(-margin[0], length + margin[1])[None]
    if mode == "reflect":
        return Taps(length, length - 1 - abs(length - 1 - abs(positions)))
    return Taps(length, positions % max(length, 1) if mode == "circular" else positions.clip(0, length - 1))


@keywords(input="x")
def pad(
    x: Tensor,
    pad: Any,
    mode: str = "constant",
    value: Number | Tensor = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Pad with a constant, or by the modes "reflect", "replicate" and "circular". Negative widths cut.

    `pad` holds the widths before and after, from the last axis backwards. With a pair for each spatial axis it
    skips the channels that `data_format` names. With a pair for every axis it starts from the first one instead,
    if `pad_from_left_axis`.
    """
    ndim, widths = require_tensor(x, "pad").ndim, as_ints(pad)
    if mode not in MODES:
        raise ValueError(f"pad has no mode {mode!r}. Use one of: {', '.join(MODES)}.")
    if not widths:
        return named(clone(x), name)
    if len(widths) > 2 * ndim:
        raise ValueError(f"pad got {len(widths)} widths for {x._spec()}. Give at most two for each axis.")
    margins, layout = paired(widths + (0,) * (len(widths) % 2)), "NC"
    if len(widths) < 2 * ndim or not pad_from_left_axis:
        margins = margins[::-1]
    if len(widths) == 2 * (ndim - 2) and ndim - 2 in LAYOUTS and data_format is not None:
        layout = data_format.upper()
        x = channels_first(x, ndim - 2, layout, "pad")
    elif mode != "constant" and data_format is not None and data_format.upper()[1:2] != "C":
        raise ValueError(f"pad needs two widths for each spatial axis of {data_format}, but got {list(widths)}.")
    if mode == "constant":
        result = _pad(x, margins=((0, 0),) * (ndim - len(margins)) + margins, value=as_scalar(value))
    else:
        lengths = x.shape[-len(margins) :]
        result = weighted_taps(x, taps=tuple(_extended(*axis, mode) for axis in zip(lengths, margins, strict=True)))
    return named(in_layout(result, layout), name)
