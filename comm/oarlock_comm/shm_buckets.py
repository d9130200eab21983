"""Buckets that live in shared memory, so that averaging them needs no copy.

They are cut into chunks, and any rank with nothing better to do claims the next chunk that all have started.
It sums that chunk of every rank's bucket in rank order, and writes the mean to all. So the bits do not depend
on who does the work, and a rank that finishes backward early does it for the late one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .progress import Progress
from .segment import LINE, whole_lines
from .shm_counter import Counter
from .shm_loops import claim, reduce_slice
from .transport import BucketSpec

_CHUNK_BYTES = 1 << 19


class ShmBuckets:
    @staticmethod
    def size(specs: Sequence[BucketSpec], ranks: int) -> int:
        row = sum(whole_lines(dtype.itemsize * count) for dtype, count, _ in specs)
        return LINE + 2 * Counter.size(ranks) + ranks * row

    def __init__(
        self, memory: np.ndarray, specs: Sequence[BucketSpec], rank: int, ranks: int, progress: Progress, reduction: int
    ) -> None:
        claims, started, finished, data = np.split(memory, [LINE + k * Counter.size(ranks) for k in range(3)])
        # All three counts run on from pass to pass.
        self._claims = claims.view(np.int64)
        self._started, self._finished = Counter(started, rank), Counter(finished, rank)
        self._rank, self._progress, self._digest = rank, progress, 0
        self._reduction = reduction
        self._ready_buckets = self._ready_chunks = 0  # Those that every rank is known to have started.
        self._is_done = False  # Whether this rank has said that it writes nothing more in this pass.

        self.arrays: list[np.ndarray] = []
        self._chunk_counts: list[int] = []
        # For each chunk: all ranks' rows in its dtype, where it starts in them, and this rank's part.
        self._chunks: list[tuple[np.ndarray, int, np.ndarray]] = []
        offset = 0
        for dtype, count, _ in specs:
            rows, first = data.reshape(ranks, -1).view(dtype), offset // dtype.itemsize
            array = rows[rank, first : first + count]
            step = min(_CHUNK_BYTES, whole_lines(array.nbytes // ranks + 1)) // dtype.itemsize
            chunks = [(rows, first + low, array[low : low + step]) for low in range(0, count, step)]
            self.arrays.append(array)
            self._chunk_counts.append(len(chunks))
            self._chunks += chunks
            offset += whole_lines(array.nbytes)

    def begin(self, digest: int) -> None:
        self._digest = digest

    def start_next(self) -> None:
        self._started.advance(self._digest)

    def advance(self) -> None:
        if self._is_done:
            return
        while self._ready_buckets < self._started.count and self._started.is_agreed(self._ready_buckets + 1):
            self._ready_chunks += self._chunk_counts[self._ready_buckets % len(self.arrays)]
            self._ready_buckets += 1
        while (number := claim(self._claims, self._ready_chunks)) >= 0:
            rows, start, own = self._chunks[number % len(self._chunks)]
            if own.itemsize >= 4:
                reduce_slice(rows, start, own, self._rank, self._reduction, True)
            else:  # Numba has no 16-bit floats.
                block = rows[:, start : start + own.size]
                block[:] = block.astype(np.float32).sum(0) / len(rows)
        if self._ready_buckets == (self._finished.count + 1) * len(self.arrays):
            self._finished.advance(self._digest)  # At once, so that the late rank need not wait for this one to wake.
            self._is_done = True

    def finish(self) -> None:
        self.advance()
        if not self._is_done:
            self._started.wait_for_all(self._progress)
            self.advance()
        self._is_done = False
        self._finished.wait_for_all(self._progress)
