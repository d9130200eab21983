"""Collectives through plain MPI, for any set of hosts.

Every call that may wait for a rank is non-blocking and polled, and data moves only after the digests have
been compared: MPI itself answers mismatched calls with a hang or with wrong numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from mpi4py import MPI

from .mpi_buckets import MpiBuckets, OrderedBuckets, is_cuda_aware
from .mpi_calls import (
    Calls,
    count_on_host,
    found_news,
    is_agreed,
    is_one_piece,
    pieces,
    start_comparison,
    start_reduction,
)
from .parts import Parts, pass_through
from .progress import BUSY_SECONDS, Chore, Progress
from .spans import WAITING, span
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

_STAGE_BYTES = 1 << 25  # For all ranks' rows together.
_OPERATORS = (MPI.SUM, MPI.MAX, MPI.MIN, MPI.PROD, MPI.SUM)
_EXCHANGE_TAG, _HEADER_TAG, _DATA_TAG = range(3)


class MpiTransport:
    name = "mpi"

    def __init__(self, comm: MPI.Intracomm, progress: Progress, upgrade: Callable[[MpiTransport], Transport]) -> None:
        """All ranks must be known to have arrived. `upgrade` picks the best transport for the ranks of a split."""
        self.comm, self.progress, self._upgrade = comm, progress, upgrade
        self.spans_hosts = count_on_host(comm) < comm.size

    @property
    def mpi(self) -> MpiTransport:
        return self

    @span(WAITING)
    def barrier(self, digest: int, has_news: bool = False, meanwhile: Chore = None) -> bool:
        comparison = start_comparison(self.comm, digest, has_news)
        comparison.complete(self.progress, meanwhile, BUSY_SECONDS)
        if not is_agreed(comparison):
            raise Disagreement
        return found_news(comparison)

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

    def all_gather(self, digest: int, data: np.ndarray, rows: np.ndarray) -> None:
        self.barrier(digest)
        if is_one_piece(rows):
            requests = [self.comm.Iallgather(data, rows)]
        else:
            rows[self.comm.rank] = data
            requests = [self.comm.Ibcast(piece, root) for root, row in enumerate(rows) for piece in pieces(row)]
        Calls(requests, data, rows).complete(self.progress)

    def all_gather_parts(self, digest: int, parts: Parts) -> None:
        self.barrier(digest)
        width = min(max(sum(array.size for array in arrays) for arrays in parts), _STAGE_BYTES // len(parts))
        stage, starts = np.empty((len(parts), width), np.uint8), [rank * width for rank in range(len(parts))]

        def meet(counts: list[int]) -> None:
            Calls([self.comm.Iallgatherv(MPI.IN_PLACE, [stage, counts, starts, MPI.BYTE])], stage).complete(
                self.progress
            )

        pass_through(parts, self.comm.rank, width, lambda: stage, meet)

    def exchange(self, outgoing: Sequence[np.ndarray], incoming: Sequence[np.ndarray]) -> None:
        """Bytes for and from each other rank. All must be known to have arrived, and to agree."""
        requests = [
            post(piece, peer, _EXCHANGE_TAG)
            for post, parts in ((self.comm.Irecv, incoming), (self.comm.Isend, outgoing))
            for peer, part in enumerate(parts)
            if peer != self.comm.rank
            for piece in pieces(part)
        ]
        Calls(requests, *outgoing, *incoming).complete(self.progress)

    def send(self, header: np.ndarray, data: np.ndarray, peer: int, lane: Progress) -> None:
        """Wait until `peer` has taken the header, and then the bytes."""
        Calls([self.comm.Issend(header, peer, _HEADER_TAG)], header).complete(lane, None, BUSY_SECONDS)
        Calls([self.comm.Isend(piece, peer, _DATA_TAG) for piece in pieces(data)], data).complete(lane)

    @span(WAITING)
    def receive_header(self, header: np.ndarray, peer: int, lane: Progress) -> None:
        Calls([self.comm.Irecv(header, peer, _HEADER_TAG)], header).complete(lane, None, BUSY_SECONDS)

    def receive_data(self, data: np.ndarray, peer: int, lane: Progress) -> None:
        Calls([self.comm.Irecv(piece, peer, _DATA_TAG) for piece in pieces(data)], data).complete(lane)

    def buckets(
        self, digest: int, specs: Sequence[BucketSpec], shared: Callable[..., Buckets | None] | None = None
    ) -> Buckets:
        """`shared` makes host buckets in shared memory, or gives None."""
        self.barrier(digest)
        uses_gpu = gpu_library(specs) is not None
        if uses_gpu and self.comm.allreduce(is_cuda_aware(), MPI.LAND):
            return MpiBuckets(self, specs)
        on_host = [(dtype, count, np) for dtype, count, _ in specs]
        host = (shared and shared(on_host)) or MpiBuckets(self, on_host)
        return StagedBuckets(host, specs) if uses_gpu else host

    def ordered_buckets(
        self,
        digest: int,
        specs: Sequence[BucketSpec],
        reduction: int,
        shared: Callable[..., Buckets | None] | None = None,
    ) -> Buckets:
        self.barrier(digest)
        on_host = [(dtype, count, np) for dtype, count, _ in specs]
        host = (shared and shared(on_host, reduction)) or OrderedBuckets(self, on_host, reduction)
        return host if gpu_library(specs) is None else StagedBuckets(host, specs)

    def split(self, digest: int, position: int | None, progress: Progress) -> Transport | None:
        self.barrier(digest)
        comm = self.comm.Split(MPI.UNDEFINED if position is None else 0, position or 0)
        if position is None:
            return None
        if comm.size == 1:
            comm.Free()
            return Alone()
        return self._upgrade(MpiTransport(MPI.Intracomm(comm), progress, self._upgrade))
