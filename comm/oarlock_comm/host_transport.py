"""Collectives of a group that spans hosts: reductions go through shared memory within each, and MPI between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .host_buckets import HostBuckets
from .hosts import Hosts
from .mpi_calls import TRANSFER_BUSY_SECONDS
from .mpi_transport import MpiTransport
from .shm_counter import Counter
from .transport import Buckets, BucketSpec

_STAGE_BYTES = 4 << 20
# Up to here the time is all latency, and MPI's own reduction has the least.
_SMALL_BYTES = 1 << 15


def across_hosts(mpi: MpiTransport) -> MpiTransport:
    """`mpi` itself, if some host cannot share memory."""
    hosts = Hosts(mpi.comm)
    memory = hosts.share(Counter.size(hosts.neighbours) + hosts.neighbours * _STAGE_BYTES)
    return mpi if memory is None else HostsTransport(mpi, hosts, memory)


class HostsTransport(MpiTransport):
    name = "shm+mpi"

    def __init__(self, mpi: MpiTransport, hosts: Hosts, memory: np.ndarray) -> None:
        vars(self).update(vars(mpi))  # It takes over from `mpi`, with whatever that has set up.
        flags, stage = np.split(memory, [Counter.size(hosts.neighbours)])
        self._hosts, self._between_hosts = hosts, mpi.comm.Dup()
        self._rounds, self._stage = Counter(flags, hosts.seat), stage.reshape(hosts.neighbours, _STAGE_BYTES)

    def all_reduce(self, digest: int, values: np.ndarray, reduction: int) -> None:
        if values.nbytes <= _SMALL_BYTES:
            super().all_reduce(digest, values, reduction)
            return
        self.barrier(digest)
        rows = self._stage.view(values.dtype)
        for start in range(0, values.size, rows.shape[1]):
            piece = values[start : start + rows.shape[1]]
            staged = rows[self._hosts.seat, : piece.size]
            staged[:] = piece
            self._meet_neighbours()
            for is_ready in self._hosts.all_reduce(self._between_hosts, rows, 0, piece.size, reduction, 0):
                self.progress.wait(is_ready, None, TRANSFER_BUSY_SECONDS)
            self._meet_neighbours()
            piece[:] = staged

    def _meet_neighbours(self) -> None:
        self._rounds.advance(0)
        self._rounds.wait_for_all(self.progress)

    def buckets(
        self, digest: int, specs: Sequence[BucketSpec], shared: Callable[..., Buckets | None] | None = None
    ) -> Buckets:
        return super().buckets(digest, specs, shared or self._shared_buckets)

    def _shared_buckets(self, specs: Sequence[BucketSpec]) -> Buckets | None:
        memory = self._hosts.share(HostBuckets.size(specs, self._hosts.neighbours))
        return None if memory is None else HostBuckets(self.comm, self._hosts, memory, specs, self.progress)
