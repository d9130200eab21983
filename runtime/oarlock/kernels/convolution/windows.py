"""Which pixels meet which taps of a convolution's weight, as boxes that need no test of a bound.

Pixels are numbered in memory's order, over the batch and three axes. A convolution visits *cells*. In forward, a cell
is an output pixel. In the transposed direction it is one stride of input pixels, each of which, a *phase*, has taps of
its own. A *piece* is a box of cells, one phase, and taps that all find a source pixel there. So padding is neither
stored nor multiplied, and neither are the zeros between the pixels of a strided gradient.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import inlined

from ...core.graph import Shape
from .. import simd
from ..native import start_of

AXES = 3
_RAMP = np.arange(16, dtype=np.int64)


class Tap(NamedTuple):
    """Along one axis, the cells from `first` to before `end` find it at `cell * source_step + offset`."""

    phase: int
    offset: int
    first: int
    end: int
    position: int  # In the weight.


class Span(NamedTuple):
    """A piece along one axis. Its taps are numbered as in `Axis.taps`."""

    first: int
    end: int
    phase: int
    taps: range


class Axis(NamedTuple):
    sources: int
    targets: int
    source_step: int
    target_step: int
    taps: list[Tap]  # By phase, and then by offset.

    @classmethod
    def of(cls, window: Shape, is_transposed: bool) -> Axis:
        inputs, outputs, size, stride, dilation, before = window
        shifts = [position * dilation - before for position in range(size)]
        if is_transposed:
            axis, found = cls(outputs, inputs, 1, stride, []), [(shift % stride, -(shift // stride)) for shift in shifts]
        else:
            axis, found = cls(inputs, outputs, stride, 1, []), [(0, shift) for shift in shifts]
        return axis._with_taps([Tap(*each, 0, 0, position) for position, each in enumerate(found)])

    def _with_taps(self, taps: list[Tap]) -> Axis:
        placed = []
        for phase, offset, _, _, position in sorted(taps):
            first, end = -(offset // self.source_step), -((offset - self.sources) // self.source_step)
            cells = self.cells(phase)
            placed.append(Tap(phase, offset, min(max(first, 0), cells), min(max(end, 0), cells), position))
        return self._replace(taps=placed)

    def cells(self, phase: int = 0) -> int:
        return -((phase - self.targets) // self.target_step)

    def margins(self) -> tuple[int, int]:
        """The zeros before and after the source with which every tap would find a pixel for every cell."""
        last = max((self.cells(tap.phase) - 1) * self.source_step + tap.offset for tap in self.taps)
        return max(0, -min(tap.offset for tap in self.taps)), max(0, last + 1 - self.sources)

    def padded(self) -> Axis:
        before, after = self.margins()
        taps = [tap._replace(offset=tap.offset + before) for tap in self.taps]
        return self._replace(sources=before + self.sources + after)._with_taps(taps)

    def spans_by_pixel(self) -> list[Span]:
        """Each target is in one of them, even if it has no tap."""
        spans = []
        for phase in range(min(self.target_step, self.targets)):
            mine = [(number, tap) for number, tap in enumerate(self.taps) if tap.phase == phase]
            cuts = {0, self.cells(phase), *(cut for _, tap in mine for cut in (tap.first, tap.end))}
            for first, end in itertools.pairwise(sorted(cuts)):
                found = [number for number, tap in mine if tap.first <= first < tap.end]
                spans.append(Span(first, end, phase, range(found[0], found[-1] + 1) if found else range(0)))
        return spans

    def spans_by_tap(self) -> list[Span]:
        """Each tap that finds any pixel is in one of them."""
        alike = defaultdict(list)
        for number, tap in enumerate(self.taps):
            if tap.first < tap.end:
                alike[tap.first, tap.end, tap.phase].append(number)
        return [Span(*box, range(numbers[0], numbers[-1] + 1)) for box, numbers in alike.items()]


class Grid(NamedTuple):
    """The cells, and how they are cut into blocks. Each field has the batch and then the axes. Steps count pixels."""

    cells: Shape
    blocks: Shape
    source_steps: Shape
    target_steps: Shape


def _steps(lengths: list[int]) -> list[int]:
    return [math.prod(lengths[axis:]) for axis in range(AXES + 1)]


def grid_of(batch: int, axes: list[Axis], cells_in_block: int) -> tuple[Grid, int]:
    """Also the cells of the largest block. Blocks are whole along the last axes, so each is one stretch of memory."""
    cells, blocks, size = (batch, *(axis.cells() for axis in axes)), [], 1
    for count in reversed(cells):
        blocks.append(-(-count // max(1, cells_in_block // size)) if math.prod(blocks) == 1 else count)
        size *= -(-count // blocks[-1])
    sources = zip(_steps([axis.sources for axis in axes]), [1, *(axis.source_step for axis in axes)], strict=True)
    targets = zip(_steps([axis.targets for axis in axes]), [1, *(axis.target_step for axis in axes)], strict=True)
    return Grid(cells, tuple(blocks[::-1]), tuple(map(math.prod, sources)), tuple(map(math.prod, targets))), size


# A piece is a record of integers: the first and end of each axis, and then these. Its taps come in runs of one length,
# which follow each other both in the source and in the weight. Two lists come next: where each run starts in the source,
# in elements, and in the weight.
PHASE, RUNS, RUN_LENGTH, LISTS = range(2 * AXES, 2 * AXES + 4)


def records(axes: list[Axis], spans: list[list[Span]], pixel: int, tap: int, joins: bool) -> list[int]:
    """The pieces one after another, for steps of `pixel` and `tap` elements. Without `joins`, each tap is a run."""
    sources, targets = _steps([axis.sources for axis in axes])[1:], _steps([axis.targets for axis in axes])[1:]
    slots, words = _steps([len(axis.taps) for axis in axes])[1:], []
    for piece in itertools.product(*spans):
        taps, length = [span.taps for span in piece], 1
        if joins and (last := taps[-1]) and axes[-1].taps[last[-1]].offset - axes[-1].taps[last[0]].offset < len(last):
            taps[-1], length = last[:1], len(last)
        in_source, in_weight = [0], [0]
        for axis, numbers, source, slot in zip(axes, taps, sources, slots, strict=True):
            in_source = [start + axis.taps[i].offset * source * pixel for start in in_source for i in numbers]
            in_weight = [start + i * slot * tap for start in in_weight for i in numbers]
        words += [bound for span in piece for bound in span[:2]]
        words += [sum(span.phase * step for span, step in zip(piece, targets, strict=True)), len(in_source), length]
        words += in_source + in_weight
    return words


def tap_order(axes: list[Axis]) -> list[int]:
    """For each tap as the pieces number them, its position in the weight."""
    order = [0]
    for axis in axes:
        order = [start * len(axis.taps) + tap.position for start in order for tap in axis.taps]
    return order


@inlined
def _bounds(grid: Any, axis: int, number: int) -> tuple[int, int]:
    cells, blocks = grid.cells[axis], grid.blocks[axis]
    if blocks == 1:
        return 0, cells
    return number % blocks * cells // blocks, (number % blocks + 1) * cells // blocks


@inlined
def block_at(grid: Any, number: int) -> Any:
    """The first and end of its cells on each of the four axes."""
    row = number // grid.blocks[3]
    plane = row // grid.blocks[2]
    return _bounds(grid, 0, plane // grid.blocks[1]), _bounds(grid, 1, plane), _bounds(grid, 2, row), _bounds(grid, 3, number)


@inlined
def last_pixel(block: Any, steps: Any) -> int:
    n, z, y, x = block[0][1] - 1, block[1][1] - 1, block[2][1] - 1, block[3][1] - 1
    return n * steps[0] + z * steps[1] + y * steps[2] + x * steps[3]


@inlined
def list_rows(grid: Any, block: Any, piece: Any, pixels: Any, tables: Any) -> tuple[int, int]:
    """Where each row of the piece's cells in the block starts, in source and target. Gives their count and length.

    `pixels` has the elements in a pixel, and `tables` the pointers to write to, for those two.
    """
    left, count = max(block[3][0], piece[4]), 0
    length, s, t = min(block[3][1], piece[5]) - left, grid.source_steps, grid.target_steps
    top, bottom = max(block[2][0], piece[2]), min(block[2][1], piece[3])
    if length > 0:
        for n in range(block[0][0], block[0][1]):
            for z in range(max(block[1][0], piece[0]), min(block[1][1], piece[1])):
                for y in range(top, bottom):
                    tables[0][count] = (n * s[0] + z * s[1] + y * s[2] + left * s[3]) * pixels[0]
                    tables[1][count] = (n * t[0] + z * t[1] + y * t[2] + left * t[3] + piece[PHASE]) * pixels[1]
                    count += 1
    return count, length


@inlined
def spread_table(starts: Any, count: int, length: int, step: int, table: Any) -> None:
    """List `length` offsets `step` apart from each of the starts. It may write a vector past the end."""
    ramp = simd.load(start_of(_RAMP)) * step
    for i in range(count):
        for j in range(0, length, simd.lanes(table)):
            simd.store(table + (i * length + j), ramp + (starts[i] + j * step))
