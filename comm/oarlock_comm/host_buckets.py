"""Buckets of a group that spans hosts. They live in each host's shared memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from mpi4py import MPI

from .exchange import Steps
from .hosts import Hosts
from .mpi_buckets import TravellingBuckets
from .progress import Progress
from .segment import whole_lines
from .shm_counter import Counter
from .transport import AVG, BucketSpec


class HostBuckets(TravellingBuckets):
    @staticmethod
    def size(specs: Sequence[BucketSpec], neighbours: int) -> int:
        row = sum(whole_lines(dtype.itemsize * count) for dtype, count, _ in specs)
        return 2 * Counter.size(neighbours) + neighbours * row

    def __init__(
        self, parent: MPI.Intracomm, hosts: Hosts, memory: np.ndarray, specs: Sequence[BucketSpec], progress: Progress
    ) -> None:
        super().__init__(parent, progress, has_courier=True)
        ready, finished, data = np.split(memory, [k * Counter.size(hosts.neighbours) for k in (1, 2)])
        # Both counts run on from pass to pass. The digests are compared across all hosts instead.
        self._ready, self._finished = Counter(ready, hosts.seat), Counter(finished, hosts.seat)
        self._hosts = hosts
        self.arrays = []
        self._places: list[tuple[np.ndarray, int, int]] = []  # The neighbours' rows, and the bucket's columns.
        offset = 0
        for dtype, count, _ in specs:
            rows, first = data.reshape(hosts.neighbours, -1).view(dtype), offset // dtype.itemsize
            self._places.append((rows, first, count))
            self.arrays.append(rows[hosts.seat, first : first + count])
            offset += whole_lines(count * dtype.itemsize)

    def start_next(self) -> None:
        self._ready.advance(0)
        super().start_next()

    def _can_begin(self, number: int) -> bool:
        return self._ready.is_agreed(self._finished.count * len(self.arrays) + number + 1)

    def _average(self, number: int) -> Steps:
        return self._hosts.all_reduce(self._comm, *self._places[number], AVG, number)

    def finish(self) -> None:
        super().finish()
        self._finished.advance(0)
        self._finished.wait_for_all(self._progress)
