"""A mean of more terms than there are ranks, whose bits do not depend on the number of ranks.

It is ((t0 + t1) + t2 ...) / terms. In round k each rank holds the term k * ranks + rank, and the first rank adds the
sum so far to its own. A reduction in rank order then carries on the same sum, wherever the rounds are cut.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .transport import AVG, SUM, Buckets, BucketSpec

_ALIGNMENT = 64  # Bytes.


def reduction_for(terms: int, ranks: int) -> int:
    """What the ranks do in each round. If there is only one, it divides as well."""
    return AVG if terms == ranks else SUM


class FoldedBuckets:
    """`Buckets` that take one pass for each round. Set `round` before it. The last one leaves the mean."""

    def __init__(self, ordered: Buckets, terms: int, rank: int, ranks: int) -> None:
        self._ordered, self._terms, self._rank, self._ranks = ordered, terms, rank, ranks
        self.arrays = ordered.arrays
        self.round = self._started = 0
        self._sums: list[Any] = [array.copy() for array in self.arrays] if rank == 0 and terms > ranks else []

    def begin(self, digest: int) -> None:
        self._started = 0
        self._ordered.begin(digest)

    def start_next(self) -> None:
        array = self.arrays[self._started]
        if self.round * self._ranks + self._rank >= self._terms:
            array.fill(-0.0)  # Adding +0.0 would change a sum of -0.0.
        elif self.round and self._sums:
            with np.errstate(all="ignore"):
                array += self._sums[self._started]
        self._started += 1
        self._ordered.start_next()

    def advance(self) -> None:
        self._ordered.advance()

    def finish(self) -> None:
        self._ordered.finish()
        if (self.round + 1) * self._ranks < self._terms:
            for total, array in zip(self._sums, self.arrays, strict=False):
                total[...] = array
        elif self.round:
            with np.errstate(all="ignore"):
                for array in self.arrays:
                    array /= self._terms


class OwnBuckets:
    """Those of a rank that is alone. They start on cache lines as all others do, lest a kernel take another path."""

    def __init__(self, specs: Sequence[BucketSpec]) -> None:
        self.arrays = [_aligned(dtype, count) if xp is np else xp.zeros(count, dtype) for dtype, count, xp in specs]

    def begin(self, *_: object) -> None:
        pass

    start_next = advance = finish = begin


def _aligned(dtype: np.dtype, count: int) -> np.ndarray:
    block = np.zeros(count * dtype.itemsize + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + count * dtype.itemsize].view(dtype)
