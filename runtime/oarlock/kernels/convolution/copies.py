"""Put images and weights in the order in which the products read them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from .. import memory
from ..native import data_of, start_of
from ..packing import pack
from ..threads import parallel, thread_slots
from . import workspace
from .programs import read
from .slices import ITEM, Layout
from .workspace import F32, WORD, note_unless_finite, room_in

Margins = tuple[tuple[int, int], ...]  # Before and after, on each axis.

MOST_AXES = 3
_STRETCH = 256  # Pixels in a task.
_TO_LAST = {axes: (0, *range(2, axes), 1) for axes in range(3, 3 + MOST_AXES)}


@functools.partial(parallel, any_layout=True)
def _copy_pixels(start: int, stop: int, _thread: int, source: Any, target: Any) -> None:
    _, planes, rows, length, channels = source.shape
    stretches, s, t = -(-length // _STRETCH), source.strides, target.strides
    for task in range(start, stop):
        row, x = task // stretches, task % stretches * _STRETCH
        n, z, y = row // rows // planes, row // rows % planes, row % rows
        first = start_of(source) + (n * s[0] + z * s[1] + y * s[2] + x * s[3]) // ITEM
        copy = start_of(target) + (n * t[0] + z * t[1] + y * t[2] + x * t[3]) // ITEM
        pack((min(_STRETCH, length - x), channels), (first, s[3] // ITEM, s[4] // ITEM), (copy, channels))


def channels_last(x: np.ndarray, margins: Margins | None = None) -> np.ndarray:
    """The pixels of [batch, channels, ...] as one dense run, with zeros for margins. It is a view if it can be."""
    source = x.transpose(_TO_LAST[x.ndim])
    if margins is None:
        if source.flags.c_contiguous:
            return source.ravel()
        source = source.reshape(len(x), -1, x.shape[1])
        result = inside = memory.empty(source.shape, np.float32)
    else:
        lengths = [length + sum(pair) for length, pair in zip(x.shape[2:], margins, strict=True)]
        result = inside = memory.empty((len(x), *lengths, x.shape[1]), np.float32)
        for axis, (before, _) in enumerate(margins, 1):
            outer, end = (slice(None),) * axis, before + source.shape[axis]
            inside[(*outer, slice(before))] = inside[(*outer, slice(end, None))] = 0
            inside = inside[(*outer, slice(before, end))]
    (length, channels), five_axes = source.shape[-2:], (None,) * (2 + MOST_AXES - source.ndim)
    _copy_pixels(x.size // (length * channels) * -(-length // _STRETCH), x.size, source[five_axes], inside[five_axes])
    return result.ravel()


class _Source(NamedTuple):
    """Of a slice, in the weight."""

    start: int
    filters: int
    filter_step: int
    length: int  # In each filter.
    rows: int
    columns: int
    row_step: int  # These three are in the transposed copy.
    column_step: int
    tap_step: int


_SOURCE = len(_Source._fields)


@parallel
def _pack_weight(start: int, stop: int, thread: int, table: int, weight: int, space: int) -> None:
    """The table has four sizes, the order of the taps, and each slice's source. Arrays come as ids."""
    words, packed = data_of(table, WORD), room_in(space)
    taps, tap_size, width, slices = words[0], words[1], words[2], words[3]
    for task in range(start, stop):
        each = read(_Source, words + (4 + taps + task * _SOURCE))
        source = data_of(weight, F32) + each.start
        note_unless_finite(space, source, each.filters, each.filter_step, each.length)
        if taps > 1:  # With the filters last, each tap's matrix has one dense axis.
            copy = packed + (slices + thread) * taps * tap_size
            pack((each.length, each.filters), (source, 1, each.filter_step), (copy, each.filters))
            source = copy
        for slot in range(taps):
            matrix = source + words[4 + slot] * each.tap_step, each.row_step, each.column_step
            pack((each.rows, each.columns), matrix, (packed + (task * taps + slot) * tap_size, width))


class Packing(NamedTuple):
    """Copies a weight into [slices, taps, depth, width]."""

    table: np.ndarray
    slices: int
    slice_size: int

    @classmethod
    def of(cls, layout: Layout, order: np.ndarray, is_transposed: bool) -> Packing:
        taps = layout.taps
        sources: list[int] = []
        for cut in layout.cuts():
            axes = [(cut.left, cut.columns, layout.columns), (cut.top, cut.channels, layout.channels)]
            (first_filter, filters, _), (first, count, total) = axes[::-1] if is_transposed else axes
            start = (cut.group * layout.channels * layout.columns + first_filter * total + first) * taps
            steps = (taps * filters, 1) if taps > 1 else (1, total)
            matrix = cut.channels, cut.columns, *(steps[::-1] if is_transposed else steps)
            sources += _Source(start, filters, total * taps, count * taps, *matrix, filters)
        sizes = taps, layout.depth * layout.width, layout.width, layout.slices
        return cls(np.array([*sizes, *order, *sources], np.int64), layout.slices, layout.slice_size)

    def __call__(self, weight: np.ndarray) -> np.ndarray:
        """A workspace that holds it, and notes whether it is finite."""
        space, weight = workspace.new((self.slices + thread_slots()) * self.slice_size), weight.ravel()
        _pack_weight(self.slices, weight.size, id(self.table), id(weight), id(space))
        return space
