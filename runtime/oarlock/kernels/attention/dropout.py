"""Dropout on a block of weights, by the mask that `dropout` would draw for all of them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from oarlock_comm.jit import c_function, inlined

from .. import philox
from ..native import address, call_address, pointer
from ..simd import lanes, load, store, where
from .job import SIDE

_LEAST, _GAIN, _FUNCTION = 6, 7, 8  # The words of a plan, after the generator's counter and key.


def _drop(plan: int, position: int, keys: int, count: int, rows: int, spare: int, block: int) -> None:
    state, bits, weights = pointer(plan, 0), pointer(spare, np.int32(0)), pointer(block, np.float32(0))
    for i in range(rows if position >= 0 else 0):
        start, kept = position + i * keys, 0
        for counter in range(start >> 3, (start + count + 7) >> 3):
            eight, shift = philox.kept_bits(state, counter, state[_LEAST]), 8 * counter - start
            kept |= eight << shift if shift >= 0 else eight >> -shift
        bits[i], bits[SIDE + i] = kept, kept >> 32
    gain = pointer(plan, 0.0)[_GAIN]
    for j in range(count):
        for i in range(0, rows, lanes(weights)):
            is_kept = (load(bits + (j // 32 * SIDE + i)) & (1 << j % 32)) != 0
            store(weights + (j * SIDE + i), where(is_kept, load(weights + (j * SIDE + i)) * gain, 0))


@functools.cache
def _drop_address() -> int:
    """Found at run time, so that attention without dropout never compiles it."""
    return c_function(_drop)


def plan_for(draws: np.ndarray, drop: float) -> np.ndarray:
    gain = np.float64(1 / (1 - drop) if drop < 1 else 0).view(np.int64)
    return np.array([*draws.tolist(), philox.threshold(drop), gain, _drop_address()], np.int64)


@inlined
def drop(plan: int, position: int, keys: int, count: int, rows: int, spare: Any, block: Any) -> None:
    """`position` is that of the block's first draw, or negative to use the mask that two rows at `spare` hold."""
    if plan:
        call_address(pointer(plan, 0)[_FUNCTION], (plan, position, keys, count, rows, address(spare), address(block)))
