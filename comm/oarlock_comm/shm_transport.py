"""Collectives through memory that the ranks of one host share.

A collective is a series of rounds: write to your own staging row, announce, wait for everyone, read the
others' rows. Rounds alternate between two sets of rows. A rank can get only one round ahead, so it never
overwrites what another is still reading. The guard's digest rides on the announcement.

A large reduction is split: each rank reduces one slice, in rank order, and writes the result to everyone.
Buckets live in the shared memory, so theirs needs no copy.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from . import segment
from .mpi_transport import MpiTransport
from .shm_loops import AGREED, DISAGREED, FLAGS_PER_RANK, WAITING, announce, reduce_slice, survey
from .transport import AVG, Buckets, BucketSpec, Disagreement, Late, Transport, wait

_LINE = 64
_STAGE_BYTES = 1 << 20
# Up to here every rank reduces everything itself, which takes one round instead of two.
_SMALL_BYTES = 1 << 15


def _whole_lines(size: int) -> int:
    return -(-size // _LINE) * _LINE


def _slice_of(rank: int, ranks: int, count: int, itemsize: int) -> tuple[int, int]:
    """A rank's share of `count` elements. No two shares meet inside a cache line."""
    share = _whole_lines(-(-count // ranks) * itemsize) // itemsize
    return min(rank * share, count), min((rank + 1) * share, count)


class _Counter:
    """A count that each rank advances by itself, and that all can wait for."""

    def __init__(self, memory: np.ndarray, rank: int) -> None:
        self._flags = memory.view(np.int64).reshape(-1, FLAGS_PER_RANK)
        self._rank = rank
        self.count = 0

    @staticmethod
    def size(ranks: int) -> int:
        return ranks * FLAGS_PER_RANK * 8

    def advance(self, digest: int) -> None:
        self.count += 1
        announce(self._flags, self._rank, self.count, digest)

    def is_agreed(self, count: int) -> bool:
        return survey(self._flags, count) == AGREED

    def wait_for(self, count: int, timeout: float) -> None:
        flags = self._flags
        verdict = survey(flags, count)
        if verdict == WAITING:
            if not wait(lambda: survey(flags, count) != WAITING, timeout):
                raise Late(np.flatnonzero(flags[:, 0] < count).tolist())
            verdict = survey(flags, count)
        if verdict == DISAGREED:
            raise Disagreement


def upgrade(mpi: MpiTransport) -> Transport:
    """Shared memory if all the ranks can map one segment, or else `mpi` itself."""
    ranks = mpi.comm.size
    memory = segment.share(mpi.comm, _Counter.size(ranks) + 2 * ranks * _STAGE_BYTES)
    return mpi if memory is None else ShmTransport(mpi, memory)


class ShmTransport:
    name = "shm"

    def __init__(self, mpi: MpiTransport, memory: np.ndarray) -> None:
        self._mpi, self.timeout = mpi, mpi.timeout
        self._rank, self._ranks = mpi.comm.rank, mpi.comm.size
        self._rounds = _Counter(memory[: _Counter.size(self._ranks)], self._rank)
        self._stages = memory[_Counter.size(self._ranks) :].reshape(2, self._ranks, _STAGE_BYTES)

    def _next_stage(self) -> np.ndarray:
        return self._stages[self._rounds.count % 2]

    def barrier(self, digest: int) -> None:
        self._rounds.advance(digest)
        self._rounds.wait_for(self._rounds.count, self.timeout)

    def all_reduce(self, digest: int, values: np.ndarray, reduction: int) -> None:
        rank = self._rank
        if values.nbytes <= _SMALL_BYTES:
            rows = self._next_stage().view(values.dtype)
            rows[rank, : values.size] = values
            self.barrier(digest)
            reduce_slice(rows, 0, values, rank, reduction, False)
            return
        step = _STAGE_BYTES // values.itemsize
        for start in range(0, values.size, step):
            piece, rows = values[start : start + step], self._next_stage().view(values.dtype)
            low, high = _slice_of(rank, self._ranks, piece.size, piece.itemsize)
            staged = rows[rank, : piece.size]
            staged[:low], staged[high:] = piece[:low], piece[high:]
            self.barrier(digest)
            reduce_slice(rows, low, piece[low:high], rank, reduction, True)
            self.barrier(digest)
            piece[:low], piece[high:] = staged[:low], staged[high:]

    def broadcast(self, digest: int, data: np.ndarray, root: int) -> None:
        for start in range(0, max(data.size, 1), _STAGE_BYTES):
            piece = data[start : start + _STAGE_BYTES]
            staged = self._next_stage()[root, : piece.size]
            if self._rank == root:
                staged[:] = piece
            self.barrier(digest)
            if self._rank != root:
                piece[:] = staged

    def all_gather(self, digest: int, data: np.ndarray, rows: np.ndarray) -> None:
        for start in range(0, max(data.size, 1), _STAGE_BYTES):
            piece = data[start : start + _STAGE_BYTES]
            staged = self._next_stage()[:, : piece.size]
            staged[self._rank] = piece
            self.barrier(digest)
            rows[:, start : start + _STAGE_BYTES] = staged

    def buckets(self, digest: int, specs: Sequence[BucketSpec]) -> Buckets:
        self.barrier(digest)
        row = sum(_whole_lines(dtype.itemsize * count) for dtype, count in specs)
        memory = segment.share(self._mpi.comm, 2 * _Counter.size(self._ranks) + self._ranks * row)
        if memory is None:
            return self._mpi.buckets(digest, specs)
        return ShmBuckets(memory, specs, self._rank, self._ranks, self.timeout)

    def split(self, digest: int, position: int | None, timeout: float) -> Transport | None:
        self.barrier(digest)
        return self._mpi.split(digest, position, timeout)


class ShmBuckets:
    def __init__(self, memory: np.ndarray, specs: Sequence[BucketSpec], rank: int, ranks: int, timeout: float) -> None:
        self._rank, self._timeout = rank, timeout
        size = _Counter.size(ranks)
        self._started, self._finished = _Counter(memory[:size], rank), _Counter(memory[size : 2 * size], rank)
        self._reduced = self._digest = 0
        self.arrays: list[np.ndarray] = []
        # For each bucket: all ranks' rows in its dtype, where this rank's slice starts there, and the slice.
        self._slices: list[tuple[np.ndarray, int, np.ndarray]] = []
        offset = 0
        for dtype, count in specs:
            rows, first = memory[2 * size :].reshape(ranks, -1).view(dtype), offset // dtype.itemsize
            low, high = _slice_of(rank, ranks, count, dtype.itemsize)
            self.arrays.append(rows[rank, first : first + count])
            self._slices.append((rows, first + low, self.arrays[-1][low:high]))
            offset += _whole_lines(dtype.itemsize * count)

    def begin(self, digest: int) -> None:
        self._digest = digest

    def start_next(self) -> None:
        self._started.advance(self._digest)
        while self._reduced < self._started.count and self._started.is_agreed(self._reduced + 1):
            self._reduce_next()

    def finish(self) -> None:
        while self._reduced < self._started.count:
            self._started.wait_for(self._reduced + 1, self._timeout)
            self._reduce_next()
        self._finished.advance(self._digest)
        self._finished.wait_for(self._finished.count, self._timeout)

    def _reduce_next(self) -> None:
        rows, start, own = self._slices[self._reduced % len(self._slices)]
        if own.itemsize >= 4:
            reduce_slice(rows, start, own, self._rank, AVG, True)
        else:  # Numba has no 16-bit floats.
            block = rows[:, start : start + own.size]
            block[:] = block.sum(0, dtype=np.float32) / len(rows)
        self._reduced += 1
