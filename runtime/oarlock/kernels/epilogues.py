"""Elementwise work that a kernel does on each piece of its result, while that piece is still in the cache.

A kernel that can do so has the keyword `epilogue`. It is free to ignore it, and the work is then done afterwards.
The work is a job: a tuple of a plan and its arrays, which compiled code gets by its `id`.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from oarlock_comm.jit import inlined, linked

from .native import address, call_address, data_of, on_stack, pointer

MOST_ARRAYS = 256
# A plan's first words. From STEPS on, each array's bytes between rows, and then each array's bytes between columns.
ROUTINE, ARRAYS, NUMBERS, IS_FLAT, STEPS = range(5)

_TUPLE_HEAD = tuple.__basicsize__
_two_lists = on_stack(2 * MOST_ARRAYS)


class Epilogue(Protocol):
    def over(self, result: np.ndarray, columns: int) -> int:
        """The job for a dense result whose memory is seen as rows of this length, or 0 if there is none.

        The kernel must then `finish` each element once, and not read it again.
        """


@inlined
def array_in(job: int, position: int) -> Any:
    """A pointer to words at the start of an array. The plan is at position 0."""
    return data_of(pointer(job + _TUPLE_HEAD, 0)[position], 0)


@linked
def finish(job: int, columns: int, top: int, left: int, height: int, width: int) -> None:
    """Do the work for a rectangle of the result."""
    words, starts = array_in(job, 0), _two_lists(0)
    count, steps = words[ARRAYS], starts + MOST_ARRAYS
    for k in range(count):
        across = words[STEPS + count + k]
        steps[k] = columns * across if words[IS_FLAT] else words[STEPS + k]
        starts[k] = address(array_in(job, k + 1)) + top * steps[k] + left * across
    if words[IS_FLAT] and width == columns:
        height, width = 1, height * width
    call_address(words[ROUTINE], (height, width, address(starts), address(steps), words[NUMBERS]))
