"""The loops of a convolution over blocks of pixels, for dense and for depthwise products.

In both directions, pixels are the rows of a product, and taps and channels its terms. For the weight's gradient it is
the other way round.
"""

from __future__ import annotations

from typing import Any

from oarlock_comm.jit import Lazy

from .. import simd
from ..native import address, start_of
from ..packing import pack
from ..threads import parallel
from ..tiles import ADD, multiply_runs
from .channelwise import multiply_channels
from .windows import LISTS, RUN_LENGTH, RUNS, block_at, last_pixel, list_rows, spread_table

TABLES = 4  # For each thread.


def _sweep_with(multiply: Any, is_depthwise: bool) -> Lazy:
    def _convolve(
        start: int, stop: int, thread: int, grid: Any, layout: Any, paces: Any, pieces: Any, source: Any, weight: Any, bias: Any, target: Any, tables: Any
    ) -> None:
        size = tables.shape[2]
        starts = start_of(tables) + thread * TABLES * size
        a_rows, c_rows = starts + 2 * size, starts + 3 * size
        pixels, panels = (layout.source_pixel, layout.groups * layout.columns), layout.groups * layout.panels
        for task in range(start, stop):
            block, panel = block_at(grid, task // panels), task % panels
            group, left = panel // layout.panels, panel % layout.panels * layout.width
            columns, column = min(layout.width, layout.columns - left), group * layout.columns + left
            addend = address(start_of(bias) + column) if len(bias) else 0
            ahead = address(start_of(source) + last_pixel(block, grid.source_steps) * pixels[0]) + panel * paces.share
            for chunk in range(layout.chunks):
                a = start_of(source) + (group * layout.channels + chunk * layout.depth)
                b = start_of(weight) + (panel * layout.chunks + chunk) * layout.taps * layout.depth * layout.width
                depth, read = min(layout.depth, layout.channels - chunk * layout.depth), 0
                other = address(b + layout.taps * layout.depth * layout.width)
                if is_depthwise:
                    other = address(start_of(target) + last_pixel(block, grid.target_steps) * pixels[1])
                while read < len(pieces):
                    piece = start_of(pieces) + read
                    runs = piece[RUNS]
                    read += LISTS + 2 * runs
                    count, length = list_rows(grid, block, piece, pixels, (starts, starts + size))
                    spread_table(starts, count, length, grid.source_steps[3] * pixels[0], a_rows)
                    spread_table(starts + size, count, length, grid.target_steps[3] * pixels[1], c_rows)
                    multiply(
                        (count * length, columns, runs, depth * piece[RUN_LENGTH]),
                        (a, 0, a_rows, piece + LISTS, pixels[0] if is_depthwise else 1),
                        (b, piece + (LISTS + runs), layout.width),
                        (start_of(target) + column, 0, c_rows),
                        addend,
                        (ahead, paces.source, other, paces.other),
                    )
                    terms = int(count * length * runs * depth * piece[RUN_LENGTH] * paces.tiles)
                    ahead, other = ahead + terms * paces.source, other + terms * paces.other
                addend = ADD

    return parallel(_convolve, any_layout=True)


def _gradient_with(multiply: Any) -> Lazy:
    def _correlate(
        start: int, stop: int, thread: int, grid: Any, layout: Any, paces: Any, pieces: Any, x: Any, dy: Any, parts: Any, scratch: Any, tables: Any
    ) -> None:
        size, sums = tables.shape[2], start_of(scratch) + thread * scratch.shape[1]
        starts = start_of(tables) + thread * TABLES * size
        a_rows, c_rows = starts + 2 * size, starts + 3 * size
        pixels, panels = (layout.source_pixel, layout.groups * layout.columns), layout.groups * layout.panels
        blocks, row = grid.blocks[0] * grid.blocks[1] * grid.blocks[2] * grid.blocks[3], layout.channels * layout.taps
        for task in range(start, stop):
            part, panel = task // layout.chunks // panels, task // layout.chunks % panels
            group, left, top = panel // layout.panels, panel % layout.panels * layout.width, task % layout.chunks * layout.depth
            columns, column = min(layout.width, layout.columns - left), group * layout.columns + left
            depth = min(layout.depth, layout.channels - top)
            for i in range(0, depth * layout.taps * layout.width, simd.lanes(sums)):
                simd.store(sums + i, simd.spread(0, sums))
            for number in range(part * blocks // len(parts), (part + 1) * blocks // len(parts)):
                block, read = block_at(grid, number), 0
                ahead = address(start_of(x) + last_pixel(block, grid.source_steps) * pixels[0])
                other = address(start_of(dy) + last_pixel(block, grid.target_steps) * pixels[1])
                while read < len(pieces):
                    piece = start_of(pieces) + read
                    taps = piece[RUNS]
                    read += LISTS + 2 * taps
                    count, length = list_rows(grid, block, piece, pixels, (starts, starts + size))
                    if count:
                        spread_table(piece + LISTS, taps, depth, 1, a_rows)
                        spread_table(piece + (LISTS + taps), taps, depth, layout.taps * layout.width, c_rows)
                        multiply(
                            (taps * depth, columns, count, length),
                            (start_of(x) + (group * layout.channels + top), 0, a_rows, starts, grid.source_steps[3] * pixels[0]),
                            (start_of(dy) + column, starts + size, pixels[1]),
                            (sums, 0, c_rows),
                            ADD,
                            (ahead, paces.source, other, paces.other),
                        )
                        terms = int(count * length * taps * depth * paces.tiles)
                        ahead, other = ahead + terms * paces.source, other + terms * paces.other
            target = start_of(parts) + (part * parts.shape[1] + column * row + top * layout.taps)
            pack((columns, depth * layout.taps), (sums, 1, layout.width), (target, row))

    return parallel(_correlate, any_layout=True)


# By whether the convolution is depthwise.
convolve = _sweep_with(multiply_runs, False), _sweep_with(multiply_channels, True)
correlate = _gradient_with(multiply_runs), _gradient_with(multiply_channels)
