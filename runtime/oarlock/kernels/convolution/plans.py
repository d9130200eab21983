"""Choose the blocks, slices and prefetching for a convolution of given shapes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..tiles import panel_width
from .blocks import Piece, Walk, block_count, block_shape, tap_order
from .copies import Margins, Packing
from .programs import Block, Call, Header, Slice, Writer, run_dense, run_depthwise
from .slices import ITEM, LINE, Layout
from .windows import Axis

FEW_CHANNELS = 8  # Fewer do not fill a tile.
SLICE = 80 << 10  # Elements of a weight, or of its gradient, that stay in the second-level cache.
_BLOCK = 32 << 10  # Elements of a block's source and target, which stay beside them while the next block arrives.
_MOST_PIECES = 64  # More are too thin to fill tiles, and a padded copy is faster.
_FEWEST_CELLS, _MOST_CELLS = 64, 1024  # In a block.
_AMPLE_CELLS = 256  # They pay for fetching a slice, for the short calls of a group, or for a tile's visit to its sums.
_TASKS_PER_THREAD = 4
_GRADIENT_TASKS = 64  # Parts decide the order of the sums, so they cannot follow the threads.
_CELLS_IN_PART = 1024  # Fewer do not pay for storing and adding a partial sum.


class Problem(NamedTuple):
    batch: int
    channels: int  # Of one group, as are the filters.
    filters: int
    geometry: Any
    threads: int


class Plan(NamedTuple):
    run: Callable[[int, int, int, int, int], None]  # The loop of `programs`, bound to `program`.
    program: np.ndarray
    header: Header
    margins: Margins | None  # Zeros to put around the source first.
    skips_padding: bool


def _axes(batch: int, geometry: Any, is_transposed: bool) -> list[Axis]:
    windows = [(batch, batch, 1, 1, 1, 0), *zip(*geometry[:6], strict=True)]
    if geometry.is_pointwise:
        windows = [(batch * math.prod(geometry.inputs),) * 2 + (1, 1, 1, 0)]
    return [Axis.of(window, is_transposed) for window in windows]


def _padded_if(is_needed: bool, axes: list[Axis]) -> tuple[list[Axis], Margins | None]:
    pieces = math.prod(len({(tap.first, tap.end) for tap in axis.taps}) for axis in axes)
    if (is_needed or pieces > _MOST_PIECES) and _skips_padding(axes):
        return [axis.padded() for axis in axes], tuple(axis.margins() for axis in axes[1:])
    return axes, None


def _skips_padding(axes: list[Axis]) -> bool:
    return any(any(axis.margins()) for axis in axes)


def _cells(axes: list[Axis]) -> int:
    return math.prod(axis.cells() for axis in axes)


def _meetings(axes: list[Axis]) -> int:
    """Of a pixel and a tap."""
    return math.prod(sum(tap.end - tap.first for tap in axis.taps) for axis in axes)


def _sources(axes: list[Axis], blocks: int) -> float:
    """The pixels that are worth prefetching for each block. None are if the stride skips some."""
    if any(len(axis.taps) < axis.source_step for axis in axes):
        return 0
    return math.prod(axis.sources for axis in axes) / blocks


def _reach(walk: Walk, blocks: int) -> int:
    """How far past its cells a block reads, which the next then finds in the cache. A whole image ends with them."""
    return max(walk.axes[1].taps[-1].offset, 0) * walk.source[1] if blocks > walk.axes[0].cells() else 0


def _paces(layout: Layout, products: float, a: float, other: float) -> tuple[int, int]:
    """To fetch so many elements of two streams during so many products of one source channel with one panel."""
    # A dense tile fetches one line for each term, from each stream in turn.
    fastest = math.inf if layout.is_depthwise else LINE * ITEM // (2 if a and other else 1)
    terms = max(1, products * layout.tiles_per_row)
    return int(min(fastest, math.ceil(a * ITEM / terms))), int(min(fastest, math.ceil(other * ITEM / terms)))


def _add_calls(writer: Writer, layout: Layout, kinds: list[list[Piece]], call_for: Callable[..., Call]) -> int:
    """The kinds for slices of full depth, and then those for the last of a panel, if it is shallower."""
    lists: list[list[Call]] = []
    for depth in dict.fromkeys([layout.depth, layout.channels % layout.depth or layout.depth]):
        for pieces in kinds:
            lists.append([])
            terms = 0.0
            for piece in pieces:
                call = call_for(writer, piece, depth)
                lists[-1].append(call._replace(terms_before=int(terms)))
                terms += call.rows * call.runs * call.depth * layout.tiles_per_row
    return writer.add_calls(lists)


def _add_blocks(writer: Writer, *fields: Any) -> int:
    return writer.add(np.stack(np.broadcast_arrays(*Block(*fields)), 1))


def _following(starts: np.ndarray) -> np.ndarray:
    return np.append(starts[1:], starts[-1])


def _plan(writer: Writer, header: Header, axes: list[Axis], layout: Layout, margins: Margins | None) -> Plan:
    products = _meetings(axes) * layout.channels * layout.target_pixel
    work = products // (4 if layout.is_depthwise else 16)
    loop, program = run_depthwise if layout.is_depthwise else run_dense, writer.finish(header)
    run = functools.partial(loop, header.parts * header.series, work, id(program))
    return Plan(run, program, header, margins, _skips_padding(axes))


def for_sweep(problem: Problem, is_transposed: bool) -> tuple[Plan, Packing]:
    batch, channels, columns, geometry, threads = problem
    if is_transposed:
        channels, columns = columns, channels
    axes, margins = _padded_if(False, _axes(batch, geometry, is_transposed))
    layout = Layout.whole(geometry.groups, channels, columns, math.prod(geometry.size)).in_slices(SLICE)
    weight_stays = layout.slices * layout.slice_size <= SLICE
    in_cell = layout.source_pixel * math.prod(min(axis.source_step, len(axis.taps)) for axis in axes)
    in_cell += layout.target_pixel * math.prod(axis.target_step for axis in axes)
    fewest = _FEWEST_CELLS if weight_stays and layout.groups == 1 else _AMPLE_CELLS
    cells = min(max(_BLOCK // in_cell, fewest), _MOST_CELLS)
    if threads > 1:
        cells = min(cells, max(_cells(axes) * layout.panels // (threads * _TASKS_PER_THREAD), _FEWEST_CELLS))

    walk, writer = Walk(axes, layout, layout.depth * layout.width), Writer()
    blocks = walk.blocks(block_shape(axes, cells), [axis.spans_by_pixel() for axis in axes])
    count, size = len(blocks.kinds), layout.slice_size
    # Each slice prefetches its share of the next block's source, and of its target or else the next slice.
    sources = _sources(axes, count) * layout.source_pixel
    share = int(sources / layout.slices) if sources <= SLICE else 0
    targets = math.prod(axis.targets for axis in axes) * layout.target_pixel // (count * layout.slices)
    fetches_target = layout.is_depthwise or (weight_stays and targets > share)
    other = targets if fetches_target else 0 if weight_stays else size

    slices = []
    for i, cut in enumerate(layout.cuts()):
        kind = len(blocks.pieces) if cut.channels < layout.depth else 0
        operands = cut.source, i * size, cut.target
        following = i * targets if fetches_target else (i + 1) % layout.slices * size
        slices.append(Slice(kind, *operands, i * share, following, cut.columns, cut.top > 0))
    ahead = _following(blocks.sources) + _reach(walk, count), _following(blocks.targets) * fetches_target
    pixels = np.diff(blocks.targets // layout.target_pixel, append=math.prod(axis.targets for axis in axes))
    header = Header(
        _add_blocks(writer, blocks.kinds, blocks.sources, 0, blocks.targets, *ahead, pixels),
        count,
        count,
        writer.add(slices),
        layout.panels,
        layout.chunks,
        _add_calls(writer, layout, blocks.pieces, walk.sweep_call),
        *_paces(layout, _meetings(axes) / count * layout.depth, share, other),
        fetches_target,
        layout.target_pixel,
    )
    packing = Packing.of(layout, tap_order(axes), is_transposed and not layout.is_depthwise)
    return _plan(writer, header, axes, layout, margins), packing


def _gradient_tasks(axes: list[Axis], whole: Layout, threads: int) -> tuple[list[int], int, Layout]:
    """The shape of a block and the number of parts, which decide the order of the sums, and then the slices."""
    layouts = [whole.in_slices(SLICE >> shift) for shift in range(7)]
    if whole.slice_size <= SLICE:  # Then each pixel is read once.
        layouts.insert(0, whole)
    # Narrow tiles use each line that they load for fewer products, so their lines must stay in the first-level cache.
    longest = _AMPLE_CELLS if whole.is_depthwise or panel_width() > 2 * LINE else _AMPLE_CELLS // 2
    shape = block_shape(axes, min(max(_BLOCK // (layouts[0].depth + layouts[0].width), _FEWEST_CELLS), longest))
    paying = _cells(axes) // (_AMPLE_CELLS if whole.is_depthwise else _CELLS_IN_PART)
    wanted = _GRADIENT_TASKS // (1 if whole.is_depthwise else layouts[-1].slices)
    parts = max(min(wanted, block_count(axes, shape), paying), 1)
    for layout in layouts:
        if parts * layout.slices % threads == 0 or parts * layout.slices >= threads * _TASKS_PER_THREAD:
            break
    return shape, parts, layout


def for_weight_gradient(problem: Problem) -> Plan:
    batch, channels, columns, geometry, threads = problem
    axes = _axes(batch, geometry, False)
    whole = Layout.whole(geometry.groups, channels, columns, math.prod(geometry.size))
    # A NaN at an output that reads only padding must show in the result too.
    is_any_blind = any(not span.taps for axis in axes for span in axis.spans_by_pixel())
    axes, margins = _padded_if(is_any_blind or (channels < FEW_CHANNELS and not whole.is_depthwise), axes)
    shape, parts, layout = _gradient_tasks(axes, whole, threads)

    walk, writer = Walk(axes, layout, layout.width), Writer()
    blocks = walk.blocks(
        shape, [axis.spans_by_pixel() if layout.is_depthwise else axis.spans_by_tap() for axis in axes]
    )
    count, row = len(blocks.kinds), layout.channels * layout.taps
    # Whole pixels are prefetched, so only where a slice reads much of each.
    sources = _sources(axes, count) * layout.source_pixel if layout.groups * layout.chunks <= 2 else 0
    targets = _cells(axes) / count * layout.target_pixel if layout.panels <= 2 else 0

    slices = []
    for cut in layout.cuts():
        kind = len(blocks.pieces) if cut.channels < layout.depth else 0
        result = cut.channels * layout.taps, cut.target * row + cut.top * layout.taps
        slices.append(Slice(kind, cut.source, cut.target, 0, 0, 0, cut.columns, True, *result))
    ahead = _following(blocks.sources) + _reach(walk, count), _following(blocks.targets)
    header = Header(
        _add_blocks(writer, blocks.kinds, blocks.sources, blocks.targets, 0, *ahead),
        count,
        parts,
        writer.add(slices),
        layout.slices,
        1,
        _add_calls(writer, layout, blocks.pieces, walk.gradient_call),
        *_paces(layout, _meetings(axes) / count * layout.depth, sources, targets),
        other_is_c=False,
        c_size=layout.slice_size + -layout.slice_size % LINE,
        c_row=layout.width,
        taps=layout.taps,
        result_size=layout.target_pixel * row,
        result_row=row,
    )
    return _plan(writer, header, axes, layout, margins)
