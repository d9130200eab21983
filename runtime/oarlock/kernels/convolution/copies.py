"""Put images and weights in the order in which the products read them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .. import memory, simd
from ..native import start_of
from ..packing import pack
from ..threads import parallel
from .plans import Plan
from .windows import AXES

_ITEM = 4  # Bytes.
_STRETCH = 256  # Pixels in a task.
_TO_LAST = {axes: (0, *range(2, axes), 1) for axes in range(3, 3 + AXES)}


@functools.partial(parallel, any_layout=True)
def _copy_pixels(start: int, stop: int, _thread: int, source: Any, target: Any) -> None:
    _, planes, rows, length, channels = source.shape
    stretches, s, t = -(-length // _STRETCH), source.strides, target.strides
    for task in range(start, stop):
        row, x = task // stretches, task % stretches * _STRETCH
        n, z, y = row // rows // planes, row // rows % planes, row % rows
        first = start_of(source) + (n * s[0] + z * s[1] + y * s[2] + x * s[3]) // _ITEM
        copy = start_of(target) + (n * t[0] + z * t[1] + y * t[2] + x * t[3]) // _ITEM
        pack((min(_STRETCH, length - x), channels), (first, s[3] // _ITEM, s[4] // _ITEM), (copy, channels))


def channels_last(x: np.ndarray, margins: tuple[tuple[int, int], ...] | None = None) -> np.ndarray:
    """The pixels of [batch, channels, ...] as one dense run, with zeros for margins on three axes. A view if it can be."""
    source = x.transpose(_TO_LAST[x.ndim])
    if margins is None:
        if source.flags.c_contiguous:
            return source.ravel()
        source = source.reshape(len(x), 1, 1, -1, x.shape[1])
        result = inside = memory.empty(source.shape, np.float32)
    else:
        source = source.reshape(len(x), *[1] * (AXES + 2 - x.ndim), *source.shape[1:])
        lengths = [length + sum(pair) for length, pair in zip(source.shape[1:-1], margins, strict=True)]
        result = inside = memory.empty((len(x), *lengths, x.shape[1]), np.float32)
        for axis, (before, after) in enumerate(margins, 1):
            if before or after:
                outer, end = (slice(None),) * axis, before + source.shape[axis]
                inside[(*outer, slice(before))] = inside[(*outer, slice(end, None))] = 0
                inside = inside[(*outer, slice(before, end))]
    _copy_pixels(source.size // source.shape[3] // source.shape[4] * -(-source.shape[3] // _STRETCH), x.size, source, inside)
    return result.ravel()


@functools.partial(parallel, any_layout=True)
def _pack_weight(
    start: int, stop: int, thread: int, layout: Any, is_transposed: bool, order: Any, weight: Any, packed: Any, scratch: Any
) -> None:
    taps, width, size = layout.taps, layout.width, layout.taps * layout.depth * layout.width
    buffer = start_of(scratch) + thread * scratch.shape[1]
    for task in range(start, stop):
        panel, top = task // layout.chunks, task % layout.chunks * layout.depth
        group, left = panel // layout.panels, panel % layout.panels * width
        rows, columns = min(layout.depth, layout.channels - top), min(width, layout.columns - left)
        if is_transposed:
            first, filters, inner, row = top * layout.columns + left, rows, columns * taps, layout.columns * taps
        else:
            first, filters, inner, row = left * layout.channels + top, columns, rows * taps, layout.channels * taps
        source = start_of(weight) + (group * layout.channels * layout.columns + first) * taps

        zeros = simd.spread(0, source)
        for i in range(filters):
            for j in range(0, inner, simd.lanes(source)):
                zeros += simd.load(source + (i * row + j), inner - j) * 0
        start_of(packed)[len(packed) - 1 - task] = simd.total(zeros)

        step = 1
        if taps > 1:  # With the filters last, each tap's matrix has one dense axis.
            pack((inner, filters), (source, 1, row), (buffer, filters))
            source, step, row = buffer, filters, 1
        steps = (row, taps * step) if is_transposed else (taps * step, row)
        for slot in range(taps):
            target = start_of(packed) + (task * size + slot * layout.depth * width)
            pack((rows, columns), (source + order[slot] * step, *steps), (target, width))


def packed_weight(weight: np.ndarray, plan: Plan, is_transposed: bool) -> tuple[np.ndarray, np.ndarray]:
    """[panels, chunks, taps, depth, width], flat, and some numbers that are all 0 if the weight is finite."""
    layout = plan.layout
    tasks, size = layout.tasks, layout.taps * layout.depth * layout.width
    packed, scratch = memory.empty((tasks * (size + 1),), np.float32), memory.scratch(size, np.float32)
    flips = is_transposed and not plan.is_depthwise
    _pack_weight(tasks, weight.size, layout, flips, plan.order, weight.ravel(), packed, scratch)
    return packed, packed[-tasks:]
