"""Buckets that MPI averages: in host memory, or on a GPU if the library can read that."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import mmap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from .mpi_calls import TRANSFER_BUSY_SECONDS, Calls, is_agreed, pieces, start_comparison, start_reduction
from .progress import Progress
from .segment import whole_lines
from .transport import BucketSpec

# Each step of one bucket's averaging yields a test of whether the next may begin.
Steps = Iterator[Callable[[], bool]]

# Communicators of dropped buckets. They are freed between collectives, because a finaliser runs anywhere.
_retired: list[MPI.Intracomm] = []


@functools.cache
def is_cuda_aware() -> bool:
    """Whether the library says that it takes GPU memory. Open MPI and MPICH both answer this call."""
    with contextlib.suppress(AttributeError, OSError):
        return ctypes.CDLL(MPI.__file__).MPIX_Query_cuda_support() == 1
    return False


class MpiBuckets:
    _comparison: Calls  # Of the pass under way.

    def __init__(self, parent: MPI.Intracomm, specs: Sequence[BucketSpec], progress: Progress) -> None:
        self._started, self._begun, self._is_in_pass = 0, 0, False
        while _retired:
            _retired.pop().Free()
        self._comm, self._progress = parent.Dup(), progress
        self._libraries = [library for _, _, library in specs]
        self._under_way: dict[Steps, Callable[[], bool]] = {}
        # Pages of their own, so that pinning them hides nothing else from a forked child.
        sizes = [whole_lines(dtype.itemsize * count) * (library is np) for dtype, count, library in specs]
        block = np.frombuffer(mmap.mmap(-1, max(sum(sizes), 1), mmap.MAP_PRIVATE), np.uint8)
        self.arrays = [
            block[end - size : end].view(dtype)[:count] if library is np else library.zeros(count, dtype)
            for (dtype, count, library), size, end in zip(specs, sizes, itertools.accumulate(sizes), strict=True)
        ]

    def begin(self, digest: int) -> None:
        self._comparison = start_comparison(self._comm, digest)
        self._started, self._begun, self._is_in_pass = 0, 0, True

    def start_next(self) -> None:
        self._started += 1
        self.advance()

    def advance(self) -> None:
        if not (self._comparison.are_done() and is_agreed(self._comparison)):
            return
        for number in range(self._begun, self._started):
            steps = self._on_host(number) if self._libraries[number] is np else self._on_gpu(number)
            self._under_way[steps] = next(steps)
        self._begun = self._started
        for steps in list(self._under_way):
            while steps in self._under_way and self._under_way[steps]():
                if (is_ready := next(steps, None)) is None:
                    del self._under_way[steps]
                else:
                    self._under_way[steps] = is_ready

    def _on_host(self, number: int) -> Steps:
        array = self.arrays[number]
        total = start_reduction(self._comm, array.astype(np.float32) if array.itemsize < 4 else array)
        yield total.are_done
        np.divide(total.arrays[0], self._comm.size, out=array, casting="unsafe")

    def _on_gpu(self, number: int) -> Steps:
        """Each rank gathers one slice from all, averages it, and sends it back.

        Sends and receives, because Open MPI's non-blocking reductions do not take GPU memory.
        """
        array, cupy, rank, size = self.arrays[number], self._libraries[number], self._comm.rank, self._comm.size
        cuts = [array.size * k // size for k in range(size + 1)]
        slices = [array[low:high] for low, high in itertools.pairwise(cuts)]
        gathered = cupy.empty((size, slices[rank].size), array.dtype)
        gathered[rank] = slices[rank]
        yield _drained(cupy)
        yield self._exchange(slices, list(gathered), 2 * number).are_done
        slices[rank][...] = (gathered.astype(np.float32) if array.itemsize < 4 else gathered).sum(0) / size
        yield _drained(cupy)
        yield self._exchange([slices[rank]] * size, slices, 2 * number + 1).are_done

    def _exchange(self, outgoing: Sequence[Any], incoming: Sequence[Any], tag: int) -> Calls:
        comm = self._comm
        requests = [
            post(piece, peer, tag)
            for post, arrays in ((comm.Irecv, incoming), (comm.Isend, outgoing))
            for peer, array in enumerate(arrays)
            if peer != comm.rank and array.size
            for piece in pieces(array.view(np.uint8))
        ]
        return Calls(requests, *outgoing, *incoming)

    def finish(self) -> None:
        def is_done() -> bool:
            self.advance()
            return self._begun == self._started and not self._under_way

        self._progress.wait(is_done, None, TRANSFER_BUSY_SECONDS)
        self._is_in_pass = False

    def __del__(self) -> None:
        if not self._is_in_pass and hasattr(self, "_comm"):  # The calls of an unfinished pass may still use it.
            _retired.append(self._comm)


def _drained(cupy: Any) -> Callable[[], bool]:
    """Whether the GPU has done all that is queued now. MPI knows nothing of streams."""
    event = cupy.cuda.get_current_stream().record()
    return lambda: bool(event.done)
