"""Non-blocking MPI calls, and waiting for them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

from .progress import Chore, Progress

LARGEST_COUNT = 2**30  # Some libraries count in 32 bits.
# MPI moves data only inside its calls, so a transfer under way is polled without sleeping.
TRANSFER_BUSY_SECONDS = 5.0

# Whatever has begun and not ended. Requests do not keep their arrays alive, and MPI goes on writing to those
# even if nobody waits any more.
_in_flight: set[Calls] = set()


def count_on_host(comm: MPI.Intracomm) -> int:
    """How many of its ranks are on this one's host. All must be known to have arrived."""
    host = comm.Split_type(MPI.COMM_TYPE_SHARED)
    count = host.size
    host.Free()
    return count


def is_one_piece(array: np.ndarray) -> bool:
    return array.size <= LARGEST_COUNT


def pieces(flat: Any) -> Iterator[Any]:
    return (flat[start : start + LARGEST_COUNT] for start in range(0, flat.size, LARGEST_COUNT))


class Calls:
    """Non-blocking calls under way, with the arrays that they use."""

    def __init__(self, requests: list[MPI.Request], *arrays: Any) -> None:
        self._requests, self.arrays = requests, arrays
        _in_flight.add(self)

    def are_done(self) -> bool:
        """Asking is also what makes MPI move their data."""
        done = MPI.Request.Testall(self._requests)
        if done:
            _in_flight.discard(self)
        return done

    def complete(
        self, progress: Progress, meanwhile: Chore = None, busy_seconds: float = TRANSFER_BUSY_SECONDS
    ) -> None:
        progress.wait(self.are_done, meanwhile, busy_seconds)


def start_reduction(comm: MPI.Intracomm, values: np.ndarray, operator: MPI.Op = MPI.SUM) -> Calls:
    return Calls([comm.Iallreduce(MPI.IN_PLACE, piece, operator) for piece in pieces(values)], values)


def start_comparison(comm: MPI.Intracomm, digest: int, has_news: bool = False) -> Calls:
    """Finds the largest and the smallest digest, and whether any rank has news, in one reduction."""
    return start_reduction(comm, np.array([digest, -digest, has_news], np.int64), MPI.MAX)


def is_agreed(comparison: Calls) -> bool:
    largest, negated_smallest, _ = comparison.arrays[0].tolist()
    return bool(largest == -negated_smallest)


def found_news(comparison: Calls) -> bool:
    return bool(comparison.arrays[0][2])
