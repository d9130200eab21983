"""Messages from one rank of a group to another.

Each direction between two ranks is a lane: a numbered sequence of its own, which the guard watches as it does a
group's. A message is a header, which says what it holds, and then its bytes. The sender's part runs in the
background on a copy, so ranks that all send before they receive do not wait for each other.
"""

from __future__ import annotations

import collections
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from . import guard
from .backlog import DONE, Backlog, Task
from .guard import Signature
from .progress import Late, Progress
from .spans import COMMUNICATION, span
from .transport import Transport, as_bytes

_HEADER_BYTES = 2048
_LONGEST_SITE = 256
# A sender waits for its receiver once it is this far ahead. Every message counts for at least the second.
_MOST_HELD, _LEAST_CHARGE = 1 << 28, 1 << 16

_Message = tuple[Signature, str, np.ndarray]  # What it holds, the line that sent it, and its bytes.


class _Lane:
    def __init__(self, group: Progress, source: int, target: int) -> None:
        self.progress = Progress([source, target], group.timeout, group, f"{source}>{target}")
        self.progress.enlist()
        self.backlog = Backlog(self.progress)
        self.charged = self.released = 0  # Bytes. Each has one thread that writes it.

    @span(COMMUNICATION, lambda args: args[1].kind)
    def run(self, signature: Signature, transfer: Callable[[], Any]) -> Any:
        progress = self.progress
        progress.require_free()
        with progress.in_use:
            progress.number += 1
            progress.open = signature
            try:
                result = transfer()
            except Late as late:
                raise guard.absent(progress.number, signature, late.alarm.seconds, late.alarm.absence) from None
            progress.open = None
            return result


class Mailbox:
    """Peers are positions in the group. A message's dtype and shape are None if it is a pickle."""

    def __init__(self, transport: Transport, group: Progress, rank: int) -> None:
        self._transport, self._group, self._rank = transport, group, rank
        self._lanes: dict[tuple[int, int], _Lane] = {}
        self._to_self: collections.deque[_Message] = collections.deque()

    def _lane(self, source: int, target: int) -> _Lane:
        if (source, target) not in self._lanes:
            self._lanes[source, target] = _Lane(self._group, self._group.ranks[source], self._group.ranks[target])
        return self._lanes[source, target]

    def drain(self, only_receives: bool = False) -> None:
        for (_, target), lane in list(self._lanes.items()):
            if target == self._rank or not only_receives:
                lane.backlog.drain()

    def send(self, data: np.ndarray, peer: int, is_pickle: bool = False) -> Task:
        """`data` is the mailbox's from now on. The task ends when the peer has taken it."""
        kind = f"{'send_object_list' if is_pickle else 'send'} to rank {self._group.ranks[peer]}"
        signature = Signature(kind) if is_pickle else Signature(kind, None, data.dtype, data.shape)
        site, data = guard.call_site()[-_LONGEST_SITE:], as_bytes(data)
        if peer == self._rank:
            self._to_self.append((signature, site, data))
            return DONE
        lane, mpi, charge = self._lane(self._rank, peer), self._transport.mpi, max(data.size, _LEAST_CHARGE)
        if lane.charged - lane.released > _MOST_HELD:
            lane.backlog.drain()
        header = np.frombuffer(pickle.dumps((signature, site, data.size)), np.uint8)

        def deliver() -> None:
            lane.run(signature, lambda: mpi.send(header, data, peer, lane.progress))
            lane.released += charge

        lane.charged += charge
        return lane.backlog.start(deliver)

    def backlog_from(self, peer: int) -> Backlog | None:
        """Where receives from `peer` wait their turn. A rank's messages to itself are there already, or never."""
        return None if peer == self._rank else self._lane(peer, self._rank).backlog

    def receive(self, into: np.ndarray | None, peer: int) -> np.ndarray:
        """Fill `into` with the next message, or with None expect a pickle. One that does not fit is dropped."""
        ranks = self._group.ranks
        kind = f"{'recv_object_list' if into is None else 'recv'} from rank {ranks[peer]}"
        wanted = Signature(kind) if into is None else Signature(kind, None, into.dtype, into.shape)
        direct = as_bytes(into) if into is not None and into.flags.c_contiguous else None
        sent, site, data = self._take(wanted, direct, peer)
        if not _fits(sent, wanted):
            raise guard.misfit([ranks[peer], ranks[self._rank]], [(sent, site), (wanted, guard.call_site())])
        if into is not None and data is not direct:
            into[...] = data.view(into.dtype).reshape(into.shape)
        return data

    def _take(self, wanted: Signature, direct: np.ndarray | None, peer: int) -> _Message:
        if peer == self._rank:
            if not self._to_self:
                raise RuntimeError("This rank receives from itself, and has sent itself nothing. Send first.")
            return self._to_self.popleft()
        lane, mpi = self._lane(peer, self._rank), self._transport.mpi

        def transfer() -> _Message:
            header = np.empty(_HEADER_BYTES, np.uint8)
            mpi.receive_header(header, peer, lane.progress)
            sent, site, size = pickle.loads(header.data)
            data = direct if direct is not None and _fits(sent, wanted) else np.empty(size, np.uint8)
            mpi.receive_data(data, peer, lane.progress)
            return sent, site, data

        lane.backlog.drain()
        return lane.run(wanted, transfer)


def _fits(sent: Signature, wanted: Signature) -> bool:
    return sent.shape == wanted.shape and str(sent.dtype) == str(wanted.dtype)
