"""Collectives through plain MPI, for any set of hosts.

Every call that may wait for a rank is non-blocking and polled, and data moves only after the digests have
been compared: MPI itself answers mismatched calls with a hang or with wrong numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from mpi4py import MPI

from .mpi_buckets import MpiBuckets, is_cuda_aware
from .mpi_calls import LARGEST_COUNT, Calls, is_agreed, pieces, start_comparison, start_reduction
from .progress import BUSY_SECONDS, Chore, Progress
from .staged_buckets import StagedBuckets
from .transport import (
    AVG,
    MAX,
    MIN,
    Alone,
    Buckets,
    BucketSpec,
    Disagreement,
    Transport,
    gpu_library,
)

_OPERATORS = (MPI.SUM, MPI.MAX, MPI.MIN, MPI.PROD, MPI.SUM)


def count_on_host(comm: MPI.Intracomm) -> int:
    """How many of its ranks are on this one's host. All must be known to have arrived."""
    host = comm.Split_type(MPI.COMM_TYPE_SHARED)
    count = host.size
    host.Free()
    return count


class MpiTransport:
    name = "mpi"

    def __init__(self, comm: MPI.Intracomm, progress: Progress, upgrade: Callable[[MpiTransport], Transport]) -> None:
        """`upgrade` picks the best transport for the ranks of a split."""
        self.comm, self.progress, self._upgrade = comm, progress, upgrade

    def barrier(self, digest: int, meanwhile: Chore = None) -> None:
        comparison = start_comparison(self.comm, digest)
        comparison.complete(self.progress, meanwhile, BUSY_SECONDS)
        if not is_agreed(comparison):
            raise Disagreement

    def all_reduce(self, digest: int, values: np.ndarray, reduction: int) -> None:
        self.barrier(digest)
        # MPI's comparisons keep or drop a NaN according to the order, which differs from rank to rank.
        nans = np.isnan(values) if reduction in (MAX, MIN) and values.dtype.kind == "f" else None
        start_reduction(self.comm, values, _OPERATORS[reduction]).complete(self.progress)
        if nans is not None:
            start_reduction(self.comm, nans, MPI.LOR).complete(self.progress)
            values[nans] = np.nan
        if reduction == AVG:
            values /= self.comm.size

    def broadcast(self, digest: int, data: np.ndarray, root: int) -> None:
        self.barrier(digest)
        Calls([self.comm.Ibcast(piece, root) for piece in pieces(data)], data).complete(self.progress)

    def all_gather(self, digest: int, data: np.ndarray, rows: np.ndarray, meanwhile: Chore = None) -> None:
        self.barrier(digest, meanwhile)
        if data.size <= LARGEST_COUNT:
            requests = [self.comm.Iallgather(data, rows)]
        else:
            rows[self.comm.rank] = data
            requests = [self.comm.Ibcast(piece, root) for root, row in enumerate(rows) for piece in pieces(row)]
        Calls(requests, data, rows).complete(self.progress)

    def buckets(
        self, digest: int, specs: Sequence[BucketSpec], shared: Callable[..., Buckets | None] | None = None
    ) -> Buckets:
        """`shared` makes host buckets in shared memory, or gives None."""
        self.barrier(digest)
        uses_gpu = gpu_library(specs) is not None
        if uses_gpu and self.comm.allreduce(is_cuda_aware(), MPI.LAND):
            return MpiBuckets(self.comm, specs, self.progress)
        on_host = [(dtype, count, np) for dtype, count, _ in specs]
        host = (shared and shared(on_host)) or MpiBuckets(self.comm, on_host, self.progress)
        return StagedBuckets(host, specs) if uses_gpu else host

    def split(self, digest: int, position: int | None, progress: Progress) -> Transport | None:
        self.barrier(digest)
        comm = self.comm.Split(MPI.UNDEFINED if position is None else 0, position or 0)
        if position is None:
            return None
        if comm.size == 1:
            comm.Free()
            return Alone()
        return self._upgrade(MpiTransport(MPI.Intracomm(comm), progress, self._upgrade))
