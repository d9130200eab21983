"""Collectives through memory that the ranks of one host share.

A collective is a series of rounds: write to your own staging row, announce, wait for everyone, read the
others' rows. Rounds alternate between two sets of rows. A rank can get only one round ahead, so it never
overwrites what another is still reading. The guard's digest rides on the announcement.

A large reduction is split: each rank reduces one slice, in rank order, and writes the result to everyone.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from . import segment
from .host_transport import across_hosts
from .mpi_transport import MpiTransport
from .parts import Parts, pass_through
from .progress import Chore, Progress
from .segment import whole_lines
from .shm_buckets import ShmBuckets
from .shm_counter import Counter
from .shm_loops import reduce_slice
from .transport import AVG, Buckets, BucketSpec, Transport

_STAGE_BYTES = 1 << 20
# Up to here every rank reduces everything itself, which takes one round instead of two.
_SMALL_BYTES = 1 << 15


def _slice_of(rank: int, ranks: int, count: int, itemsize: int) -> tuple[int, int]:
    """A rank's share of `count` elements. No two shares meet inside a cache line."""
    share = whole_lines(-(-count // ranks) * itemsize) // itemsize
    return min(rank * share, count), min((rank + 1) * share, count)


def upgrade(mpi: MpiTransport) -> Transport:
    """Shared memory among the ranks of each host if they can map one segment, or else `mpi` itself."""
    ranks = mpi.comm.size
    if mpi.spans_hosts:  # Hosts that are one machine could map it, but stand for separate ones.
        return across_hosts(mpi)
    memory = segment.share(mpi.comm, Counter.size(ranks) + 2 * ranks * _STAGE_BYTES)
    return mpi if memory is None else ShmTransport(mpi, memory)


class ShmTransport:
    name, spans_hosts = "shm", False

    def __init__(self, mpi: MpiTransport, memory: np.ndarray) -> None:
        self.mpi, self.progress = mpi, mpi.progress
        self._rank, self._ranks = mpi.comm.rank, mpi.comm.size
        self._rounds = Counter(memory[: Counter.size(self._ranks)], self._rank)
        self._stages = memory[Counter.size(self._ranks) :].reshape(2, self._ranks, _STAGE_BYTES)

    def _next_stage(self) -> np.ndarray:
        return self._stages[self._rounds.count % 2]

    def barrier(self, digest: int, has_news: bool = False, meanwhile: Chore = None) -> bool:
        self._rounds.advance(digest, has_news)
        return self._rounds.wait_for_all(self.progress, meanwhile)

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

    def all_gather_parts(self, digest: int, parts: Parts) -> None:
        pass_through(parts, self._rank, _STAGE_BYTES, self._next_stage, lambda _: self.barrier(digest))

    def buckets(self, digest: int, specs: Sequence[BucketSpec]) -> Buckets:
        self.barrier(digest)
        return self.mpi.buckets(digest, specs, self._shared_buckets)

    def ordered_buckets(self, digest: int, specs: Sequence[BucketSpec], reduction: int) -> Buckets:
        self.barrier(digest)
        return self.mpi.ordered_buckets(digest, specs, reduction, self._shared_buckets)

    def _shared_buckets(self, specs: Sequence[BucketSpec], reduction: int = AVG) -> Buckets | None:
        memory = segment.share(self.mpi.comm, ShmBuckets.size(specs, self._ranks))
        return None if memory is None else ShmBuckets(memory, specs, self._rank, self._ranks, self.progress, reduction)

    def split(self, digest: int, position: int | None, progress: Progress) -> Transport | None:
        self.barrier(digest)
        return self.mpi.split(digest, position, progress)
