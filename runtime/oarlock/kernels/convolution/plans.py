"""How a convolution of given shapes is cut into tasks that suit the caches. Plans are kept, as shapes recur."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ...core.graph import Shape
from .. import simd
from ..tiles import panel_width, tile_height
from .channelwise import TALL
from .windows import AXES, Axis, Grid, grid_of, records, tap_order
import os
_E=lambda n,d:int(os.environ.get(n,d))

_ITEM = 4  # Bytes.
_LINE = 16  # Elements in a cache line.
FEW_CHANNELS = 8  # Fewer do not fill the rows of a tile, unless the taps are taken together.
_MOST_PIECES = 64  # More are too thin to fill tiles.
_PANEL = _E("PANEL",80 << 10)  # Elements of the weight that a block of pixels is multiplied with at a time, in the second-level cache.
_BLOCK = _E("BLOCK",32 << 10)  # Elements of such a block.
_FEWEST_CELLS, _MOST_CELLS = 48, _E("MC",1024)
_TASKS_PER_THREAD = 4
GRADIENT = _E("GR",64 << 10)  # Elements of the weight's gradient that a task sums.
_SMALL_GRADIENT = 16 << 10
_GRADIENT_CELLS = _E("GC",256)  # The terms that it adds at a time.
_GRADIENT_TASKS = 64  # The order of the sums depends on it, so it cannot follow the threads.
_CELLS_IN_PART = _E("CP",1024)  # Fewer do not pay for storing and adding a partial sum.
_GRADIENT_BLOCK = _E("GB",32 << 10)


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

    @property
    def tasks(self) -> int:
        return self.groups * self.panels * self.chunks


class Paces(NamedTuple):
    """How fast to prefetch what comes after a block, in bytes for each term of a tile."""

    tiles: float  # For each row of a product.
    source: int
    other: int  # The weight if it is large, or else the target.
    share: int  # Bytes of the source for each panel.


class Plan(NamedTuple):
    grid: Grid
    layout: Layout
    paces: Paces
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


def _paces(layout: Layout, is_depthwise: bool, products: float, source: float, other: float) -> Paces:
    """To fetch so many elements of the two streams during so many products of a channel with a panel."""
    lanes = simd.host().vector_bytes // _ITEM
    tiles = -(-layout.columns // lanes) / TALL if is_depthwise else -(-layout.width // panel_width()) / tile_height(layout.width)
    # A dense tile fetches one line for each term, from each stream in turn.
    fastest = math.inf if is_depthwise else _LINE * _ITEM // (2 if other else 1)
    paces = [int(min(fastest, math.ceil(_E("PF",1)*elements * _ITEM / max(1, products * tiles)))) for elements in (source, other)]
    return Paces(tiles, paces[0], paces[1], int(source) * _ITEM)


def _plan(batch: int, axes: list[Axis], margins: Any, layout: Layout, cells: int, pieces: list[int]) -> Plan:
    grid, largest = grid_of(batch, axes, cells)
    is_depthwise = layout.source_pixel != layout.groups * layout.channels
    products = math.prod(grid.cells) * layout.groups * layout.channels * layout.columns * layout.taps
    return Plan(
        grid,
        layout,
        Paces(0.0, 0, 0, 0),
        np.array(pieces, np.int64),
        np.array(tap_order(axes), np.int64),
        margins,
        any(any(axis.margins()) for axis in axes),
        is_depthwise,
        math.prod(grid.blocks),
        max(largest, layout.taps * layout.depth) + _LINE,
        products // (4 if is_depthwise else 16),
    )


def _in_block(plan: Plan, axes: list[Axis]) -> tuple[float, float, float]:
    """The meetings of a cell and a tap in a mean block, and its elements of source and target that are worth fetching."""
    layout, images = plan.layout, plan.grid.cells[0] / plan.blocks
    meetings = images * math.prod(sum(tap.end - tap.first for tap in axis.taps) for axis in axes)
    sources = images * math.prod(axis.sources for axis in axes)
    if images < 1:  # The windows of the next block reach further.
        sources += axes[1].taps[-1].offset * axes[2].sources
    if any(len(axis.taps) < axis.source_step for axis in axes):
        sources = 0
    targets = images * math.prod(axis.targets for axis in axes)
    return meetings, sources * layout.source_pixel, targets * layout.groups * layout.columns


@functools.lru_cache(1024)
def for_sweep(batch: int, channels: int, columns: int, geometry: Any, is_transposed: bool, threads: int) -> Plan:
    """`channels` and `columns` are a group's in the source and in the target."""
    is_depthwise = _is_depthwise(geometry.groups, channels, columns)
    batch, axes, margins = _axes(batch, geometry, is_transposed, False)
    layout = _layout(geometry.groups, channels, columns, math.prod(geometry.size), _PANEL // min(columns, panel_width()))
    joins = is_depthwise or (layout.groups == 1 and layout.chunks == 1)
    spans = [axis.spans_by_pixel() for axis in axes]
    pieces = records(axes, spans, layout.source_pixel, layout.depth * layout.width, joins)

    panels, panel = layout.groups * layout.panels, layout.taps * layout.depth * layout.width
    weight_stays = panels * layout.chunks * panel <= _PANEL
    in_cell = layout.source_pixel * math.prod(min(axis.source_step, len(axis.taps)) for axis in axes)
    in_cell += layout.groups * layout.columns * math.prod(axis.target_step for axis in axes)
    cells = min(_MOST_CELLS, max(_BLOCK // in_cell, _FEWEST_CELLS if weight_stays else _E("BC",4) * _FEWEST_CELLS))
    if threads > 1:
        total = batch * math.prod(axis.cells() for axis in axes) * panels
        cells = min(cells, max(_FEWEST_CELLS, total // (threads * _TASKS_PER_THREAD)))
    plan = _plan(batch, axes, margins, layout, cells, pieces)

    meetings, sources, targets = _in_block(plan, axes)
    other = targets if is_depthwise else 0 if weight_stays else layout.chunks * panel
    sources = sources / panels if sources <= _PANEL else 0
    return plan._replace(paces=_paces(layout, is_depthwise, meetings * channels, sources, other))


@functools.lru_cache(1024)
def for_weight_gradient(batch: int, channels: int, columns: int, geometry: Any, threads: int) -> Plan:
    """The blocks and parts decide the order of the sums, so only panels and chunks may follow the threads."""
    groups, taps = geometry.groups, math.prod(geometry.size)
    is_depthwise = _is_depthwise(groups, channels, columns)
    # What an output that reads only padding would bring could not be seen in the result. See `weight_gradient`.
    is_any_blind = any(not span.taps for axis in _axes(batch, geometry, False, False)[1] for span in axis.spans_by_pixel())
    batch, axes, margins = _axes(batch, geometry, False, is_any_blind or (channels < FEW_CHANNELS and not is_depthwise))

    layouts = [_layout(groups, channels, columns, taps, GRADIENT // panel_width() >> shift) for shift in range(7)]
    if not is_depthwise and taps * channels * columns <= GRADIENT:  # Then each pixel is read once.
        width = columns + -columns % min(layouts[0].width, _LINE)
        layouts.insert(0, layouts[0]._replace(panels=1, width=width, chunks=1, depth=channels))
    cells = _GRADIENT_BLOCK // (layouts[0].columns if is_depthwise else layouts[0].depth + layouts[0].width)
    cells = min(_GRADIENT_CELLS, max(cells, _FEWEST_CELLS))
    grid, _ = grid_of(batch, axes, cells)
    in_part = _CELLS_IN_PART // (4 if taps * channels * layouts[0].columns * layouts[0].groups <= _SMALL_GRADIENT else 1)
    parts = max(1, min(-(-_GRADIENT_TASKS // layouts[-1].tasks), math.prod(grid.blocks), math.prod(grid.cells) // in_part))
    wanted = min(parts * layouts[-1].tasks, threads * _TASKS_PER_THREAD if threads > 1 else 1)
    layout = next(layout for layout in layouts if parts * layout.tasks >= wanted)

    spans = [axis.spans_by_pixel() if is_depthwise else axis.spans_by_tap() for axis in axes]
    plan = _plan(batch, axes, margins, layout, cells, records(axes, spans, layout.source_pixel, layout.width, False))
    meetings, sources, targets = _in_block(plan, axes)
    streams = (sources if layout.groups * layout.chunks <= 2 else 0), (targets if layout.groups * layout.panels <= 2 else 0)
    return plan._replace(parts=parts, paces=_paces(layout, is_depthwise, meetings * layout.depth, *streams))
