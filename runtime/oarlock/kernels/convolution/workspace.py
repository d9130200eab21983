"""The memory that one call works in, and its note of values that are not finite.

Between two convolutions the caches lose the interpreter, so each step in Python costs ten times its usual price.
Hence arrays are passed by their `id`, and the kernels align and check what NumPy otherwise would.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock_comm.jit import inlined

from ...core.memory import LINE
from .. import simd
from ..native import address, data_of, pointer

F32, WORD = np.float32(0), np.int64(0)  # For `data_of`.


def new(size: int) -> np.ndarray:
    """Its first element stays 0 until a kernel notes something."""
    workspace = np.empty(size + LINE, np.float32)
    workspace[0] = 0
    return workspace


@inlined
def room_in(workspace: int) -> Any:
    """It starts on a cache line."""
    return pointer((address(data_of(workspace, F32)) + LINE) & -LINE, F32)


@inlined
def note_unless_finite(workspace: int, values: Any, rows: int, row: int, length: int) -> None:
    zeros = simd.spread(0, values)
    for i in range(rows):
        for j in range(0, length, simd.lanes(values)):
            zeros += simd.load(values + (i * row + j), length - j) * 0
    if simd.any_lane(zeros != 0):
        data_of(workspace, F32)[0] = 1
