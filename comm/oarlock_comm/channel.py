"""What a group of ranks talks through: its own numbered sequence of guarded collectives."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from . import guard
from .backlog import Backlog, drain_all
from .folded_buckets import FoldedBuckets, OwnBuckets, reduction_for
from .guard import Signature
from .mailbox import Mailbox
from .parts import Parts
from .pickling import pickled
from .progress import Late, Progress
from .span_buckets import with_spans
from .spans import COMMUNICATION, span
from .transport import (
    MAX,
    MIN,
    PROD,
    REDUCTION_NAMES,
    SUM,
    Buckets,
    BucketSpec,
    Disagreement,
    Transport,
    as_bytes,
    require_reducible,
    widened,
)

_Result = TypeVar("_Result")

_is_forked = False


def note_fork() -> None:
    """Called in a child of a rank, which has the job's memory mapped and must not use it."""
    global _is_forked
    _is_forked = True


class Reports:
    """What the ranks said at the end of some pass. They seldom say anything new, and only then does it travel."""

    own: bytes | None = None
    table: np.ndarray


class Channel:
    """`ranks` are the members' ranks in the whole job. `rank` and every root are positions among them."""

    # The group that is inside `model.join()`. A rank that has run out listens there, and on no other.
    joined: ClassVar[Channel | None] = None

    def __init__(self, transport: Transport, progress: Progress, rank: int) -> None:
        self.transport, self.ranks, self.rank, self.size = transport, progress.ranks, rank, len(progress.ranks)
        self._progress = progress
        self.attendance: Any = None  # While this is `joined`: what the block knows.
        self.backlog, self.mailbox = Backlog(progress), Mailbox(transport, progress, rank)

    @property
    def is_usable(self) -> bool:
        return (self.backlog.is_elsewhere or self._progress.open is None) and not (_is_forked and self.size > 1)

    def require_usable(self) -> None:
        if _is_forked and self.size > 1:
            raise RuntimeError("A forked process is not a rank, so it cannot communicate. Do that in its parent.")
        if self._progress.open is not None and not self.backlog.is_elsewhere:
            self._progress.require_free()

    def require_outside_join(self, kind: str, peer: int | None = None) -> None:
        """Refuse a collective, or a message to or from `peer`, that a rank which has run out would not hear of."""
        if (joined := Channel.joined) is None or (joined is self and peer is None):
            return
        needed = self.ranks if peer is None else (self.ranks[self.rank], self.ranks[peer])
        if len(set(joined.ranks).intersection(needed)) > 1:
            raise RuntimeError(
                f"{kind}{' on another group' * (peer is None)} cannot run inside model.join(), where a rank that has "
                "run out of batches would never come to it. Move it after the block."
            )

    @span(COMMUNICATION, lambda args: args[1].kind)
    def _run(self, signature: Signature, collective: Callable[..., _Result], *args: Any) -> _Result:
        self.require_usable()
        if Channel.joined and not self.backlog.is_here:  # A background call was checked where it was started.
            self.require_outside_join(signature.kind)
        progress = self._progress
        if self.backlog.tasks:
            self.backlog.drain()
            progress.require_free()
        with progress.in_use:
            progress.number += 1
            progress.open = signature
            try:
                try:
                    result = collective(guard.digest(signature), *args)
                    progress.open = None
                    return result
                except Disagreement:
                    calls = self._gather_uneven(0, pickled((signature, guard.call_site())))
            except Late as late:
                raise guard.absent(progress.number, signature, late.alarm.seconds, late.alarm.absence) from None
            progress.open = None
        led: Any = self._lead(list(map(pickle.loads, calls)))
        return led if signature.kind == guard.FOLLOW else self._run(signature, collective, *args)

    def _lead(self, calls: Sequence[tuple[Signature, str]]) -> Signature:
        """After a disagreement: the one collective that all are in who do not follow. Anything else is a mismatch."""
        leaders = [position for position, (signature, _) in enumerate(calls) if signature.kind != guard.FOLLOW]
        led, number = calls[leaders[0]][0], self._progress.number
        if any(guard.digest(calls[position][0]) != guard.digest(led) for position in leaders):
            raise guard.mismatch(number, [self.ranks[each] for each in leaders], [calls[each] for each in leaders])
        if len(leaders) == self.size or led.kind == guard.EXIT:
            raise guard.mismatch(number, self.ranks, calls)
        return led

    def follow(self) -> Signature | None:
        """The collective that the other ranks are in, or None if all of them follow.

        They enter it again by themselves, so this rank's next call must be that one.
        """
        led = self._run(Signature(guard.FOLLOW), self.transport.barrier)
        return led if isinstance(led, Signature) else None

    def barrier(self, kind: str = "barrier") -> None:
        self._run(Signature(kind), self.transport.barrier)

    def all_reduce(
        self, array: np.ndarray, reduction: int = SUM, kind: str = "all_reduce", target: int | None = None
    ) -> None:
        """Reduce in place, with the same bits on every rank. With a `target`, only that one's array changes."""
        dtype = array.dtype
        require_reducible(dtype, reduction)
        named = None if target is None else self.ranks[target]
        signature = Signature(kind, None, dtype, array.shape, REDUCTION_NAMES[reduction], target=named)
        is_kept = target is None or target == self.rank
        values: np.ndarray
        if dtype.kind == "b":
            values, reduction = array.astype(np.uint8).ravel(), MIN if reduction in (MIN, PROD) else MAX
        else:
            values = widened(array).ravel() if is_kept else widened(array).flatten()
        self._run(signature, self.transport.all_reduce, values, reduction)
        if is_kept and (values.dtype != dtype or not array.flags.c_contiguous):
            with np.errstate(over="ignore"):
                array[...] = values.reshape(array.shape)

    def exchange(self, signature: Signature, outgoing: Sequence[np.ndarray], incoming: Sequence[np.ndarray]) -> None:
        """Send a part to each rank, and fill one from each. The signature must imply that their sizes match."""
        sent = list(map(as_bytes, outgoing))
        # A part that is also being sent is received aside.
        is_direct = [
            part.flags.c_contiguous and not any(np.may_share_memory(part, each) for each in sent if each.size)
            if part.size
            else True
            for part in incoming
        ]
        received = [
            as_bytes(part) if direct else np.empty(part.nbytes, np.uint8)
            for part, direct in zip(incoming, is_direct, strict=True)
        ]

        def trade(digest: int) -> None:
            self.transport.barrier(digest)
            if self.size > 1:
                self.transport.mpi.exchange(sent, received)
            received[self.rank][...] = sent[self.rank]

        self._run(signature, trade)
        for part, data, direct in zip(incoming, received, is_direct, strict=True):
            if not direct:
                part[...] = data.view(part.dtype).reshape(part.shape)

    def broadcast(self, array: np.ndarray, root: int, kind: str = "broadcast") -> None:
        data = as_bytes(array)
        signature = Signature(kind, dtype=array.dtype, shape=array.shape, root=self.ranks[root])
        self._run(signature, self.transport.broadcast, data, root)
        if not array.flags.c_contiguous:
            array[...] = data.view(array.dtype).reshape(array.shape)

    def all_gather(self, array: np.ndarray, into: np.ndarray | None = None, kind: str = "all_gather") -> np.ndarray:
        """Every rank's array, along a new first axis. `into` is contiguous."""
        into = np.empty((self.size, *array.shape), array.dtype) if into is None else into
        rows = as_bytes(into).reshape(self.size, array.nbytes)
        signature = Signature(kind, None, array.dtype, array.shape)
        self._run(signature, self.transport.all_gather, as_bytes(array), rows)
        return into

    def all_gather_parts(self, parts: Parts, kind: str) -> None:
        """Fill in the other ranks' parts, in place. `kind` must differ wherever their sizes do."""
        self._run(Signature(kind), self.transport.all_gather_parts, parts)

    def all_gather_object(self, value: object, kind: str = "all_gather_object") -> list[Any]:
        data = pickled(value)
        return [pickle.loads(each) for each in self._run(Signature(kind), self._gather_uneven, data)]

    def _gather_uneven(self, digest: int, data: np.ndarray) -> list[bytes]:
        lengths = np.empty((self.size, 1), np.int64)
        self.transport.all_gather(digest, as_bytes(np.array(data.size, np.int64)), lengths.view(np.uint8))
        rows = np.empty((self.size, lengths.max()), np.uint8)
        self.transport.all_gather(digest, np.pad(data, (0, rows.shape[1] - data.size)), rows)
        return [row[:length].tobytes() for row, (length,) in zip(rows, lengths, strict=True)]

    def broadcast_object(self, value: object, root: int) -> Any:
        def send(digest: int, data: np.ndarray) -> np.ndarray:
            length = np.array([data.size], np.int64)
            self.transport.broadcast(digest, as_bytes(length), root)
            data = data if self.rank == root else np.empty(length, np.uint8)
            self.transport.broadcast(digest, data, root)
            return data

        data = pickled(value if self.rank == root else None)
        data = self._run(Signature("broadcast_object_list", root=self.ranks[root]), send, data)
        return value if self.rank == root else pickle.loads(data.data)

    def buckets(self, specs: Sequence[BucketSpec], kind: str) -> Buckets:
        """Arrays to average again and again, on a channel of their own. All ranks must pass the same specs."""
        return with_spans(self._run(Signature(kind), self.transport.buckets, specs), specs, kind)

    def folded_buckets(self, specs: Sequence[BucketSpec], kind: str, terms: int) -> FoldedBuckets:
        """As `buckets`, for a mean of `terms` that has the same bits on any number of ranks."""
        if self.size == 1:
            return FoldedBuckets(OwnBuckets(specs), terms, 0, 1)
        ordered = self._run(Signature(kind), self.transport.ordered_buckets, specs, reduction_for(terms, self.size))
        return FoldedBuckets(with_spans(ordered, specs, kind), terms, self.rank, self.size)

    def finish(self, buckets: Buckets, signature: Signature, report: bytes, known: Reports) -> np.ndarray:
        """End a pass over `buckets`, and return every rank's `report`, whose length the signature must imply.

        This is a collective of the group, so a rank that is doing anything else is found before any waiting
        on the buckets' own channel. While no rank's report changes, the result is the same array.
        """
        return self._run(signature, self._finish, buckets, report, known)

    def _finish(self, digest: int, buckets: Buckets, report: bytes, known: Reports) -> np.ndarray:
        if self.transport.barrier(digest, report != known.own, buckets.advance):
            table = np.empty((self.size, len(report)), np.uint8)
            self.transport.all_gather(digest, np.frombuffer(report, np.uint8), table)
            known.own, known.table = report, table
        buckets.finish()
        return known.table

    def split(self, members: Sequence[int], timeout: float) -> Channel | None:
        """A group of the given positions, or None outside it. All ranks of this group call it."""
        ranks = tuple(self.ranks[member] for member in members)
        position = members.index(self.rank) if self.rank in members else None
        progress = Progress(ranks, timeout, self._progress)
        transport = self._run(Signature("new_group", members=ranks), self.transport.split, position, progress)
        if transport is None or position is None:
            return None
        progress.enlist()
        return Channel(transport, progress, position)

    def leave(self) -> None:
        """Wait until all ranks leave, and until all that they have started in the background has ended."""
        self.backlog.drain()
        self._meet_at_exit()
        drain_all()
        self._meet_at_exit()

    def _meet_at_exit(self) -> None:
        """A rank that enters a collective instead is told that this one has gone."""
        while True:
            try:
                return self.barrier(guard.EXIT)
            except guard.CollectiveMismatch:
                if not self.is_usable:
                    raise
