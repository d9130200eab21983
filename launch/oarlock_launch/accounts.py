"""Where each rank's time went, without start-up, compiling, and waiting for a rank that compiles."""

from __future__ import annotations

import bisect
import dataclasses
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

from .clocks import HostClock

_MOST_INTERVALS = 4096


@dataclasses.dataclass
class Account:
    """One rank's, over all attempts. Times are in seconds."""

    host: str
    steps: int = 0
    spent: defaultdict[str, float] = dataclasses.field(default_factory=lambda: defaultdict(float))
    # What is left out of `spent`.
    starting: float = 0.0
    compiling: float = 0.0
    ending: float = 0.0
    # For how long it had no core, of the time in which that was watched.
    queued: float = 0.0
    watched: float = 0.0

    @property
    def total(self) -> float:
        return sum(self.spent.values())


class Books:
    """One attempt's sums, from the readings of `oarlock_comm.span_reports.Ledger`."""

    def __init__(self, began: int, clocks: Sequence[HostClock]) -> None:
        self._began, self._clocks = began, clocks
        self._readings: dict[int, dict[str, Any]] = {}
        self._compiling: deque[tuple[int, int]] = deque(maxlen=_MOST_INTERVALS)
        self._waits: deque[tuple[int, int, int, str]] = deque()  # Until all ranks have told of that time.
        # By the rank, the category, and whether the wait fell among the rank's steps.
        self._excused: defaultdict[tuple[int, str, bool], int] = defaultdict(int)

    @property
    def has_steps(self) -> bool:
        return any(map(self._steps, self._readings))

    def _steps(self, rank: int) -> int:
        readings = self._readings[rank]
        return readings["ended"]["steps"] - readings["started"]["steps"] if "started" in readings else 0

    def add(self, rank: int, readings: dict[str, Any], intervals: Iterable[tuple[int, int, str]]) -> None:
        if readings:
            self._readings[rank] = readings
        here = self._clocks[rank].here
        for start, end, category in intervals:
            if category == "compiling":
                self._compiling.append((here(start), here(end)))
            else:
                self._waits.append((rank, start, end, category))
        if len(self._waits) > (room := _MOST_INTERVALS + 256 * len(self._clocks)):
            self._excuse(room // 2)

    def _excuse(self, count: int, is_final: bool = False) -> None:
        """Settle the oldest waits."""
        merged: list[list[int]] = []
        for start, end in sorted(self._compiling):
            if merged and start <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], end)
            else:
                merged.append([start, end])
        starts, ends = [start for start, _ in merged], [end for _, end in merged]
        for _ in range(count):
            rank, start, end, category = self._waits.popleft()
            readings, here = self._readings[rank], self._clocks[rank].here
            has_started = "started" in readings and start >= readings["started"]["at"]
            is_among_steps = has_started and (not is_final or end <= readings["ended"]["at"])
            start, end = here(start), here(end)
            for low, high in merged[bisect.bisect(ends, start) : bisect.bisect(starts, end)]:
                self._excused[rank, category, is_among_steps] += min(end, high) - max(start, low)

    def enter(self, accounts: dict[int, Account], only_steps: bool) -> None:
        """Add this attempt to `accounts`: its steps, or in a job that has none, all from a rank's first span on."""
        self._excuse(len(self._waits), is_final=True)
        for rank, readings in self._readings.items():
            account, here = accounts[rank], self._clocks[rank].here
            if only_steps and not self._steps(rank):
                account.starting += (here(readings["last"]["at"]) - self._began) / 1e9
                continue
            first, last = (readings[key] for key in (("started", "ended") if only_steps else ("first", "last")))
            account.steps += self._steps(rank)
            account.starting += (here(first["at"]) - self._began) / 1e9
            account.ending += (readings["last"]["at"] - last["at"]) / 1e9
            for category, until in last["spent"].items():
                spent = until - first["spent"][category]
                excused = self._excused[rank, category, True] + self._excused[rank, category, False] * (not only_steps)
                excused = spent if category == "compiling" else min(spent, excused)
                account.spent[category] += (spent - excused) / 1e9
                account.compiling += excused / 1e9
            if first["queued"] and last["queued"]:
                account.watched += (last["queued"][0] - first["queued"][0]) / 1e9
                account.queued += (last["queued"][1] - first["queued"][1]) / 1e9
