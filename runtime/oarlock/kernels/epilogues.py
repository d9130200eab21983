"""Elementwise work that a kernel does on each piece of its result, while that piece is still in the cache.

A kernel that can do so has the keyword `epilogue`. It is free to ignore it, and the work is then done afterwards.
Compiled code gets the work as a job: the address of the ids of some arrays. The first starts with a function's address.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from oarlock_comm.jit import inlined

from .native import call_address, data_of, pointer

JOB_OFFSET = tuple.__basicsize__  # A tuple of arrays is a job, this many bytes after its `id`.


class Epilogue(Protocol):
    def over(self, result: np.ndarray, columns: int) -> int:
        """The job for a dense result whose memory is seen as rows of this length, or 0 if there is none.

        The kernel must then `finish` each element once, and not read it again.
        """


@inlined
def array_in(job: int, position: int) -> Any:
    """A pointer to words at the start of an array."""
    return data_of(pointer(job, 0)[position], 0)


@inlined
def finish(job: int, columns: int, top: int, left: int, height: int, width: int) -> None:
    """Do the job, if there is one, for a rectangle of the result."""
    if job:
        call_address(array_in(job, 0)[0], (job, columns, top, left, height, width))
