"""Which pixels meet which taps of a convolution's weight, axis by axis, as ranges that need no test of a bound.

A convolution visits *cells*. In forward, a cell is an output pixel. In the transposed direction it is one stride of
input pixels, each of which, a *phase*, has taps of its own. A *span* is a range of cells, one phase, and taps that all
find a source pixel there. So padding is neither stored nor multiplied, and neither are the zeros between the pixels of
a strided gradient. The batch is an axis like the others, with one tap.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import NamedTuple

from ...core.graph import Shape


class Tap(NamedTuple):
    """The cells from `first` to before `end` find its source at `cell * source_step + offset`."""

    phase: int
    offset: int
    position: int  # In the weight.
    first: int = 0
    end: int = 0


class Span(NamedTuple):
    first: int
    end: int
    phase: int
    taps: range  # Of `Axis.taps`.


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
            taps = [Tap(shift % stride, -(shift // stride), position) for position, shift in enumerate(shifts)]
            return cls(outputs, inputs, 1, stride, sorted(taps))._placed(0)
        taps = [Tap(0, shift, position) for position, shift in enumerate(shifts)]
        return cls(inputs, outputs, stride, 1, taps)._placed(0)

    def _placed(self, shift: int) -> Axis:
        """With its taps shifted, and the cells of each worked out."""
        taps = []
        for tap in self.taps:
            offset = tap.offset + shift
            bounds = -(offset // self.source_step), -((offset - self.sources) // self.source_step)
            first, end = (min(max(bound, 0), self.cells(tap.phase)) for bound in bounds)
            taps.append(Tap(tap.phase, offset, tap.position, first, end))
        return self._replace(taps=taps)

    def cells(self, phase: int = 0) -> int:
        return -((phase - self.targets) // self.target_step)

    def margins(self) -> tuple[int, int]:
        """The zeros before and after the source with which every tap would find a pixel for every cell."""
        last = max((self.cells(tap.phase) - 1) * self.source_step + tap.offset for tap in self.taps)
        return max(0, -min(tap.offset for tap in self.taps)), max(0, last + 1 - self.sources)

    def padded(self) -> Axis:
        before, after = self.margins()
        return self._replace(sources=before + self.sources + after)._placed(before)

    def spans_by_pixel(self) -> list[Span]:
        """Each target is in one of them, even if it has no tap."""
        spans = []
        for phase in range(min(self.target_step, self.targets)):
            mine = [(number, tap) for number, tap in enumerate(self.taps) if tap.phase == phase]
            cuts = sorted({0, self.cells(phase), *(cut for _, tap in mine for cut in (tap.first, tap.end))})
            for first, end in itertools.pairwise(cuts):
                found = [number for number, tap in mine if tap.first <= first < tap.end]
                spans.append(Span(first, end, phase, range(found[0], found[-1] + 1) if found else range(0)))
        return spans

    def spans_by_tap(self) -> list[Span]:
        """Each tap that finds any pixel is in one of them."""
        alike = defaultdict(list)
        for number, tap in enumerate(self.taps):
            if tap.first < tap.end:
                alike[tap.first, tap.end, tap.phase].append(number)
        return [Span(*cells, range(numbers[0], numbers[-1] + 1)) for cells, numbers in alike.items()]


def within(spans: list[Span], first: int, length: int) -> tuple[Span, ...]:
    """What lies of the spans in `length` cells from `first` on, counted from there."""
    return tuple(
        Span(max(span.first - first, 0), min(span.end - first, length), span.phase, span.taps)
        for span in spans
        if span.first < first + length and first < span.end
    )
