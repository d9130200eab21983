"""How far this rank has come in a group's collectives, and the one way to wait for other ranks.

A waiting rank keeps no time. The watch does, on its own thread, and raises the alarm.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .guard import Absence, Signature

Chore = Callable[[], None] | None

BUSY_SECONDS = 0.02


class Alarm(NamedTuple):
    number: int
    seconds: float
    absence: Absence


class Late(Exception):
    """The watch has given up on the collective under way."""

    def __init__(self, alarm: Alarm) -> None:
        self.alarm = alarm


class Progress:
    """`key` is the group's name on all of its `ranks`. `groups` has every group that this rank is in."""

    def __init__(self, ranks: Sequence[int], timeout: float, parent: Progress | None = None) -> None:
        self.ranks, self.timeout = list(ranks), timeout
        self.key: str = "world" if parent is None else f"{parent.key}/{parent.number}"
        self.groups: dict[str, Progress] = {} if parent is None else parent.groups
        self.number: int = 0
        # Of a collective that has begun, until the ranks have left it together.
        self.open: Signature | None = None
        self.in_use = threading.Lock()
        self.alarm: Alarm | None = None

    def enlist(self) -> None:
        self.groups[self.key] = self

    def wait(self, is_ready: Callable[[], bool], meanwhile: Chore = None, busy_seconds: float = BUSY_SECONDS) -> None:
        """Poll until `is_ready()`.

        Polling in Python keeps signal handlers running. Yielding lets a late rank have this core if there are
        more ranks than cores, and a long wait sleeps for a hundredth of its length at a time.
        """
        start = time.monotonic()
        while not is_ready():
            if meanwhile is not None:
                meanwhile()
            if (alarm := self.alarm) is not None and alarm.number == self.number:
                raise Late(alarm)
            waited = time.monotonic() - start
            if waited < busy_seconds:
                os.sched_yield()
            else:
                time.sleep(min(waited / 100, 0.01))
