"""Run mpiexec, follow what the ranks report, and end the job when one fails or the user asks."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from . import records
from .console import Console

_POLL_SECONDS = 0.1
# How long the remaining ranks may run after one has failed, and after the user has asked for a stop.
_FAILURE_SECONDS = 1.5
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
_PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _describe(code: int) -> str:
    if code >= 0:
        return f"failed with exit code {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}" + (", perhaps for lack of memory" if -code == signal.SIGKILL else "")


class Supervisor:
    def __init__(self, ranks: int, console: Console, grace: float) -> None:
        self._grace = grace
        self._ranks, self._console = ranks, console
        self._codes: dict[int, int] = {}  # In the order in which the ranks ended.
        self._remarks: list[str] = []  # What mpiexec itself printed.
        self.stopped_by: signal.Signals | None = None
        self._deadline = float("inf")

    def run(self, arguments: Sequence[str], environment: Mapping[str, str]) -> int:
        own_input = os.open(os.devnull, os.O_RDONLY) if sys.stdin is None else os.dup(0)
        # In a session of its own, so that Ctrl-C reaches the ranks once, through us.
        self._mpiexec = subprocess.Popen(
            arguments,
            env={**environment, records.INPUT_VARIABLE: str(own_input)},
            pass_fds=[own_input],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=_die_with_parent,
        )
        for number in _STOPS:
            if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # As under nohup.
                signal.signal(number, self._pass_on)
        try:
            self._follow()
        finally:
            self._mpiexec.kill()  # Its helpers end the ranks when it goes.
            self._mpiexec.wait()
        for rank in range(self._ranks):
            self._console.flush(rank)
        return self._verdict()

    def _pass_on(self, number: int, _frame: object) -> None:
        kind = signal.Signals(number)
        if kind in _STOPS:
            insists = kind == self.stopped_by == signal.SIGINT
            self._end_within(0 if insists else 5.0 if kind == signal.SIGINT else self._grace)
            if self.stopped_by is not None:
                return
            self.stopped_by = kind
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._mpiexec.pid, signal.SIGTERM if kind == signal.SIGHUP else kind)

    def _end_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def _follow(self) -> None:
        assert self._mpiexec.stdout is not None
        pipe, unfinished = self._mpiexec.stdout.fileno(), b""
        while time.monotonic() < self._deadline:
            if not select.select([pipe], [], [], _POLL_SECONDS)[0]:
                if self._mpiexec.poll() is not None:
                    return
                continue
            data = os.read(pipe, 1 << 16)
            if not data:
                return
            *lines, unfinished = (unfinished + data).split(b"\n")
            for line in lines:
                self._take(line)

    def _take(self, line: bytes) -> None:
        record = records.decode(line)
        if record is None:
            self._remarks.append(line.decode(errors="replace").strip())
        elif record.kind != records.EXIT:
            self._console.show(*record)
        else:
            self._console.flush(record.rank)
            code = self._codes[record.rank] = int(record.payload)
            if len(self._codes) == self._ranks:
                self._end_within(0 if self.stopped_by or any(self._codes.values()) else _FAILURE_SECONDS)
            elif code and self.stopped_by is None:
                self._end_within(_FAILURE_SECONDS)

    def _verdict(self) -> int:
        """Say how the job ended, and return the exit code: 0 only if every rank reported 0."""
        failures = [(rank, code) for rank, code in self._codes.items() if code]
        missing = [rank for rank in range(self._ranks) if rank not in self._codes]
        if not failures and not missing:
            return 0
        if self.stopped_by is not None:
            self._console.say(f"stopped by {self.stopped_by.name}.")
            return 128 + self.stopped_by
        if failures:
            rank, code = failures[0]
            log = self._console.log_path(rank)
            where = f"Its log is {log}." if log else f"Its output is above, after [rank {rank}]."
            self._console.say(f"rank {rank} {_describe(code)}, so the job was ended. {where}")
            return code if code > 0 else 128 - code
        for remark in filter(None, self._remarks):
            self._console.say(f"mpiexec: {remark}")
        left = f", after rank {list(self._codes)[-1]} left without telling them" if self._codes else ""
        self._console.say(f"mpiexec ended ranks {missing} before they finished{left}.")
        return 1
