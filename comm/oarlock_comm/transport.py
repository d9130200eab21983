"""What a group needs from the way its bytes travel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np

from .parts import Parts
from .progress import Chore, Progress

if TYPE_CHECKING:
    from .mpi_transport import MpiTransport

SUM, MAX, MIN, PROD, AVG = range(5)
REDUCTION_NAMES = ("SUM", "MAX", "MIN", "PROD", "AVG")

BucketSpec = tuple[np.dtype, int, Any]  # The dtype, the number of elements, and NumPy or CuPy.

_FLOATING = "fV"  # Kinds of dtype. bfloat16 has the second.


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A view if `array` is contiguous, and otherwise a copy."""
    return array.ravel().view(np.uint8)


def widened(array: np.ndarray) -> np.ndarray:
    """16-bit floats are reduced in float32, and rounded once."""
    return array.astype(np.float32) if array.dtype.kind in _FLOATING and array.itemsize < 4 else array


def require_reducible(dtype: np.dtype, reduction: int) -> None:
    if reduction == AVG and dtype.kind not in _FLOATING:
        raise TypeError(f"ReduceOp.AVG needs floats, not {dtype}. Cast first, or use SUM and divide.")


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
    spans_hosts: bool

    @property
    def mpi(self) -> MpiTransport:
        """What carries messages between two of its ranks."""

    def barrier(self, digest: int, has_news: bool = False, meanwhile: Chore = None) -> bool:
        """Returns whether any rank has news. `meanwhile` is called for as long as a rank is missing."""

    def all_reduce(self, digest: int, values: np.ndarray, reduction: int) -> None: ...

    def broadcast(self, digest: int, data: np.ndarray, root: int) -> None:
        """`data` is bytes."""

    def all_gather(self, digest: int, data: np.ndarray, rows: np.ndarray) -> None:
        """`data` is bytes, and `rows` gets each rank's."""

    def all_gather_parts(self, digest: int, parts: Parts) -> None:
        """Fill in the other ranks' parts, in place."""

    def buckets(self, digest: int, specs: Sequence[BucketSpec]) -> Buckets: ...

    def ordered_buckets(self, digest: int, specs: Sequence[BucketSpec], reduction: int) -> Buckets:
        """Their SUM or AVG adds the ranks one by one in their order. None of them holds 16-bit floats."""

    def split(self, digest: int, position: int | None, progress: Progress) -> Transport | None:
        """A transport for the ranks that give a position, in that order."""


class Alone:
    """The transport of a group of one, where every collective leaves things as they are."""

    name, spans_hosts = "none", False

    @property
    def mpi(self) -> NoReturn:
        raise RuntimeError("One rank has nobody to send to.")

    def barrier(self, _digest: int, has_news: bool = False, _meanwhile: Chore = None) -> bool:
        return has_news

    def all_reduce(self, *_: object) -> None:
        pass

    all_gather_parts = broadcast = all_reduce

    def all_gather(self, _digest: int, data: np.ndarray, rows: np.ndarray) -> None:
        rows[0] = data

    def buckets(self, *_: object) -> Buckets:
        raise RuntimeError("One rank has nothing to average with.")

    ordered_buckets = buckets

    def split(self, _digest: int, position: int | None, _progress: Progress) -> Alone | None:
        return None if position is None else self
