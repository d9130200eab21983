"""Start a loader's workers, deal batches out to them, and end them.

The parent decides which indices make each batch, and the workers take them in turn, so the order of batches and
their random numbers do not depend on timing. It needs no thread: what is ready waits in each worker's spool.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import multiprocessing
import multiprocessing.util
import os
import pickle
import select
import signal
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from ..core.random import replica_stream
from ._batches import Recipe
from ._bookmark import Bookmark, warn_of_other_samples
from ._failure import Failure
from ._isolation import GROUP_SIGNALS, Inheritance
from ._spool import Spool
from ._worker import GRACE_SECONDS, Reply, Request, Start, Worker

_CHECK_MILLISECONDS = 100
# The guard sees nothing if every rank waits for its data, or if there is only one.
_FIRST_WARNING_SECONDS = 60.0


class _Handle:
    """The parent's side of one worker."""

    def __init__(self, number: int, spool: Spool) -> None:
        self.number, self.spool = number, spool
        self.line, self.far_end = multiprocessing.Pipe()
        self.arrivals = select.poll()
        self.arrivals.register(self.line, select.POLLIN)
        self.process: multiprocessing.process.BaseProcess | None = None
        self.next_start: Start | None = None  # Goes with the next request.
        self.is_new = True

    def start(self, worker: Worker, inheritance: Inheritance) -> None:
        def serve() -> None:
            _handles.discard(self)
            self.line.close()
            worker.serve(self.far_end, inheritance)

        self.process = multiprocessing.get_context("fork").Process(target=serve, name=f"loader-{self.number}")
        self.process.start()
        self.far_end.close()
        _handles.add(self)

    def hang_up(self) -> None:
        for end in (self.line, self.far_end, self.spool):
            end.close()

    def death(self) -> RuntimeError:
        assert self.process is not None
        self.process.join(1)
        code = self.process.exitcode
        if code is None:
            cause = "has closed its connection"
        elif code >= 0:
            cause = f"exited with status {code}"
        else:
            cause = f"was killed by {next((each.name for each in signal.Signals if each == -code), f'signal {-code}')}"
        cure = (
            "The system does that when it is out of memory: lower num_workers, prefetch_factor or batch_size"
            if code == -signal.SIGKILL
            else "To debug the dataset, pass num_workers=0"
        )
        return RuntimeError(f"DataLoader worker {self.number} (pid {self.process.pid}) {cause}. {cure}.")


_handles: weakref.WeakSet[_Handle] = weakref.WeakSet()


def _hang_up_all() -> None:
    """A worker ends when its line closes, so no other fork may keep that open."""
    for handle in list(_handles):
        handle.hang_up()


os.register_at_fork(after_in_child=_hang_up_all)


def _stop(handles: list[_Handle]) -> None:
    for handle in handles:
        handle.hang_up()
    processes = [handle.process for handle in handles if handle.process is not None and handle.process.pid]
    deadline = time.monotonic() + 2 * GRACE_SECONDS
    try:
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()
            with contextlib.suppress(ValueError):  # With SIGCHLD ignored, nobody learns that it has ended.
                process.close()


def _draw_seed() -> int:
    """From the replica's stream, so that ranks differ and the shared one moves as it would without workers."""
    return int(replica_stream().integers(2**62))


class Pool:
    def __init__(
        self, recipe: Recipe, size: int, prefetch: int, in_memory: bool, init: Callable[[int], object] | None
    ) -> None:
        self._prefetch = prefetch
        self._handles: list[_Handle] = []
        self._awaited: collections.deque[_Handle] = collections.deque()  # One for each request that has no reply yet.
        # It also runs when the pool is collected and at exit, but never in a fork.
        self.close = multiprocessing.util.Finalize(self, _stop, (self._handles,), exitpriority=20)
        inheritance = Inheritance()
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, GROUP_SIGNALS)  # Until a worker has its own handlers.
        try:
            for number in range(size):
                handle = _Handle(number, Spool(prefetch, in_memory))
                self._handles.append(handle)
                handle.start(Worker(number, size, recipe, init, handle.spool), inheritance)
        except BaseException:
            self.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    @property
    def is_open(self) -> bool:
        """False in a fork, too."""
        return not self._handles[0].line.closed

    def run(
        self, orders: Iterator[Sequence[Any] | None], timeout: float, bookmark: Bookmark | None
    ) -> Generator[Any, None, None]:
        """One pass. It yields None once the workers are under way, and then each batch or its Failure."""
        while self._awaited:  # The pass before was left early.
            self._receive(self._awaited.popleft(), timeout)
        seed, turn = (_draw_seed(), 0) if bookmark is None else (bookmark.seed(_draw_seed), bookmark.turn)
        for handle in self._handles:
            note = bookmark.notes[handle.number] if bookmark is not None and handle.is_new else None
            handle.next_start = Start(seed + handle.number, bookmark is not None, note)
        in_turn = self._handles[turn:] + self._handles[:turn]
        for handle, indices in zip(in_turn * self._prefetch, orders, strict=False):
            self._ask(handle, indices)
        yield None
        while self._awaited:
            handle = self._awaited.popleft()
            content, note, has_strayed = self._receive(handle, timeout)
            if has_strayed:
                warn_of_other_samples("IterableDataset")
            if bookmark is not None:
                bookmark.given_by(handle.number, note)
            if content is not None:
                batch = content if isinstance(content, Failure) else handle.spool.read(content)
                for indices in itertools.islice(orders, 1):
                    self._ask(handle, indices)
                yield batch

    def _ask(self, handle: _Handle, indices: Sequence[Any] | None) -> None:
        request = pickle.dumps(Request(handle.next_start, indices))
        handle.next_start, handle.is_new = None, False
        self._awaited.append(handle)
        try:
            handle.line.send_bytes(request)
        except ConnectionError:
            raise handle.death() from None

    def _receive(self, handle: _Handle, timeout: float) -> Reply:
        began, warn_after = time.monotonic(), _FIRST_WARNING_SECONDS
        self._require_all_alive()
        while not handle.arrivals.poll(_CHECK_MILLISECONDS):
            self._require_all_alive()
            if (waited := time.monotonic() - began) > warn_after:
                warn_after = 4 * waited
                line = f"oarlock: warning: waiting for DataLoader worker {handle.number}, for {waited:.0f} s now"
                with contextlib.suppress(OSError):
                    os.write(2, f"{line}. With num_workers=0, Ctrl-C shows where the dataset waits.\n".encode())
            if 0 < timeout < waited:
                raise RuntimeError(
                    f"DataLoader timed out: worker {handle.number} gave no batch in {timeout} seconds. "
                    "Raise timeout, or pass num_workers=0 to see where the dataset waits."
                )
        try:
            return pickle.loads(handle.line.recv_bytes())
        except (EOFError, ConnectionError):
            raise handle.death() from None

    def _require_all_alive(self) -> None:
        for handle in self._handles:
            if handle.process is not None and handle.process.exitcode is not None:
                raise handle.death()
