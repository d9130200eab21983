"""Buckets that travel through MPI: in host memory, or on a GPU if the library can read that."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import mmap
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from mpi4py import MPI

from . import courier, exchange
from .exchange import Share, Steps
from .mpi_calls import TRANSFER_BUSY_SECONDS, Calls, is_agreed, start_comparison, start_reduction
from .progress import Progress
from .segment import whole_lines
from .spans import COMMUNICATION, span
from .transport import AVG, BucketSpec, gpu_library

if TYPE_CHECKING:
    from .mpi_transport import MpiTransport

# Communicators of dropped buckets. They are freed between collectives, because a finaliser runs anywhere.
_retired: list[MPI.Intracomm] = []


@functools.cache
def is_cuda_aware() -> bool:
    """Whether the library says that it takes GPU memory. Open MPI and MPICH both answer this call."""
    with contextlib.suppress(AttributeError, OSError):
        return ctypes.CDLL(MPI.__file__).MPIX_Query_cuda_support() == 1
    return False


class TravellingBuckets:
    """Takes each started bucket through its steps, on whichever thread calls: the rank's own, or the courier."""

    arrays: list[Any]
    on_arrival: Callable[[int], None] | None = None  # Tells a timeline which bucket has its mean.
    _comparison: Calls  # Of the pass under way.
    begun_at = 0.0

    def __init__(self, parent: MPI.Intracomm, progress: Progress, has_courier: bool) -> None:
        self._started, self._begun, self._is_in_pass = 0, 0, False
        while _retired:
            _retired.pop().Free()
        self._comm, self._progress = parent.Dup(), progress
        self._has_courier = has_courier and courier.is_allowed()
        self._under_way: dict[Steps, Callable[[], bool]] = {}
        self._turn = threading.Lock()
        self._failure: Exception | None = None  # The courier's, for the rank to raise.

    def _average(self, number: int) -> Steps:
        """The steps must not refer to this object, which a failed pass is to free at once."""
        raise NotImplementedError

    def _can_begin(self, _number: int, /) -> bool:
        return True

    def begin(self, digest: int) -> None:
        with self._turn:
            self._comparison = start_comparison(self._comm, digest)
            self._started, self._begun, self._is_in_pass = 0, 0, True
            self.begun_at = time.monotonic()
        if self._has_courier:
            courier.take(self)

    @span(COMMUNICATION, "sending buckets")
    def start_next(self) -> None:
        self._started += 1
        self.advance()
        if self._has_courier:
            courier.take(self)

    def advance(self) -> None:
        with self._turn:
            if self._failure is not None:
                raise self._failure
            self._take_steps()

    def carry_on(self) -> bool:
        with self._turn:
            try:
                return self._failure is None and self._take_steps()
            except Exception as error:
                self._failure = error
                return False

    def _take_steps(self) -> bool:
        """Whether any are left that could be taken later."""
        if not self._comparison.are_done():
            return True
        if not is_agreed(self._comparison):
            return False
        while self._begun < self._started and self._can_begin(self._begun):
            steps = self._average(self._begun)
            if self.on_arrival is not None:
                steps = _followed_by(steps, self.on_arrival, self._begun)
            self._under_way[steps] = lambda: True
            self._begun += 1
        for steps in list(self._under_way):
            while steps in self._under_way and self._under_way[steps]():
                with np.errstate(all="ignore"):  # Scaled gradients overflow as a matter of course.
                    is_ready = next(steps, None)
                if is_ready is None:
                    del self._under_way[steps]
                else:
                    self._under_way[steps] = is_ready
        return self._begun < self._started or bool(self._under_way)

    def finish(self) -> None:
        def is_done() -> bool:
            self.advance()
            return self._begun == self._started and not self._under_way

        self._progress.wait(is_done, None, TRANSFER_BUSY_SECONDS)
        self._is_in_pass = False

    def __del__(self) -> None:
        if not self._is_in_pass and hasattr(self, "_comm"):  # The calls of an unfinished pass may still use it.
            _retired.append(self._comm)


class MpiBuckets(TravellingBuckets):
    def __init__(self, parent: MpiTransport, specs: Sequence[BucketSpec]) -> None:
        # Within a host the cores do the copying, so there is nothing to hide. A GPU's stream is its thread's.
        super().__init__(parent.comm, parent.progress, has_courier=parent.spans_hosts and gpu_library(specs) is None)
        self._libraries = [library for _, _, library in specs]
        # Pages of their own, so that pinning them hides nothing else from a forked child.
        sizes = [whole_lines(dtype.itemsize * count) * (library is np) for dtype, count, library in specs]
        block = np.frombuffer(mmap.mmap(-1, max(sum(sizes), 1), mmap.MAP_PRIVATE), np.uint8)
        self.arrays = [
            block[end - size : end].view(dtype)[:count] if library is np else library.zeros(count, dtype)
            for (dtype, count, library), size, end in zip(specs, sizes, itertools.accumulate(sizes), strict=True)
        ]

    def _average(self, number: int) -> Steps:
        comm, array, library = self._comm, self.arrays[number], self._libraries[number]
        if library is np and not exchange.is_narrow(array):
            return _average_by_mpi(comm, array)
        return exchange.all_reduce(comm, [Share(array, range(comm.size))], AVG, comm.size, number, library)


class OrderedBuckets(MpiBuckets):
    """Summed in rank order, which neither MPI's reductions nor summing each host first would keep."""

    def __init__(self, parent: MpiTransport, specs: Sequence[BucketSpec], reduction: int) -> None:
        super().__init__(parent, specs)
        self._reduction = reduction

    def _average(self, number: int) -> Steps:
        comm, share = self._comm, Share(self.arrays[number], range(self._comm.size))
        return exchange.all_reduce(comm, [share], self._reduction, comm.size, number, in_one_team=True)


def _followed_by(steps: Steps, note: Callable[[int], None], number: int) -> Steps:
    yield from steps
    note(number)


def _average_by_mpi(comm: MPI.Intracomm, array: np.ndarray) -> Steps:
    yield start_reduction(comm, array).are_done
    array /= comm.size
