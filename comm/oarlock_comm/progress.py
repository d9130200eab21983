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
_BACKGROUND_PAUSE = 5e-5
_UNYIELDING_SECONDS = 2e-5  # Most waits in a small step end by then, and a system call would slow the answer.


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

    def __init__(self, ranks: Sequence[int], timeout: float, parent: Progress | None = None, name: str = "") -> None:
        self.ranks, self.timeout = list(ranks), timeout
        self.key: str = "world" if parent is None else f"{parent.key}/{name or parent.number}"
        self.groups: dict[str, Progress] = {} if parent is None else parent.groups
        self.number: int = 0
        # Of a collective that has begun, until the ranks have left it together.
        self.open: Signature | None = None
        self.in_use = threading.Lock()
        self.alarm: Alarm | None = None
        # Of calls in the background: how many are still to end, the line that started this one, and who waits.
        self.pending = 0
        self.site = ""
        self.waiters: list[object] = []

    @property
    def is_awaited(self) -> bool:
        """A call that the program is not waiting for takes no core from it, and cannot time out."""
        return not self.pending or bool(self.waiters)

    def require_free(self) -> None:
        if self.open is None:
            return
        if self.in_use.locked():
            raise RuntimeError("This group is already in a collective. Give each thread its own: new_group().")
        raise RuntimeError("An earlier collective was cut short, so the ranks are out of step. Restart the job.")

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
            if waited >= busy_seconds:
                time.sleep(min(waited / 100, 0.01))
            elif not self.is_awaited:
                time.sleep(_BACKGROUND_PAUSE)
            elif waited >= _UNYIELDING_SECONDS:
                os.sched_yield()
