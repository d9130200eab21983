"""Collectives through plain MPI, for any set of hosts.

Every call that may wait for a rank is non-blocking and polled, and data moves only after the digests have
been compared: MPI itself answers mismatched calls with a hang or with wrong numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from mpi4py import MPI

from .transport import AVG, BUSY_SECONDS, MAX, MIN, Alone, BucketSpec, Chore, Disagreement, Late, Transport, wait

_OPERATORS = (MPI.SUM, MPI.MAX, MPI.MIN, MPI.PROD, MPI.SUM)
_LARGEST_COUNT = 2**30  # Some libraries count in 32 bits.
# MPI moves data only inside its calls, so a transfer under way is polled without sleeping.
_TRANSFER_BUSY_SECONDS = 5.0

# Communicators of dropped buckets. They are freed between collectives, because a finaliser runs anywhere.
_retired: list[MPI.Intracomm] = []
# Whatever has begun and not ended. Requests do not keep their arrays alive, and MPI goes on writing to those
# even if nobody waits any more.
_in_flight: set[_Calls] = set()


def _pieces(flat: np.ndarray) -> Iterator[np.ndarray]:
    return (flat[start : start + _LARGEST_COUNT] for start in range(0, flat.size, _LARGEST_COUNT))


class _Calls:
    """Non-blocking calls under way, with the arrays that they use."""

    def __init__(self, requests: list[MPI.Request], *arrays: np.ndarray) -> None:
        self._requests, self.arrays = requests, arrays
        _in_flight.add(self)

    def are_done(self) -> bool:
        """Asking is also what makes MPI move their data."""
        done = MPI.Request.Testall(self._requests)
        if done:
            _in_flight.discard(self)
        return done

    def complete(self, timeout: float, meanwhile: Chore = None, busy_seconds: float = _TRANSFER_BUSY_SECONDS) -> None:
        if not wait(self.are_done, timeout, meanwhile, busy_seconds):
            raise Late


def _start_reduction(comm: MPI.Intracomm, values: np.ndarray, operator: MPI.Op = MPI.SUM) -> _Calls:
    return _Calls([comm.Iallreduce(MPI.IN_PLACE, piece, operator) for piece in _pieces(values)], values)


def _start_comparison(comm: MPI.Intracomm, digest: int) -> _Calls:
    """Finds the largest and the smallest digest in one reduction."""
    return _start_reduction(comm, np.array([digest, -digest], np.int64), MPI.MAX)


def _is_agreed(comparison: _Calls) -> bool:
    largest, negated_smallest = comparison.arrays[0].tolist()
    return bool(largest == -negated_smallest)


class MpiTransport:
    name = "mpi"

    def __init__(self, comm: MPI.Intracomm, timeout: float, upgrade: Callable[[MpiTransport], Transport]) -> None:
        """`upgrade` picks the best transport for the ranks of a split."""
        self.comm, self.timeout, self._upgrade = comm, timeout, upgrade

    def barrier(self, digest: int, meanwhile: Chore = None) -> None:
        comparison = _start_comparison(self.comm, digest)
        comparison.complete(self.timeout, meanwhile, BUSY_SECONDS)
        if not _is_agreed(comparison):
            raise Disagreement

    def all_reduce(self, digest: int, values: np.ndarray, reduction: int) -> None:
        self.barrier(digest)
        # MPI's comparisons keep or drop a NaN according to the order, which differs from rank to rank.
        nans = np.isnan(values) if reduction in (MAX, MIN) and values.dtype.kind == "f" else None
        _start_reduction(self.comm, values, _OPERATORS[reduction]).complete(self.timeout)
        if nans is not None:
            _start_reduction(self.comm, nans, MPI.LOR).complete(self.timeout)
            values[nans] = np.nan
        if reduction == AVG:
            values /= self.comm.size

    def broadcast(self, digest: int, data: np.ndarray, root: int) -> None:
        self.barrier(digest)
        _Calls([self.comm.Ibcast(piece, root) for piece in _pieces(data)], data).complete(self.timeout)

    def all_gather(self, digest: int, data: np.ndarray, rows: np.ndarray, meanwhile: Chore = None) -> None:
        self.barrier(digest, meanwhile)
        if data.size <= _LARGEST_COUNT:
            requests = [self.comm.Iallgather(data, rows)]
        else:
            rows[self.comm.rank] = data
            requests = [self.comm.Ibcast(piece, root) for root, row in enumerate(rows) for piece in _pieces(row)]
        _Calls(requests, data, rows).complete(self.timeout)

    def buckets(self, digest: int, specs: Sequence[BucketSpec]) -> MpiBuckets:
        self.barrier(digest)
        while _retired:
            _retired.pop().Free()
        return MpiBuckets(self.comm.Dup(), specs, self.timeout)

    def split(self, digest: int, position: int | None, timeout: float) -> Transport | None:
        self.barrier(digest)
        comm = self.comm.Split(MPI.UNDEFINED if position is None else 0, position or 0)
        if position is None:
            return None
        if comm.size == 1:
            comm.Free()
            return Alone()
        return self._upgrade(MpiTransport(MPI.Intracomm(comm), timeout, self._upgrade))


class MpiBuckets:
    _comparison: _Calls  # Of the pass under way.

    def __init__(self, comm: MPI.Intracomm, specs: Sequence[BucketSpec], timeout: float) -> None:
        self.arrays = [np.zeros(count, dtype) for dtype, count in specs]
        self._comm, self._timeout = comm, timeout
        self._sums: list[_Calls] = []
        self._started, self._is_in_pass = 0, False

    def begin(self, digest: int) -> None:
        self._comparison = _start_comparison(self._comm, digest)
        self._started, self._is_in_pass = 0, True

    def start_next(self) -> None:
        self._started += 1
        self.advance()

    def advance(self) -> None:
        if not (self._comparison.are_done() and _is_agreed(self._comparison)):
            return
        for array in self.arrays[len(self._sums) : self._started]:
            self._sums.append(_start_reduction(self._comm, array.astype(np.float32) if array.itemsize < 4 else array))
            self._sums[-1].are_done()

    def finish(self) -> None:
        self._comparison.complete(self._timeout)
        self.advance()
        for array, total in zip(self.arrays, self._sums, strict=True):
            total.complete(self._timeout)
            np.divide(total.arrays[0], self._comm.size, out=array)
        self._sums, self._is_in_pass = [], False

    def __del__(self) -> None:
        if not self._is_in_pass:  # The calls of an unfinished pass may still use it.
            _retired.append(self._comm)
