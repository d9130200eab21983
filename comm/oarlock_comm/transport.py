"""What a group needs from the way its bytes travel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .progress import Chore, Progress

SUM, MAX, MIN, PROD, AVG = range(5)
REDUCTION_NAMES = ("SUM", "MAX", "MIN", "PROD", "AVG")

BucketSpec = tuple[np.dtype, int, Any]  # The dtype, the number of elements, and NumPy or CuPy.


def gpu_library(specs: Sequence[BucketSpec]) -> Any:
    """CuPy, if any of the buckets is on a GPU."""
    return next((library for _, _, library in specs if library is not np), None)


class Disagreement(Exception):
    """The ranks' digests differ. Every rank raises this, before any buffer changes."""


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

    def barrier(self, digest: int) -> None: ...

    def all_reduce(self, digest: int, values: np.ndarray, reduction: int) -> None: ...

    def broadcast(self, digest: int, data: np.ndarray, root: int) -> None:
        """`data` is bytes."""

    def all_gather(self, digest: int, data: np.ndarray, rows: np.ndarray, meanwhile: Chore = None) -> None:
        """`data` is bytes, and `rows` gets each rank's. `meanwhile` is called for as long as a rank is missing."""

    def buckets(self, digest: int, specs: Sequence[BucketSpec]) -> Buckets: ...

    def split(self, digest: int, position: int | None, progress: Progress) -> Transport | None:
        """A transport for the ranks that give a position, in that order."""


class Alone:
    """The transport of a group of one, where every collective leaves things as they are."""

    name = "none"

    def barrier(self, *_: object) -> None:
        pass

    all_reduce = broadcast = barrier

    def all_gather(self, _digest: int, data: np.ndarray, rows: np.ndarray, _meanwhile: Chore = None) -> None:
        rows[0] = data

    def buckets(self, *_: object) -> Buckets:
        raise RuntimeError("One rank has nothing to average with.")

    def split(self, _digest: int, position: int | None, _progress: Progress) -> Alone | None:
        return None if position is None else self
