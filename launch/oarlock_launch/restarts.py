"""Run a job until an attempt succeeds, the restarts are used up, or the user asks for a stop."""

from __future__ import annotations

import contextlib
import itertools
import math
import resource
import signal
import time
from collections.abc import Callable
from typing import NoReturn

from .cluster import Cluster, Unreachable
from .console import Console
from .processes import STOP_SIGNALS
from .supervisor import Plan, Supervisor, handling

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_HEALTHY_SECONDS = 60.0  # After an attempt that lasted so long, the pauses start small again.
_LAST_WORDS_SECONDS = 2.0


class Stopped(BaseException):
    def __init__(self, number: int, is_explained: bool = False) -> None:
        self.number, self.is_explained = number, is_explained


def _raise_stopped(number: int, _frame: object) -> NoReturn:
    raise Stopped(number)


def interruptibly(work: Callable[[], int], console: Console) -> int:
    """The exit code of `work`, which a signal ends at once whenever no ranks run."""
    try:
        with handling(STOP_SIGNALS, _raise_stopped):
            code = work()
            console.drain(math.inf)
            return code
    except Stopped as stop:
        if not stop.is_explained:
            console.say(f"stopped by {signal.Signals(stop.number).name}.")
        return 128 + stop.number
    finally:
        console.drain(_LAST_WORDS_SECONDS)


def attempt(plan: Plan, cluster: Cluster, console: Console, restart: int = 0) -> int:
    _allow_descriptors(3 * cluster.size + 256)
    supervisor = Supervisor(plan, cluster, console, restart)
    code = supervisor.run()
    if code and supervisor.stopped_by is not None:
        raise Stopped(supervisor.stopped_by, is_explained=True)
    return code


def run(plan: Plan, survey: Callable[[], Cluster], console: Console, most_restarts: int) -> int:
    pause = _FIRST_PAUSE
    for restart in itertools.count():
        began = time.monotonic()
        try:
            code = attempt(plan, survey(), console, restart)
        except Unreachable as error:
            console.say(str(error))
            code = 1
            if not restart:  # Only a host that has worked is likely to come back.
                break
        if not code or restart == most_restarts:
            break
        if time.monotonic() - began > _HEALTHY_SECONDS:
            pause = _FIRST_PAUSE
        console.say(f"restart {restart + 1} of {most_restarts} in {pause:g} s.")
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    if code and restart:
        console.say(f"giving up after {restart} restart{'s' * (restart > 1)}.")
    return code


def _allow_descriptors(count: int) -> None:
    """The usual limit is too low for the links and logs of a few hundred ranks."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
