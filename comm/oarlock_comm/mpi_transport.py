"""Collectives through plain MPI, for any set of hosts.

Every call that may wait for a rank is non-blocking and polled, and data moves only after the digests have
been compared: MPI itself answers mismatched calls with a hang or with wrong numbers.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from mpi4py import MPI

from .transport import AVG, BucketSpec, Disagreement, Late, Transport, wait

_OPERATORS = (MPI.SUM, MPI.MAX, MPI.MIN, MPI.PROD, MPI.SUM)
_LARGEST_COUNT = 2**30  # Some libraries count in 32 bits.
# MPI moves data only inside its calls, so a transfer under way is polled without sleeping.
_TRANSFER_BUSY_SECONDS = 5.0

# Communicators of dropped buckets. They are freed between collectives, because a finaliser runs anywhere.
_retired: list[MPI.Intracomm] = []
# Requests that nobody waits for any more, with the arrays that MPI may still write to.
_abandoned: list[object] = []


def _pieces(flat: np.ndarray) -> Iterator[np.ndarray]:
    return (flat[start : start + _LARGEST_COUNT] for start in range(0, flat.size, _LARGEST_COUNT))


def _start_sum(comm: MPI.Intracomm, values: np.ndarray, operator: MPI.Op = MPI.SUM) -> list[MPI.Request]:
    return [comm.Iallreduce(MPI.IN_PLACE, piece, operator) for piece in _pieces(values)]


def _complete(requests: list[MPI.Request], timeout: float, *busy_seconds: float) -> None:
    try:
        if not wait(lambda: MPI.Request.Testall(requests), timeout, *busy_seconds):
            raise Late
    except BaseException:
        _abandoned.append(requests)
        raise


class _Comparison:
    """Finds the largest and the smallest digest in one reduction."""

    def __init__(self, comm: MPI.Intracomm, digest: int) -> None:
        self._extremes = np.array([digest, -digest], np.int64)
        self.requests = _start_sum(comm, self._extremes, MPI.MAX)

    def agreed(self) -> bool:
        return bool(self._extremes[0] == -self._extremes[1])


class MpiTransport:
    name = "mpi"

    def __init__(
        self, comm: MPI.Intracomm, timeout: float, upgrade: Callable[[MpiTransport], Transport]
    ) -> None:
        """`upgrade` picks the best transport for the ranks of a split."""
        self.comm, self.timeout, self._upgrade = comm, timeout, upgrade

    def barrier(self, digest: int) -> None:
        comparison = _Comparison(self.comm, digest)
        _complete(comparison.requests, self.timeout)
        if not comparison.agreed():
            raise Disagreement

    def _transfer(self, requests: list[MPI.Request]) -> None:
        _complete(requests, self.timeout, _TRANSFER_BUSY_SECONDS)

    def all_reduce(self, digest: int, values: np.ndarray, reduction: int) -> None:
        self.barrier(digest)
        self._transfer(_start_sum(self.comm, values, _OPERATORS[reduction]))
        if reduction == AVG:
            values /= self.comm.size

    def broadcast(self, digest: int, data: np.ndarray, root: int) -> None:
        self.barrier(digest)
        self._transfer([self.comm.Ibcast(piece, root) for piece in _pieces(data)])

    def all_gather(self, digest: int, data: np.ndarray, rows: np.ndarray) -> None:
        self.barrier(digest)
        if data.size <= _LARGEST_COUNT:
            self._transfer([self.comm.Iallgather(data, rows)])
            return
        rows[self.comm.rank] = data
        self._transfer(
            [self.comm.Ibcast(piece, root) for root, row in enumerate(rows) for piece in _pieces(row)]
        )

    def buckets(self, digest: int, specs: Sequence[BucketSpec]) -> MpiBuckets:
        self.barrier(digest)
        while _retired:
            _retired.pop().Free()
        return MpiBuckets(self.comm.Dup(), specs, self.timeout)

    def split(self, digest: int, position: int | None, timeout: float) -> Transport | None:
        self.barrier(digest)
        comm = self.comm.Split(MPI.UNDEFINED if position is None else 0, position or 0)
        return (
            None
            if position is None
            else self._upgrade(MpiTransport(MPI.Intracomm(comm), timeout, self._upgrade))
        )


class MpiBuckets:
    def __init__(self, comm: MPI.Intracomm, specs: Sequence[BucketSpec], timeout: float) -> None:
        self.arrays = [np.zeros(count, dtype) for dtype, count in specs]
        self._comm, self._timeout = comm, timeout
        self._requests: list[MPI.Request] = []
        self._sums: list[np.ndarray] = []
        self._started = 0
        weakref.finalize(self, _retire, comm, self._requests).atexit = False

    def begin(self, digest: int) -> None:
        self._comparison = _Comparison(self._comm, digest)
        self._requests += self._comparison.requests
        self._started = 0

    def start_next(self) -> None:
        self._started += 1
        # Testing also lets MPI move the earlier buckets along.
        if MPI.Request.Testall(self._requests) or self._sums:
            self._send_started()

    def _send_started(self) -> None:
        if self._comparison.agreed():
            for array in self.arrays[len(self._sums) : self._started]:
                self._sums.append(array.astype(np.float32) if array.itemsize < 4 else array)
                self._requests += _start_sum(self._comm, self._sums[-1])

    def finish(self) -> None:
        _complete(self._comparison.requests, self._timeout)
        self._send_started()
        _complete(self._requests, self._timeout, _TRANSFER_BUSY_SECONDS)
        for array, total in zip(self.arrays, self._sums, strict=True):
            np.divide(total, self._comm.size, out=array)
        self._requests.clear()
        self._sums.clear()


def _retire(comm: MPI.Intracomm, requests: list[MPI.Request]) -> None:
    if requests:
        _abandoned.append(requests)
    else:
        _retired.append(comm)
