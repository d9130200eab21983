"""How far one pass over a loader has come, and the way back there.

Only batches that the script has been given count. To return, the sampler or the iterable dataset is put back as it
was when the pass began and is read as far again. A digest shows whether it gave the same.
"""

from __future__ import annotations

import collections
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock_comm.callers import warn

from ._dealing import deal, step_bounds
from ._memory import Memory, State, with_sampler_of
from ._reading import Reading, digest_indices
from ._samplers import BatchSampler, batched


def warn_of_other_samples(source: str) -> None:
    warn(
        f"The {source} gave other samples when it was read again up to the checkpoint, so some samples of this "
        "epoch may be lost or repeated, unless only their augmentation differs. For an exact resume, let it draw "
        "from a seeded generator that is its own attribute."
    )


def fresh_record(start: State) -> State:
    return {
        "start": start,  # The loader's memory when the pass began.
        "batches": 0,
        "samples": 0,
        "digest": 0,  # Of the indices given so far.
        "ahead": [],  # Batches of indices that the sampler has made and the script has not had.
        "drained": False,  # Whether the sampler has ended.
        "rewound": False,  # Whether `ahead` was dropped, which leaves the saved memory ahead of the place.
        "rest": None,  # After a change of size, the indices that all ranks share in the sampler's place.
        "mark": None,  # Of an iterable dataset that is read without workers.
        "seed": None,  # The workers'.
        "turn": 0,  # The worker that gives the next batch.
    }


def rewound(record: State) -> State:
    """Without the batches that are ahead, which the sampler will then make again."""
    return record | {"ahead": [], "drained": False, "rewound": True}


class Bookmark:
    """`notes` holds what each worker sent with the last batch that the script had from it, pickled."""

    def __init__(self, epoch: int, record: State, notes: list[bytes | None], memory: Memory, is_resumed: bool) -> None:
        self.epoch, self.notes, self.is_open = epoch, notes, True
        self._record, self._memory, self._is_resumed = dict(record), memory, is_resumed
        self._ahead: collections.deque[list[Any]] = collections.deque()
        self._unclaimed: collections.deque[list[Any]] = collections.deque()  # Of the saved `ahead`.
        self._reading: Reading | None = None

    def record(self) -> State:
        record = self._record | {"mark": self._reading and self._reading.mark()}
        ahead = [np.array(indices) for indices in (*self._ahead, *self._unclaimed) if _are_numbers(indices)]
        record |= {"ahead": ahead, "rewound": False}
        return record if len(ahead) == len(self._ahead) + len(self._unclaimed) else rewound(record)

    # Without workers

    def samples(self, dataset: Iterable[Any]) -> Reading:
        self._reading = Reading(dataset)
        if self._is_resumed:
            now = self._memory.take()
            try:
                self._memory.put(self._record["start"])
                is_same = self._reading.skip_to(self._record["mark"])
            finally:
                self._memory.put(now)
            if not is_same:
                warn_of_other_samples("IterableDataset")
        return self._reading

    def given_at_once(self, indices: list[Any]) -> list[Any]:
        self._count(self._ahead.popleft())
        return indices

    # With workers

    @property
    def turn(self) -> int:
        return self._record["turn"]

    def seed(self, draw: Callable[[], int]) -> int:
        if self._record["seed"] is None:
            self._record["seed"] = draw()
        return self._record["seed"]

    def given_by(self, worker: int, note: bytes | None) -> None:
        self.notes[worker] = note or self.notes[worker]
        self._record["turn"] = (worker + 1) % len(self.notes)
        if self._ahead:
            self._count(self._ahead.popleft())

    # The sampler

    def orders(self, sampler: Any) -> Iterator[list[Any]]:
        """Its batches of indices, from this place on."""
        record = self._record
        if record["rest"] is not None:
            bounds = step_bounds(record["rest"].size, sampler.nranks, sampler.batch_size, sampler.drop_last)
            source = deal(record["rest"], bounds[record["batches"] :], sampler.nranks, sampler.local_rank)
        elif self._is_resumed:
            self._unclaimed.extend(indices.tolist() for indices in record["ahead"])
            source = self._replayed(sampler)
        else:
            source = map(list, sampler)
        return iter(lambda: self._next_order(source), None)

    def _next_order(self, source: Iterator[list[Any]]) -> list[Any] | None:
        indices = self._unclaimed.popleft() if self._unclaimed else next(source, None)
        if indices is None:
            self._record["drained"] = True
        else:
            self._ahead.append(indices)
        return indices

    def _count(self, indices: list[Any]) -> None:
        record = self._record
        record["batches"] += 1
        record["samples"] += len(indices)
        record["digest"] = digest_indices(indices, record["digest"])

    def _replayed(self, sampler: Any) -> Iterator[list[Any]]:
        record, now = self._record, self._memory.take()
        try:
            self._memory.put(record["start"])
            if type(sampler).__iter__ is BatchSampler.__iter__:  # By samples, since the batch size may be another.
                indices = itertools.chain(iter(sampler.sampler))
                digest = 0
                for skipped in batched(itertools.islice(indices, record["samples"]), 1 << 16, False):
                    digest = digest_indices(skipped, digest)
                source = batched(indices, sampler.batch_size, sampler.drop_last)
            else:
                source, digest = _skip_samples(map(list, sampler), record["samples"])
            _consume(source, len(self._unclaimed) + record["drained"])
            if record["rewound"]:
                now = with_sampler_of(now, self._memory.take())
        finally:
            self._memory.put(now)
        if digest != record["digest"]:
            warn_of_other_samples("sampler")
        return iter(()) if record["drained"] else source


def _skip_samples(source: Iterator[list[Any]], count: int) -> tuple[Iterator[list[Any]], int]:
    """The batches after `count` samples, which may start with part of one, and the digest of those samples."""
    digest = 0
    while count > 0 and (indices := next(source, None)) is not None:
        digest = digest_indices(indices[:count], digest)
        if len(indices) > count:
            return itertools.chain([indices[count:]], source), digest
        count -= len(indices)
    return source, digest


def _consume(source: Iterator[Any], count: int) -> None:
    collections.deque(itertools.islice(source, count), maxlen=0)


def _are_numbers(indices: Sequence[Any]) -> bool:
    return all(isinstance(index, int | np.integer) and abs(int(index)) < 2**63 for index in indices)


def unpickled(notes: Sequence[bytes | None]) -> list[State | None]:
    return [None if note is None else pickle.loads(note) for note in notes]


def pickled(notes: Sequence[State | None]) -> list[bytes | None]:
    return [None if note is None else pickle.dumps(note) for note in notes]
