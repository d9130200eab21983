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
from ._failure import Failure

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


class Request(NamedTuple):
    # Given in a worker's first request of each pass.
    seed: int | None
    # None asks for the next batch of an iterable dataset. The reply is None when there is no more.
    indices: Sequence[Any] | None


class Worker:
    def __init__(
        self, number: int, count: int, recipe: Recipe, init: Callable[[int], object] | None, spool: Spool
    ) -> None:
        self._number, self._count, self._recipe, self._init, self._spool = number, count, recipe, init, spool
        self._stream: Iterator[Any] = iter(())
        self._is_wanted = True
        self._seed: int | None = None  # Of a pass that has yet to begin.

    def serve(self, line: Connection, inheritance: Inheritance) -> None:
        inheritance.isolate()
        requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(line, requests), daemon=True).start()
        while (request := requests.get()) and self._is_wanted:
            reply: Parcel | Failure | None
            try:
                reply = self._answer(pickle.loads(request))
            except Exception as error:
                reply = Failure(error, self._number)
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
        if request.seed is not None:
            self._seed = request.seed
        if self._seed is not None:  # A worker gives no batch until its `worker_init_fn` has succeeded.
            self._begin_pass(self._seed)
            self._seed = None
        if request.indices is not None:
            return self._spool.write(self._recipe.at(request.indices, CPU))
        return next(map(self._spool.write, self._stream), None)

    def _begin_pass(self, seed: int) -> None:
        global _info
        _info = WorkerInfo(self._number, self._count, seed, self._recipe.dataset)
        streams.seed(seed)
        random.seed(seed)
        np.random.seed([*divmod(seed, 2**32), 1])  # With Python's key, NumPy would draw the same numbers.
        if self._init is not None:
            self._init(self._number)
            self._init = None
        self._stream = self._recipe.streamed(CPU)
