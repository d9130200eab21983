"""An all-reduce made of sends and receives, as steps that never wait.

In a team of peers, each gathers one slice from all, reduces it in their order, and sends it back. So all get the
same bits, and each sends less than twice the array, whatever their number. Many peers form teams in stages, each
stage on the slice that the last one left. MPI's non-blocking reductions promise none of that, and Open MPI's do
not take GPU memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from .mpi_calls import Calls, pieces
from .shm_loops import reduce_slice
from .teams import team_sizes
from .transport import AVG, SUM

# Each step yields a test of whether the next may begin.
Steps = Iterator[Callable[[], bool]]

_TAGS = 1 << 15  # Every MPI has so many.


class Share(NamedTuple):
    """A flat array, and the ranks that hold its counterparts, with this one among them."""

    array: Any
    peers: Sequence[int]


def is_narrow(array: Any) -> bool:
    """Whether it holds 16-bit floats. bfloat16 is of the kind V."""
    return bool(array.dtype.itemsize < 4 and array.dtype.kind in "fV")


def all_reduce(
    comm: MPI.Intracomm,
    shares: Sequence[Share],
    reduction: int,
    terms: int,
    number: int,
    library: Any = np,
    in_one_team: bool = False,
) -> Steps:
    """Reduce each share in place. All have as many peers, and the peers agree on their order.

    AVG divides the sum by `terms`. But 16-bit floats, whose sums would overflow, get the mean over the peers.
    `number` tells apart the reductions that are under way together. On a GPU, the reduction must be AVG.
    """
    sizes = [len(shares[0].peers)] if in_one_team else team_sizes(len(shares[0].peers))
    tags = itertools.count(2 * len(sizes) * number)

    def stage(shares: Sequence[Share], sizes: Sequence[int]) -> Steps:
        size, later = sizes[0], sizes[1:]
        seat = shares[0].peers.index(comm.rank)
        first, own = seat - seat % size, seat % size
        teams = [share.peers[first : first + size] for share in shares]
        is_pair = size == 2 and not later  # Swapping all takes the same bytes, in one trip instead of two.
        slices = [[share.array] * 2 if is_pair else _cut(share.array, size) for share in shares]
        gathered = [library.empty((size, each[own].size), each[own].dtype) for each in slices]
        yield from _drained(library)
        yield _swap(comm, teams, slices, gathered, next(tags)).are_done
        for rows, each in zip(gathered, slices, strict=True):
            _combine(rows, each[own], own, reduction, 1 if later else terms)
        del gathered
        if is_pair:
            yield from _drained(library)
            return
        if later:
            rest = [Share(each[own], share.peers[own::size]) for each, share in zip(slices, shares, strict=True)]
            yield from stage(rest, later)
        yield from _drained(library)
        yield _swap(comm, teams, [[each[own]] * size for each in slices], slices, next(tags)).are_done

    return stage(shares, sizes)


def _cut(array: Any, parts: int) -> list[Any]:
    return [array[array.size * k // parts : array.size * (k + 1) // parts] for k in range(parts)]


def _combine(rows: Any, own: Any, seat: int, reduction: int, divisor: int) -> None:
    """`own` stands for the row `seat`, and gets the result."""
    if is_narrow(own):
        rows[seat] = own
        own[...] = rows.astype(np.float32).sum(0) / len(rows)
    elif isinstance(own, np.ndarray):
        divides_apart = reduction == AVG and divisor != len(rows)
        reduce_slice(rows, 0, own, seat, SUM if divides_apart else reduction, False)
        if divides_apart and divisor > 1:
            own /= divisor
    else:
        rows[seat] = own
        own[...] = rows.sum(0) / divisor


def _swap(
    comm: MPI.Intracomm, teams: Sequence[Sequence[int]], outgoing: Sequence[Any], incoming: Sequence[Any], tag: int
) -> Calls:
    """For each team, the arrays to and from each member."""
    seat, size = teams[0].index(comm.rank), len(teams[0])
    others = [(seat + step) % size for step in range(1, size)]  # In turn, so that not all begin with the same peer.
    requests = [
        post(piece, team[other], tag % _TAGS)
        for post, side in ((comm.Irecv, incoming), (comm.Isend, outgoing))
        for team, arrays in zip(teams, side, strict=True)
        for other in others
        if arrays[other].size
        for piece in pieces(arrays[other].view(np.uint8))
    ]
    return Calls(requests, outgoing, incoming)


def _drained(library: Any) -> Steps:
    """Until a GPU has done all that is queued now. MPI knows nothing of streams."""
    if library is not np:
        event = library.cuda.get_current_stream().record()
        yield lambda: bool(event.done)
