"""What a worker process does: it answers each request of its parent with one reply, in order."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core import random as streams
from ..core.place import CPU
from ._batches import Recipe
from ._datasets import IterableDataset
from ._failure import Failure
from ._memory import Memory, State
from ._reading import Reading

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from ._isolation import Inheritance
    from ._spool import Parcel, Spool

# How long a worker that is no longer wanted may take to finish its batch, so that it releases what it holds.
GRACE_SECONDS = 0.3


class WorkerInfo(NamedTuple):
    """`seed` is this worker's own in this pass, and `dataset` its own copy."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a DataLoader's worker, its `id`, `num_workers`, `seed` and `dataset`. Elsewhere, None."""
    return _info


class Start(NamedTuple):
    seed: int
    # Whether each reply should bring a note of this worker's state, for checkpoints.
    wants_notes: bool
    # The last note of the worker that this one takes over from.
    note: bytes | None


class Reply(NamedTuple):
    content: Parcel | Failure | None
    note: bytes | None
    # Whether an iterable dataset that was read again gave other samples.
    has_strayed: bool


class Request(NamedTuple):
    # Given in a worker's first request of each pass.
    start: Start | None
    # None asks for the next batch of an iterable dataset. Its content is None when there is no more.
    indices: Sequence[Any] | None


class Worker:
    def __init__(
        self, number: int, count: int, recipe: Recipe, init: Callable[[int], object] | None, spool: Spool
    ) -> None:
        self._number, self._count, self._recipe, self._init, self._spool = number, count, recipe, init, spool
        self._stream: Iterator[Any] = iter(())
        self._is_wanted = True
        self._start: Start | None = None  # Of a pass that has yet to begin.
        self._memory: Memory | None = None
        self._take_note: Callable[[], State] | None = None
        self._has_strayed = False

    def serve(self, line: Connection, inheritance: Inheritance) -> None:
        inheritance.isolate()
        requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(line, requests), daemon=True).start()
        while (request := requests.get()) and self._is_wanted:
            content: Parcel | Failure | None
            try:
                content = self._answer(pickle.loads(request))
            except Exception as error:
                content = Failure(error, self._number)
            note = None if self._take_note is None else pickle.dumps(self._take_note())
            reply, self._has_strayed = Reply(content, note, self._has_strayed), False
            with contextlib.suppress(AttributeError, OSError, ValueError):
                sys.stdout.flush()
            with contextlib.suppress(OSError):
                line.send_bytes(pickle.dumps(reply))

    def _listen(self, line: Connection, requests: queue.SimpleQueue[bytes]) -> None:
        """Reading all the time keeps the parent from blocking, and shows at once when it has hung up or died."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                requests.put(line.recv_bytes())
        self._is_wanted = False
        requests.put(b"")
        time.sleep(GRACE_SECONDS)
        os._exit(0)

    def _answer(self, request: Request) -> Parcel | None:
        if request.start is not None:
            self._start = request.start
        if self._start is not None:  # A worker gives no batch until its `worker_init_fn` has succeeded.
            self._begin_pass(self._start)
            self._start = None
        if request.indices is not None:
            return self._spool.write(self._recipe.at(request.indices, CPU))
        return next(map(self._spool.write, self._stream), None)

    def _begin_pass(self, start: Start) -> None:
        global _info
        _info = WorkerInfo(self._number, self._count, start.seed, self._recipe.dataset)
        _seed_generators(start.seed)
        if self._init is not None:
            self._init(self._number)
            self._init = None
        recipe = self._recipe._replace(dataset=self._followed(start)) if start.wants_notes else self._recipe
        self._stream = recipe.streamed(CPU)

    def _followed(self, start: Start) -> Reading:
        """Go on from the note, if there is one, and take notes from now on."""
        dataset, note = self._recipe.dataset, None if start.note is None else pickle.loads(start.note)
        memory = self._memory = self._memory or Memory(dataset, collate=self._recipe.collate, orders=False)
        reading, is_iterable = Reading(dataset), isinstance(dataset, IterableDataset)
        if note is not None and note["seed"] != start.seed:  # A persistent worker's, from an earlier pass.
            memory.put(note["now"])
            _seed_generators(start.seed)
            note = None
        first = (memory.take() if note is None else note["start"]) if is_iterable else None
        if note is not None:
            if first is not None:
                memory.put(first)
                self._has_strayed = not reading.skip_to(note["mark"])
            memory.put(note["now"])
        self._take_note = lambda: {"seed": start.seed, "start": first, "mark": reading.mark(), "now": memory.take()}
        return reading


def _seed_generators(seed: int) -> None:
    streams.seed(seed)
    random.seed(seed)
    np.random.seed([*divmod(seed, 2**32), 1])  # With Python's key, NumPy would draw the same numbers.
