"""What a group needs from the way its bytes travel, and the one way to wait for other ranks."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

SUM, MAX, MIN, PROD, AVG = range(5)
REDUCTION_NAMES = ("SUM", "MAX", "MIN", "PROD", "AVG")

BucketSpec = tuple[np.dtype, int, Any]  # The dtype, the number of elements, and NumPy or CuPy.
Chore = Callable[[], None] | None

BUSY_SECONDS = 0.02


def gpu_library(specs: Sequence[BucketSpec]) -> Any:
    """CuPy, if any of the buckets is on a GPU."""
    return next((library for _, _, library in specs if library is not np), None)


class Disagreement(Exception):
    """The ranks' digests differ. Every rank raises this, before any buffer changes."""


class Late(Exception):
    """The timeout passed. `ranks` are the missing members, if the transport can tell."""

    def __init__(self, ranks: Sequence[int] = ()) -> None:
        self.ranks = ranks


def wait(
    is_ready: Callable[[], bool], timeout: float, meanwhile: Chore = None, busy_seconds: float = BUSY_SECONDS
) -> bool:
    """Poll until `is_ready()`, or return False after `timeout`.

    Polling in Python keeps signal handlers running. Yielding lets a late rank have this core if there are
    more ranks than cores, and a long wait sleeps for a hundredth of its length at a time.
    """
    start = time.monotonic()
    while not is_ready():
        if meanwhile is not None:
            meanwhile()
        waited = time.monotonic() - start
        if waited > timeout:
            return False
        if waited < busy_seconds:
            os.sched_yield()
        else:
            time.sleep(min(waited / 100, 0.01))
    return True


class Buckets(Protocol):
    """Flat arrays that are averaged in place, one after the other, in each of many passes.

    Those in host memory lie in order in one block.
    """

    arrays: list[Any]

    def begin(self, digest: int) -> None:
        """Open a pass. No array changes unless every rank opens it with the same digest."""

    def start_next(self) -> None:
        """Hand over the next array, and never wait. It must not be touched until `finish` returns."""

    def advance(self) -> None:
        """Do what can be done for the started arrays without waiting."""

    def finish(self) -> None:
        """Wait for the means. All arrays must have been started, and the digests be known to agree."""


class Transport(Protocol):
    """Collectives on flat, contiguous arrays. Each raises Disagreement or Late instead of hanging."""

    name: str
    timeout: float

    def barrier(self, digest: int) -> None: ...

    def all_reduce(self, digest: int, values: np.ndarray, reduction: int) -> None: ...

    def broadcast(self, digest: int, data: np.ndarray, root: int) -> None:
        """`data` is bytes."""

    def all_gather(self, digest: int, data: np.ndarray, rows: np.ndarray, meanwhile: Chore = None) -> None:
        """`data` is bytes, and `rows` gets each rank's. `meanwhile` is called for as long as a rank is missing."""

    def buckets(self, digest: int, specs: Sequence[BucketSpec]) -> Buckets: ...

    def split(self, digest: int, position: int | None, timeout: float) -> Transport | None:
        """A transport for the ranks that give a position, in that order."""


class Alone:
    """The transport of a group of one, where every collective leaves things as they are."""

    name = "none"
    timeout = 0.0

    def barrier(self, *_: object) -> None:
        pass

    all_reduce = broadcast = barrier

    def all_gather(self, _digest: int, data: np.ndarray, rows: np.ndarray, _meanwhile: Chore = None) -> None:
        rows[0] = data

    def buckets(self, *_: object) -> Buckets:
        raise RuntimeError("One rank has nothing to average with.")

    def split(self, _digest: int, position: int | None, _timeout: float) -> Alone | None:
        return None if position is None else self
