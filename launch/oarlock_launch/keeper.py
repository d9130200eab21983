"""The parent of a rank. It relays the rank's output, says what becomes of it, and ends it with all it started.

It never blocks, and it has a deadline of its own: a launcher on another host may be cut off for good.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import time

from . import hydra, processes
from .link import BEAT_SECONDS, Clock, Link

_PIPE_BYTES = 1 << 16
_LONGEST_BACKLOG = 1 << 20
_LONGEST_TRACE_BACKLOG = 4 << 20  # Beyond it, the timeline gets a gap.
_FAREWELL_SECONDS = 3.0


class Keeper:
    def __init__(
        self, child: int, launcher: Link, rank: Link, pipes: dict[int, int], patience: float, files: list[str]
    ) -> None:
        """`pipes` gives the child's stream, 1 or 2, that each carries. `patience` is for a silent launcher."""
        self._child, self._launcher, self._rank, self._pipes, self._patience = child, launcher, rank, pipes, patience
        self._files = files
        self._group: int | None = child  # Until it is empty, when another process may get its number.
        self._clock, self._heard_at, self._beat_at = Clock(), 0.0, 0.0
        self._is_alive = self._is_wanted = True
        self._is_stopping = self._is_suspended = self._holds_output = self._was_signalled = False

    def run(self) -> None:
        with contextlib.suppress(OSError):  # The child does so too. Whoever is first, the group now exists.
            os.setpgid(self._child, self._child)
        self._rank.connection.setblocking(False)
        wakeup, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker)
        for number in (signal.SIGCHLD, *processes.STOP_SIGNALS):
            signal.signal(number, self._note_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, processes.STOP_SIGNALS)
        self._launcher.send("started")
        try:
            while self._is_wanted and self._launcher.is_open and self._clock.now - self._heard_at < self._patience:
                self._collect()
                self._attend(wakeup)
                self._keep_time()
        finally:
            self._end()

    def _note_signal(self, number: int, _frame: object) -> None:
        if number != signal.SIGCHLD:
            self._is_stopping = self._was_signalled = True

    def _attend(self, wakeup: int) -> None:
        launcher, rank = self._launcher, self._rank
        pipes = [] if self._holds_output or len(launcher.backlog) > _LONGEST_BACKLOG else list(self._pipes)
        sources = [wakeup, launcher.fileno(), *pipes, *[rank.fileno()] * rank.is_open]
        poll = select.poll()
        for source in sources:
            poll.register(source, select.POLLIN)
        for link in (launcher, rank):
            if link.backlog and link.is_open:
                poll.modify(link, select.POLLIN | select.POLLOUT)
        ready = dict(poll.poll(500 * BEAT_SECONDS))
        launcher.flush()
        rank.flush()
        if wakeup in ready:
            os.read(wakeup, 512)
        if any(pipe in ready for pipe in pipes) or rank.fileno() in ready:
            self._relay()
        for kind, *fields in launcher.receive():
            self._heard_at = self._clock.now
            self._obey(kind, *fields)

    def _keep_time(self) -> None:
        self._clock.tick()
        if not self._is_alive and not processes.signal_group(self._group, 0):
            self._group = None
        if self._was_signalled:
            self._was_signalled = False
            self._launcher.send("signalled")
        if self._is_suspended:
            self._heard_at = self._clock.now
        elif self._clock.now - self._beat_at >= BEAT_SECONDS:
            self._beat_at = self._clock.now
            self._launcher.send("beat")

    def _relay(self) -> None:
        """Output goes ahead of what the rank said after writing it."""
        messages = self._rank.receive() if self._rank.is_open else []
        for pipe, stream in list(self._pipes.items()):
            os.set_blocking(pipe, False)
            with contextlib.suppress(BlockingIOError):
                if data := os.read(pipe, _PIPE_BYTES):
                    self._launcher.send("output", stream, data.decode("latin-1"))
                else:
                    del self._pipes[pipe]
        for kind, *fields in messages:
            if kind == "joined":  # Every rank has read them. Later, a kill might take this process too.
                hydra.remove(self._files)
            if kind == "is stopping":  # The script's own handlers hide that from the code around it.
                self._rank.send("answer", kind, self._is_stopping)
            elif kind != "trace" or len(self._launcher.backlog) < _LONGEST_TRACE_BACKLOG:
                self._launcher.send(kind, *fields)

    def _obey(self, kind: str, *fields: int) -> None:
        if kind == "beat":
            self._holds_output = bool(fields[0])
        elif kind == "answer":
            self._rank.send(kind, *fields)
        elif kind == "clock":
            self._launcher.send("trace", kind, *fields, time.perf_counter_ns())
        elif kind == "end":
            self._is_wanted = False
        elif kind == "suspend":
            self._is_suspended = bool(fields[0])
            processes.signal_group(self._group, signal.SIGSTOP if self._is_suspended else signal.SIGCONT)
        elif kind == "stop" and self._is_alive:
            self._is_stopping = True
            # As from a terminal, Ctrl-C reaches subprocesses too. A save needs the loader's workers.
            (processes.signal_group if fields[0] == signal.SIGINT else os.kill)(self._child, fields[0])
        elif kind == "show stack" and self._is_alive:
            with contextlib.suppress(OSError):
                os.kill(fields[0] or self._child, processes.STACK_SIGNAL)

    def _collect(self) -> None:
        """Report each change in the child's state."""
        with contextlib.suppress(ChildProcessError):
            while (change := os.wait4(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                process, status, usage = change
                if process != self._child:
                    continue
                if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                    self._launcher.send("frozen", os.WIFSTOPPED(status) and not self._is_suspended)
                    continue
                self._is_alive = False
                self._relay()
                peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
                self._launcher.send("exit", os.waitstatus_to_exitcode(status), peak)

    def _end(self) -> None:
        if self._is_alive:
            os.kill(self._child, signal.SIGKILL)
            os.waitpid(self._child, 0)
        processes.end_descendants(self._group)
        hydra.remove(self._files)
        self._relay()
        if not self._is_wanted:
            self._launcher.connection.settimeout(_FAREWELL_SECONDS)
            self._launcher.flush()
