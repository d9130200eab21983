"""Send a traced rank's marks to the launcher twice a second, with running sums of where its time went.

So the rank holds next to nothing, the launcher may drop marks and still know the sums, and a rank that hangs or
is killed has told nearly all.
"""

from __future__ import annotations

import atexit
import base64
import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from . import spans
from .spans import CATEGORIES, CHECKPOINT, COMMUNICATION, COMPILING, OPTIMIZER, OTHER, WAITING

_PAUSE_SECONDS = 0.5  # Less than a failed job lingers, so the other ranks still tell where they wait.
_MARK = np.dtype([("time", "<i8"), ("track", "<i2"), ("code", "<i2")])
_MARKS_A_MESSAGE = 2048
# A rank may spend the second step waiting for what another does once, in the first.
_STARTING_STEPS = 2
_LONG_WAIT = 2_000_000  # Nanoseconds, like all times here.
_MOST_INTERVALS = 1000


class Ledger:
    """Sums up the main track. Time belongs to the innermost span, and a step ends with the optimizer's."""

    def __init__(self) -> None:
        self._last: tuple[int, int] | None = None  # The newest mark's time, and the code that holds since.
        self._spent, self._steps = np.zeros(len(CATEGORIES)), 0
        # The sums as they stood at the "first" and "last" marks, and where the steps have "started" and "ended".
        self.readings: dict[str, dict[str, Any]] = {}

    def add(self, times: np.ndarray, codes: np.ndarray) -> list[tuple[int, int, str]]:
        """Returns when the rank compiled, and when it may have waited for another that did."""
        if not times.size:
            return []
        since, code = self._last or (times[0], OTHER)
        edges, states = np.append(since, times), np.append(code, np.where(codes < 0, ~codes, codes))
        before = np.array([category for category, _ in spans.legend])[states[:-1]]  # Each mark.
        lengths, step_ends = np.diff(edges), np.flatnonzero((codes < 0) & (before == OPTIMIZER))

        def spent_until(mark: int) -> np.ndarray:
            return self._spent + np.bincount(before[: mark + 1], lengths[: mark + 1], len(CATEGORIES))

        def reading(mark: int) -> dict[str, Any]:
            steps = self._steps + int(np.count_nonzero(step_ends <= mark))
            spent = dict(zip(CATEGORIES, spent_until(mark).tolist(), strict=True))
            return {"at": int(times[mark]), "steps": steps, "spent": spent, "queued": queued}

        queued = _queued()
        if self._last is None:
            self.readings["first"] = reading(0)
        if self._steps < _STARTING_STEPS <= self._steps + step_ends.size:
            self.readings["started"] = reading(step_ends[_STARTING_STEPS - self._steps - 1])
        if step_ends.size:
            self.readings["ended"] = reading(step_ends[-1])
        self.readings["last"] = reading(times.size - 1)
        self._last, self._spent = (edges[-1], states[-1]), spent_until(times.size - 1)
        self._steps += step_ends.size

        is_held_up = np.isin(before, (COMMUNICATION, WAITING, CHECKPOINT)) & (lengths > _LONG_WAIT)
        notable = np.flatnonzero(is_held_up | (before == COMPILING))
        longest = notable[np.argsort(lengths[notable])[-_MOST_INTERVALS:]]
        return [(int(edges[mark]), int(edges[mark + 1]), CATEGORIES[before[mark]]) for mark in longest]


def _queued() -> tuple[int, int] | None:
    """The time now, and for how long in all the main thread has been ready to run but had no core. Linux knows."""
    with contextlib.suppress(OSError, ValueError, IndexError), open("/proc/self/schedstat") as file:
        return spans.now(), int(file.read().split()[1])
    return None


class _Reporter:
    def __init__(self, tell: Callable[..., None]) -> None:
        self._tell, self._ledger, self._owner = tell, Ledger(), os.getpid()
        self._marks_sent = self._spans_sent = 0
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._run, name="oarlock-trace", daemon=True)
        self._thread.start()
        atexit.register(self._close)

    def _run(self) -> None:
        while not self._is_over.wait(_PAUSE_SECONDS):
            self._report()

    def _close(self) -> None:
        if os.getpid() == self._owner:
            self._is_over.set()
            self._thread.join()
            self._report()
            spans.discard_marks()

    def _report(self) -> None:
        count = len(spans.marks)
        times, tracks, codes = np.fromiter(spans.marks, np.int64, count).reshape(-1, 3).T
        del spans.marks[:count]
        marks = np.empty(times.size, _MARK)
        marks["time"], marks["track"], marks["code"] = times, tracks, codes
        for first in range(0, marks.size, _MARKS_A_MESSAGE):
            self._send(marks[first : first + _MARKS_A_MESSAGE])
        is_main = tracks == spans.MAIN.number
        intervals = self._ledger.add(times[is_main], codes[is_main])
        self._tell("trace", "sums", spans.now(), self._spans_sent, self._ledger.readings, intervals)

    def _send(self, marks: np.ndarray) -> None:
        """A message explains itself, because the one before may have been dropped."""
        begun = marks[marks["code"] >= 0]
        legend = [(code, CATEGORIES[spans.legend[code][0]], spans.legend[code][1]) for code in _distinct(begun["code"])]
        tracks = [(number, spans.tracks[number].name) for number in _distinct(begun["track"])]
        self._tell("trace", "marks", self._marks_sent, legend, tracks, base64.b64encode(marks.tobytes()).decode())
        self._marks_sent += marks.size
        self._spans_sent += begun.size


def _distinct(numbers: np.ndarray) -> list[int]:
    return np.flatnonzero(np.bincount(numbers)).tolist()


def report_to(tell: Callable[..., None] | None) -> None:
    """`tell` reaches the launcher. It is None in a subprocess that has only inherited a rank's environment."""
    if tell is None:
        spans.discard_marks()
    else:
        _Reporter(tell)
