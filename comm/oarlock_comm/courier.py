"""The thread that keeps transfers between hosts moving while backward computes.

MPI moves data only inside its calls, and a blocking call spins on a core that backward needs. So this thread calls
in briefly and sleeps, while the kernel's socket buffers keep the link busy. With nothing under way it is parked.
"""

from __future__ import annotations

import atexit
import threading
import time
import weakref
from typing import Protocol

from mpi4py import MPI

# Each round costs backward some time, and each pause delays a message, so pauses grow with the age of the pass.
# A gigabit link moves 750 KB in the longest, which a socket's buffers hold.
_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _SHARE_OF_AGE = 1e-3, 6e-3, 1 / 16
# A round that takes this long has found those buffers full, so the link is a fast one and the next round comes soon.
_FULL_ROUND_SECONDS, _SHORT_PAUSE_SECONDS = 5e-4, 1e-4
_PARTING_SECONDS = 5.0


class Load(Protocol):
    begun_at: float  # By `time.monotonic`.

    def carry_on(self) -> bool:
        """Do what can be done without waiting, and say whether more is to come. It must not raise."""


class _Courier:
    def __init__(self) -> None:
        # Weak, so that the buckets of a failed pass are forgotten when their owner drops them.
        self._loads: set[weakref.ref[Load]] = set()
        self._called = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_dismissed = False

    def take(self, load: Load) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="oarlock-courier", daemon=True)
            self._thread.start()
            atexit.register(self._dismiss, self._thread)  # It runs before the job's own, which ends MPI.
        self._loads.add(weakref.ref(load))
        self._called.set()

    def _run(self) -> None:
        pause = _PAUSE_SECONDS
        while self._called.wait() and not self._is_dismissed:
            time.sleep(pause)
            self._called.clear()
            start = time.thread_time()
            age = min(map(self._attend, self._loads.copy()), default=0.0)
            pause = min(max(_PAUSE_SECONDS, age * _SHARE_OF_AGE), _LONGEST_PAUSE_SECONDS)
            if time.thread_time() - start > _FULL_ROUND_SECONDS:
                pause = _SHORT_PAUSE_SECONDS
            if self._loads or self._is_dismissed:
                self._called.set()

    def _attend(self, reference: weakref.ref[Load]) -> float:
        """Returns the age of the load's pass."""
        self._loads.discard(reference)  # First, so that a `take` in the meantime is not lost.
        if (load := reference()) is None or MPI.Is_finalized():
            return 0.0
        if load.carry_on():
            self._loads.add(reference)
        return time.monotonic() - load.begun_at

    def _dismiss(self, thread: threading.Thread) -> None:
        self._is_dismissed = True
        if thread.is_alive():  # In a fork it is not.
            self._called.set()
            thread.join(_PARTING_SECONDS)


take = _Courier().take


def is_allowed() -> bool:
    """A script that starts MPI itself, or a site's library, may admit only one thread."""
    return MPI.Query_thread() == MPI.THREAD_MULTIPLE
