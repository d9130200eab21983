"""How a group's ranks lie on hosts, and a reduction in which each number crosses the network once for each host.

The ranks of a host divide an array evenly. Each reduces its part over the host, straight from the others' memory,
then with whoever has that part on the other hosts, and writes the result to all ranks of its own.
"""

from __future__ import annotations

from fractions import Fraction

import numpy as np
from mpi4py import MPI

from . import exchange, segment
from .exchange import Share, Steps
from .shm_loops import reduce_slice
from .teams import lanes_of
from .transport import AVG, SUM


class Hosts:
    """All ranks of `comm` make it, and must be known to have arrived. `seat` is this rank's among its `neighbours`."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm, self._host = comm, MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED, comm.rank))
        self.seat, self.neighbours = self._host.rank, self._host.size
        members: dict[int, list[int]] = {}
        for rank, first in enumerate(comm.allgather(self._host.bcast(comm.rank))):
            members.setdefault(first, []).append(rank)
        self._lanes = lanes_of(comm.rank, list(members.values()))

    def share(self, size: int) -> np.ndarray | None:
        """Memory for each host, or None on all of them."""
        memory = segment.share(self._host, size)
        return memory if self._comm.allreduce(memory is not None, MPI.LAND) else None

    def all_reduce(
        self, comm: MPI.Intracomm, rows: np.ndarray, start: int, count: int, reduction: int, number: int
    ) -> Steps:
        """This rank's part of the work on `count` columns of `rows`, which has a row for each neighbour.

        The result is whole once all neighbours have done theirs. `comm` is a copy of the group's.
        """
        lanes, seat, terms = self._lanes, self.seat, comm.size

        def column(cut: Fraction) -> int:
            return start + count * cut.numerator // cut.denominator

        low, high = column(lanes[0].start), column(lanes[-1].end)
        own = rows[seat, low:high]
        if exchange.is_narrow(own):  # Weighted so that the mean over the hosts is the mean over the ranks.
            if terms > len(lanes[0].peers):
                own[...] = rows[:, low:high].astype(np.float32).sum(0) * (len(lanes[0].peers) / terms)
        elif len(rows) > 1:
            reduce_slice(rows, low, own, seat, SUM if reduction == AVG else reduction, False)
        shares = [Share(rows[seat, column(lane.start) : column(lane.end)], lane.peers) for lane in lanes]
        yield from exchange.all_reduce(comm, shares, reduction, terms, number)
        for other in range(len(rows)):
            if other != seat:
                rows[other, low:high] = own
