"""Which rank updates which part of each parameter, when an optimizer is sharded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..core.graph import Shape
from ..core.place import Array


class Share(NamedTuple):
    """A parameter seen as a row of units, which are its last `whole_axes` axes, and each owner's range of them."""

    shape: Shape
    whole_axes: int
    ranges: dict[int, slice]
    rank: int

    @property
    def unit(self) -> Shape:
        return self.shape[len(self.shape) - self.whole_axes :]

    def part(self, array: Array, rank: int) -> Array:
        """Of an array of the parameter's shape. A view, if that is contiguous or is cut only on its first axis."""
        return array.reshape(-1, *self.unit)[self.ranges.get(rank, slice(0))]


def deal(wanted: Sequence[tuple[Shape, int]], earlier: Sequence[Share], rank: int, ranks: int) -> list[Share]:
    """Shares for some (shape, whole axes), such that with the `earlier` ones all ranks have as much as units allow.

    A parameter is cut only where a rank becomes full, so there are hardly more pieces than parameters.
    """
    loads = [0] * ranks
    for share in earlier:
        for owner, span in share.ranges.items():
            loads[owner] += (span.stop - span.start) * math.prod(share.unit)
    shares = [Share(shape, whole_axes, {}, rank) for shape, whole_axes in wanted]
    full = -(-(sum(loads) + sum(math.prod(share.shape) for share in shares)) // ranks)
    for share in sorted(shares, key=lambda share: -math.prod(share.unit)):  # Small units then fill the gaps.
        unit, done = math.prod(share.unit), 0
        while left := math.prod(share.shape) // unit - done:
            owner = loads.index(min(loads))
            count = min(left, -(-(full - loads[owner]) // unit))
            share.ranges[owner] = slice(done, done + count)
            loads[owner] += count * unit
            done += count
    return shares
