"""Buckets on a GPU that are averaged in host memory, for an MPI that cannot read the GPU's.

The host's buckets are pinned, so each copy runs on a stream of its own while backward goes on.
"""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from .transport import Buckets, BucketSpec, gpu_library


class StagedBuckets:
    def __init__(self, host: Buckets, specs: Sequence[BucketSpec]) -> None:
        cupy = gpu_library(specs)
        self._host, self._cuda = host, cupy.cuda
        self.arrays = [
            array if library is np else library.zeros(count, dtype)
            for array, (dtype, count, library) in zip(host.arrays, specs, strict=True)
        ]
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._copies: deque[Any] = deque()  # An event for each started bucket that the host has not got yet.
        self._started = 0
        start, last = host.arrays[0].ctypes.data, host.arrays[-1]
        runtime = cupy.cuda.runtime
        with contextlib.suppress(runtime.CUDARuntimeError):  # Over the limit on pinned memory, copies just block.
            runtime.hostRegister(start, last.ctypes.data + last.nbytes - start, 0)
            weakref.finalize(self, _unpin, runtime, start, host).atexit = False

    def begin(self, digest: int) -> None:
        self._started = 0
        self._host.begin(digest)

    def start_next(self) -> None:
        array, staging = self.arrays[self._started], self._host.arrays[self._started]
        self._started += 1
        if array is not staging:
            self._stream.wait_event(self._cuda.get_current_stream().record())
            array.get(stream=self._stream, out=staging, blocking=False)
        self._copies.append(self._stream.record())
        self._hand_over()

    def _hand_over(self) -> None:
        while self._copies and self._copies[0].done:
            self._copies.popleft()
            self._host.start_next()

    def advance(self) -> None:
        self._hand_over()
        self._host.advance()

    def finish(self) -> None:
        self._stream.synchronize()
        self._hand_over()
        self._host.finish()
        for array, staging in zip(self.arrays, self._host.arrays, strict=True):
            if array is not staging:
                # Queued ahead of the next pass's copies, and only after those does any rank write to `staging`.
                array.set(staging, stream=self._cuda.get_current_stream())


def _unpin(runtime: Any, start: int, _owner: Buckets) -> None:
    with contextlib.suppress(runtime.CUDARuntimeError):  # A forked child has no GPU, and nothing pinned.
        runtime.deviceSynchronize()
        runtime.hostUnregister(start)
