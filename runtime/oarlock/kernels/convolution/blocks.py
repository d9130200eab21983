"""Cut a convolution's pixels into blocks, and write the calls for each kind of block.

In both directions, pixels are the rows of a product, and taps and channels its terms. For the weight's gradient it is
the other way round.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .programs import Call, Writer
from .slices import Layout
from .windows import Axis, Span, within

Piece = tuple[Span, ...]  # A box of cells and a box of taps.


def _steps(lengths: list[int], last: int) -> list[int]:
    return [math.prod(lengths[axis + 1 :]) * last for axis in range(len(lengths))]


def _sums(terms: Iterable[Sequence[int]]) -> np.ndarray:
    """Every sum of one number from each, the last changing fastest."""
    common, sums = 0, np.zeros(1, np.int64)
    for numbers in terms:
        if len(numbers) == 1:
            common += numbers[0]
        else:
            sums = np.add.outer(sums, np.array(numbers, np.int64)).ravel()
    return sums + common


def block_shape(axes: list[Axis], cells: int) -> list[int]:
    """Of at most so many cells. Blocks are whole along the last axes, so that each is one stretch of memory."""
    shape: list[int] = []
    for axis in reversed(axes):
        count = -(-axis.cells() // max(cells, 1))
        shape.insert(0, -(-axis.cells() // count))
        cells //= axis.cells()
    return shape


def block_count(axes: list[Axis], shape: list[int]) -> int:
    return math.prod(-(-axis.cells() // length) for axis, length in zip(axes, shape, strict=True))


class Blocks(NamedTuple):
    kinds: np.ndarray  # For each block.
    sources: np.ndarray  # Where each starts, in elements.
    targets: np.ndarray
    pieces: list[list[Piece]]  # For each kind.


class Walk:
    """The steps through source, target and weight, in elements."""

    def __init__(self, axes: list[Axis], layout: Layout, tap: int) -> None:
        self.axes, self.layout = axes, layout
        self.source = _steps([axis.sources for axis in axes], layout.source_pixel)
        self.target = _steps([axis.targets for axis in axes], layout.target_pixel)
        self.weight = _steps([len(axis.taps) for axis in axes], tap)
        self.source_cell = [axis.source_step * step for axis, step in zip(axes, self.source, strict=True)]
        self.target_cell = [axis.target_step * step for axis, step in zip(axes, self.target, strict=True)]

    def blocks(self, shape: list[int], spans: list[list[Span]]) -> Blocks:
        firsts = [range(0, axis.cells(), length) for axis, length in zip(self.axes, shape, strict=True)]
        kinds: list[dict[tuple[Span, ...], int]] = [{} for _ in shape]
        numbers = [
            [known.setdefault(within(each, first, starts.step), len(known)) for first in starts]
            for known, each, starts in zip(kinds, spans, firsts, strict=True)
        ]
        pieces = [list(itertools.product(*kind)) for kind in itertools.product(*kinds)]

        def offsets(positions: Sequence[Sequence[int]], steps: list[int]) -> np.ndarray:
            return _sums([i * step for i in each] for each, step in zip(positions, steps, strict=True))

        sources, targets = (offsets(firsts, steps) for steps in (self.source_cell, self.target_cell))
        return Blocks(offsets(numbers, _steps([*map(len, kinds)], 1)), sources, targets, pieces)

    def _cells(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """Their offsets in the source and in the target."""
        phase = sum(span.phase * step for span, step in zip(piece, self.target, strict=True))
        source, target = (
            _sums(range(span.first * step, span.end * step, step) for span, step in zip(piece, steps, strict=True))
            for steps in (self.source_cell, self.target_cell)
        )
        return source, target + phase

    def _taps(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """Their offsets in the source and in the weight."""
        steps = zip(self.axes, piece, self.source, strict=True)
        source = _sums([axis.taps[i].offset * step for i in span.taps] for axis, span, step in steps)
        return source, _sums([i * step for i in span.taps] for span, step in zip(piece, self.weight, strict=True))

    def sweep_call(self, writer: Writer, piece: Piece, depth: int) -> Call:
        layout, (*outer, last), taps, joined = self.layout, piece, self.axes[-1].taps, 1
        # Neighbouring taps make one run where they read neighbouring pixels, and all of each.
        are_adjacent = last.taps and taps[last.taps[-1]].offset - taps[last.taps[0]].offset < len(last.taps)
        if are_adjacent and layout.groups * layout.chunks == 1:
            piece, joined = (*outer, last._replace(taps=last.taps[:1])), len(last.taps)
        (a_rows, c_rows), (a_runs, b_runs) = self._cells(piece), self._taps(piece)
        tables = writer.add(a_rows), writer.add(a_runs), writer.add(b_runs), writer.add(c_rows)
        a_term = layout.source_pixel if layout.is_depthwise else 1
        return Call(len(a_rows), len(a_runs), depth * joined, *tables, a_term, layout.width, 0)

    def gradient_call(self, writer: Writer, piece: Piece, depth: int) -> Call:
        """Its rows are in the order of the source, and land in the order of the weight."""
        along = max((axis for axis, span in enumerate(piece) if span.end - span.first > 1), default=0)
        run, channels = piece[along], np.arange(depth)
        a_runs, b_runs = self._cells((*piece[:along], run._replace(end=run.first + 1), *piece[along + 1 :]))
        source, weight = self._taps(piece)
        a_rows = np.add.outer(source, channels)
        c_rows = np.add.outer(weight, channels * (self.layout.taps * self.layout.width))
        tables = writer.add(a_rows), writer.add(a_runs), writer.add(b_runs), writer.add(c_rows)
        terms = self.source_cell[along], self.target_cell[along]
        return Call(a_rows.size, len(a_runs), run.end - run.first, *tables, *terms, 0)


def tap_order(axes: list[Axis]) -> np.ndarray:
    """For each tap as the calls number them, its position in the weight."""
    steps = _steps([len(axis.taps) for axis in axes], 1)
    return _sums([tap.position * step for tap in axis.taps] for axis, step in zip(axes, steps, strict=True))
