"""What a group of ranks talks through: its own numbered sequence of guarded collectives."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from . import guard
from .guard import Signature
from .progress import Late, Progress
from .transport import AVG, MAX, MIN, PROD, REDUCTION_NAMES, SUM, Buckets, BucketSpec, Disagreement, Transport

_Result = TypeVar("_Result")

_FLOATING = "fV"  # Kinds of dtype. bfloat16 has the second.

_is_forked = False


def note_fork() -> None:
    """Called in a child of a rank, which has the job's memory mapped and must not use it."""
    global _is_forked
    _is_forked = True


def _as_bytes(array: np.ndarray) -> np.ndarray:
    return array.ravel().view(np.uint8)


def _pickled(value: object) -> np.ndarray:
    import cloudpickle

    return np.frombuffer(bytearray(cloudpickle.dumps(value)), np.uint8)


class Channel:
    """`ranks` are the members' ranks in the whole job. `rank` and every root are positions among them."""

    def __init__(self, transport: Transport, progress: Progress, rank: int) -> None:
        self.transport, self.ranks, self.rank, self.size = transport, progress.ranks, rank, len(progress.ranks)
        self._progress = progress

    @property
    def is_usable(self) -> bool:
        return self._progress.open is None and not (_is_forked and self.size > 1)

    def require_usable(self) -> None:
        if self.is_usable:
            return
        if _is_forked:
            raise RuntimeError("A forked process is not a rank, so it cannot communicate. Do that in its parent.")
        if self._progress.in_use.locked():
            raise RuntimeError("This group is already in a collective. Give each thread its own: new_group().")
        raise RuntimeError("An earlier collective was cut short, so the ranks are out of step. Restart the job.")

    def _run(self, signature: Signature, collective: Callable[..., _Result], *args: Any) -> _Result:
        self.require_usable()
        progress = self._progress
        with progress.in_use:
            progress.number += 1
            progress.open = signature
            try:
                try:
                    result = collective(guard.digest(signature), *args)
                except Disagreement:
                    calls = self._gather_uneven(0, _pickled((signature, guard.call_site())))
                    progress.open = None
                    raise guard.mismatch(progress.number, self.ranks, list(map(pickle.loads, calls))) from None
            except Late as late:
                raise guard.absent(progress.number, signature, late.alarm.seconds, late.alarm.absence) from None
            progress.open = None
            return result

    def barrier(self, kind: str = "barrier") -> None:
        self._run(Signature(kind), self.transport.barrier)

    def all_reduce(self, array: np.ndarray, reduction: int = SUM, kind: str = "all_reduce") -> None:
        """Reduce in place. Every rank gets the same bits."""
        dtype = array.dtype
        if reduction == AVG and dtype.kind not in _FLOATING:
            raise TypeError(f"ReduceOp.AVG needs floats, not {dtype}. Cast first, or use SUM and divide.")
        signature = Signature(kind, None, dtype, array.shape, REDUCTION_NAMES[reduction])
        values: np.ndarray
        if dtype.kind == "b":
            values, reduction = array.astype(np.uint8).ravel(), MIN if reduction in (MIN, PROD) else MAX
        elif dtype.kind in _FLOATING and dtype.itemsize < 4:
            values = array.astype(np.float32).ravel()
        else:
            values = array.ravel()
        self._run(signature, self.transport.all_reduce, values, reduction)
        if values.dtype != dtype or not array.flags.c_contiguous:
            array[...] = values.reshape(array.shape)

    def broadcast(self, array: np.ndarray, root: int) -> None:
        data = _as_bytes(array)
        signature = Signature("broadcast", dtype=array.dtype, shape=array.shape, root=self.ranks[root])
        self._run(signature, self.transport.broadcast, data, root)
        if not array.flags.c_contiguous:
            array[...] = data.view(array.dtype).reshape(array.shape)

    def all_gather(self, array: np.ndarray) -> np.ndarray:
        """Every rank's array, along a new first axis."""
        rows = np.empty((self.size, array.nbytes), np.uint8)
        signature = Signature("all_gather", None, array.dtype, array.shape)
        self._run(signature, self.transport.all_gather, _as_bytes(array), rows)
        return rows.view(array.dtype).reshape(self.size, *array.shape)

    def all_gather_object(self, value: object, kind: str = "all_gather_object") -> list[Any]:
        data = _pickled(value)
        return [pickle.loads(each) for each in self._run(Signature(kind), self._gather_uneven, data)]

    def _gather_uneven(self, digest: int, data: np.ndarray) -> list[bytes]:
        lengths = np.empty((self.size, 1), np.int64)
        self.transport.all_gather(digest, _as_bytes(np.array(data.size, np.int64)), lengths.view(np.uint8))
        rows = np.empty((self.size, lengths.max()), np.uint8)
        self.transport.all_gather(digest, np.pad(data, (0, rows.shape[1] - data.size)), rows)
        return [row[:length].tobytes() for row, (length,) in zip(rows, lengths, strict=True)]

    def broadcast_object(self, value: object, root: int) -> Any:
        def send(digest: int, data: np.ndarray) -> np.ndarray:
            length = np.array([data.size], np.int64)
            self.transport.broadcast(digest, _as_bytes(length), root)
            data = data if self.rank == root else np.empty(length, np.uint8)
            self.transport.broadcast(digest, data, root)
            return data

        data = _pickled(value if self.rank == root else None)
        data = self._run(Signature("broadcast_object_list", root=self.ranks[root]), send, data)
        return value if self.rank == root else pickle.loads(data.data)

    def buckets(self, specs: Sequence[BucketSpec], kind: str) -> Buckets:
        """Arrays to average again and again, on a channel of their own. All ranks must pass the same specs."""
        return self._run(Signature(kind), self.transport.buckets, specs)

    def finish(self, buckets: Buckets, signature: Signature, report: np.ndarray) -> np.ndarray:
        """End a pass over `buckets`, and return every rank's `report`: bytes, of a length that the signature implies.

        This is a collective of the group, so a rank that is doing anything else is found before any waiting
        on the buckets' own channel.
        """
        rows = np.empty((self.size, report.size), np.uint8)

        def meet(digest: int) -> None:
            self.transport.all_gather(digest, report, rows, buckets.advance)
            buckets.finish()

        self._run(signature, meet)
        return rows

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
        """Wait until all ranks leave. One that enters a collective instead is told that this one has gone."""
        while True:
            try:
                return self.barrier(guard.EXIT)
            except guard.CollectiveMismatch:
                if not self.is_usable:
                    raise
