"""Calls that run in the background, in the order in which they were started.

Each sequence of calls has a thread of its own while it has work. So no sequence waits for another, whatever the
order in which the ranks start them, and data moves while the program computes. A failure that nobody has waited for
is raised by the next call that needs the sequence, or at the end of the program.
"""

from __future__ import annotations

import collections
import contextlib
import os
import queue
import threading
from collections.abc import Callable

from . import guard
from .progress import Progress
from .spans import COMMUNICATION, span

_IDLE_SECONDS = 1.0  # After this long without work the thread ends.

_in_use: dict[Backlog, None] = {}
os.register_at_fork(after_in_child=_in_use.clear)


class Task:
    """A call that may still be under way. Until it is complete, leave its tensors alone."""

    def __init__(self, backlog: Backlog | None = None) -> None:
        self._backlog = backlog
        self._error: BaseException | None = None
        self._ended = threading.Event()
        if backlog is None:
            self._ended.set()

    def wait(self) -> bool:
        """Wait for the call to end, and raise its error if it has failed."""
        if self._backlog is not None:
            self._backlog.settle(self)
        return True

    def is_completed(self) -> bool:
        """Whether it has ended. If it has failed, this raises too."""
        return self._ended.is_set() and self.wait()


DONE = Task()


class Backlog:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        # Tasks that are still to end, or whose failure has not been raised.
        self.tasks: collections.deque[Task] = collections.deque()
        self._work: queue.SimpleQueue[tuple[Task, Callable[[], object], str]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @property
    def is_here(self) -> bool:
        """Whether the caller is the thread that does its work."""
        return self._thread is threading.current_thread()

    @property
    def is_elsewhere(self) -> bool:
        """Whether it has work, and the caller is not the one doing it."""
        return self._progress.pending > 0 and not self.is_here

    def start(self, work: Callable[[], object]) -> Task:
        task = Task(self)
        if self.tasks:
            with self._lock:
                first = self.tasks[0] if self.tasks else DONE
            first.is_completed()
        with self._lock:
            _in_use[self] = None
            self.tasks.append(task)
            self._progress.pending += 1
            self._work.put((task, work, guard.call_site()))
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="oarlock-backlog", daemon=True)
                self._thread.start()
        return task

    def _serve(self) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                self._do(*self._work.get(timeout=_IDLE_SECONDS))
                continue
            with self._lock:
                if self._work.empty():
                    self._thread = None
                    return

    def _do(self, task: Task, work: Callable[[], object], site: str) -> None:
        guard.origin.site = self._progress.site = site
        try:
            work()
        except BaseException as error:
            task._error = error
        with self._lock:
            self._progress.site = ""
            self._progress.pending -= 1
            if task._error is None:
                self.tasks.remove(task)
            task._ended.set()

    @span(COMMUNICATION, "a background call")
    def settle(self, task: Task) -> None:
        if not task._ended.is_set():
            if self not in _in_use:
                raise RuntimeError("A forked process cannot wait for a task of its parent's. Wait before forking.")
            self._progress.waiters.append(task)
            try:
                task._ended.wait()
            finally:
                self._progress.waiters.remove(task)
        if task._error is not None:
            with self._lock, contextlib.suppress(ValueError):
                self.tasks.remove(task)
            raise task._error

    def drain(self) -> None:
        """Wait for all that has been started. The background's own calls have their turn already."""
        if self.tasks and not self.is_here:
            with self._lock:
                tasks = list(self.tasks)
            for task in tasks:
                self.settle(task)


def drain_all() -> None:
    for backlog in list(_in_use):
        backlog.drain()
