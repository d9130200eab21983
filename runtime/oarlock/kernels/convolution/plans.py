"""How a convolution of given shapes is cut into tasks that suit the caches. Plans are kept, as shapes recur."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ...core.graph import Shape
from .. import simd
from ..tiles import panel_width
from .windows import AXES, Axis, Grid, grid_of, records, tap_order
import os
_E=lambda n,d:int(os.environ.get(n,d))

_LINE = 16  # Elements in a cache line.
FEW_CHANNELS = 8  # Fewer do not fill the rows of a tile, unless the taps are taken together.
_MOST_PIECES = 64  # More are too thin to fill tiles.
_PANEL = _E("PANEL",80 << 10)  # Elements of the weight that a block of pixels is multiplied with at a time, in the second-level cache.
_BLOCK = _E("BLOCK",96 << 10)  # Elements of such a block.
_FEWEST_CELLS, _MOST_CELLS = 48, _E("MC",1024)
_TASKS_PER_THREAD = 4
_GRADIENT_ROWS = _E("GR",288)  # Of the panel of the weight's gradient that a task sums.
_GRADIENT_CELLS = _E("GC",256)  # The terms that it adds at a time.
_GRADIENT_TASKS = 64  # The order of the sums depends on it, so it cannot follow the threads.
_CELLS_IN_PART = _E("CP",512)  # Fewer do not pay for storing and adding a partial sum.
_CHANNELWISE_BLOCK = _E("CB",4 << 10)


class Layout(NamedTuple):
    """Each group multiplies a pixel's `channels` by a matrix of `columns` for each tap.

    The matrix is cut into `panels` of `width` columns and `chunks` of `depth` channels. In a depthwise convolution
    there is one group and one channel, and each column has a source channel of its own.
    """

    groups: int
    channels: int
    columns: int
    taps: int
    panels: int
    width: int
    chunks: int
    depth: int
    source_pixel: int


class Plan(NamedTuple):
    grid: Grid
    layout: Layout
    pieces: np.ndarray
    order: np.ndarray  # See `tap_order`.
    margins: tuple[tuple[int, int], ...] | None  # Zeros to put around the source first.
    skips_padding: bool
    is_depthwise: bool
    blocks: int
    table_size: int  # Enough for any list of a block's cells or of a panel's rows.
    work: int
    parts: int = 1  # Of the blocks, whose gradients are summed separately.


def _even_share(total: int, most: int) -> int:
    """A size near `most`, in whole cache lines, that cuts `total` into nearly equal shares."""
    share = -(-total // -(-total // max(most, 1)))
    return min(total, share + -share % _LINE)


def _layout(groups: int, channels: int, columns: int, taps: int, rows: int) -> Layout:
    """For panels of about so many rows at full width."""
    if _is_depthwise(groups, channels, columns):
        return Layout(1, 1, groups, taps, 1, groups + -groups % _LINE, 1, 1, groups)
    lanes = simd.host().vector_bytes // 4
    width = min(panel_width(), columns + -columns % lanes if columns > lanes else columns)
    depth = _even_share(channels, rows // taps)
    return Layout(groups, channels, columns, taps, -(-columns // width), width, -(-channels // depth), depth, groups * channels)


def _is_depthwise(groups: int, channels: int, columns: int) -> bool:
    return groups > 1 and channels == columns == 1


def _axes(batch: int, geometry: Any, is_transposed: bool, must_pad: bool) -> tuple[int, list[Axis], Any]:
    """The batch, three axes, and the margins if the source is to be padded."""
    windows: list[Shape] = list(zip(*geometry[:6], strict=True))
    if geometry.is_pointwise:
        batch, windows = 1, [(batch * math.prod(geometry.inputs),) * 2 + (1, 1, 1, 0)]
    axes = [Axis.of(window, is_transposed) for window in [(1, 1, 1, 1, 1, 0)] * (AXES - len(windows)) + windows]
    margins = tuple(axis.margins() for axis in axes)
    must_pad |= math.prod(len({tap[2:4] for tap in axis.taps}) for axis in axes) > _MOST_PIECES
    if must_pad and any(map(any, margins)):
        return batch, [axis.padded() for axis in axes], margins
    return batch, axes, None


def _plan(batch: int, axes: list[Axis], margins: Any, layout: Layout, cells: int, pieces: list[int]) -> Plan:
    grid, largest = grid_of(batch, axes, cells)
    is_depthwise = layout.source_pixel != layout.groups * layout.channels
    products = math.prod(grid.cells) * layout.groups * layout.channels * layout.columns * layout.taps
    return Plan(
        grid,
        layout,
        np.array(pieces, np.int64),
        np.array(tap_order(axes), np.int64),
        margins,
        any(any(axis.margins()) for axis in axes),
        is_depthwise,
        math.prod(grid.blocks),
        max(largest, layout.taps * layout.depth) + _LINE,
        products // (4 if is_depthwise else 16),
    )


@functools.lru_cache(1024)
def for_sweep(batch: int, channels: int, columns: int, geometry: Any, is_transposed: bool, threads: int) -> Plan:
    """`channels` and `columns` are a group's in the source and in the target."""
    is_depthwise = _is_depthwise(geometry.groups, channels, columns)
    batch, axes, margins = _axes(batch, geometry, is_transposed, False)
    layout = _layout(geometry.groups, channels, columns, math.prod(geometry.size), _PANEL // min(columns, panel_width()))
    joins = is_depthwise or (layout.groups == 1 and layout.chunks == 1)
    spans = [axis.spans_by_pixel() for axis in axes]
    pieces = records(axes, spans, layout.source_pixel, layout.depth * layout.width, joins)

    in_cell = layout.source_pixel * math.prod(min(axis.source_step, len(axis.taps)) for axis in axes)
    in_cell += layout.width * math.prod(axis.target_step for axis in axes)
    cells = min(_MOST_CELLS, max(_BLOCK // in_cell, _FEWEST_CELLS if is_depthwise else 4 * _FEWEST_CELLS))
    if threads > 1:
        total = batch * math.prod(axis.cells() for axis in axes) * layout.groups * layout.panels
        cells = min(cells, max(_FEWEST_CELLS, total // (threads * _TASKS_PER_THREAD)))
    return _plan(batch, axes, margins, layout, cells, pieces)


@functools.lru_cache(1024)
def for_weight_gradient(batch: int, channels: int, columns: int, geometry: Any) -> Plan:
    is_depthwise = _is_depthwise(geometry.groups, channels, columns)
    # What an output that reads only padding would bring could not be seen in the result. See `weight_gradient`.
    is_any_blind = any(not span.taps for axis in _axes(batch, geometry, False, False)[1] for span in axis.spans_by_pixel())
    batch, axes, margins = _axes(batch, geometry, False, is_any_blind or (channels < FEW_CHANNELS and not is_depthwise))
    layout = _layout(geometry.groups, channels, columns, math.prod(geometry.size), _GRADIENT_ROWS)
    spans = [axis.spans_by_pixel() if is_depthwise else axis.spans_by_tap() for axis in axes]
    pieces = records(axes, spans, layout.source_pixel, layout.width, False)

    cells = max(_CHANNELWISE_BLOCK // layout.columns, 16) if is_depthwise else _GRADIENT_CELLS
    plan = _plan(batch, axes, margins, layout, cells, pieces)
    wanted = -(-_GRADIENT_TASKS // (layout.groups * layout.panels * layout.chunks))
    return plan._replace(parts=max(1, min(wanted, plan.blocks, math.prod(plan.grid.cells) // _CELLS_IN_PART)))
