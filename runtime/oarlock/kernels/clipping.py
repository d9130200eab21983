"""Measuring and limiting gradients. An optimizer's step applies the limits itself, as it reads each gradient."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import inlined

from ..core.mode import kernels
from ..core.op import quiet_context
from .checks import is_plain
from .native import flush_denormals, restore_denormals, start_of
from .simd import lanes, load, maximum, minimum, spread, store, total
from .threads import parallel

# A task's elements. Few enough for a sum in float32 to stay accurate, and fixed, so that no result depends on threads.
BLOCK = 4096


class Limit(NamedTuple):
    """A gradient is multiplied by `scale`, and then kept from `low` to `high`."""

    scale: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    in_place: bool = False  # Whether `.grad` itself changes, and not only what the update makes of it.


def serves(gradients: Iterable[Any]) -> bool:
    return kernels.enabled and all(type(x) is np.ndarray and is_plain(x) and x.flags.writeable for x in gradients)


@parallel
def _sum_squares(start: int, stop: int, _thread: int, x: np.ndarray, sums: np.ndarray) -> None:
    mode, p = flush_denormals(), start_of(x)
    step = lanes(p)
    for block in range(start, stop):
        end = min((block + 1) * BLOCK, x.size)
        even = odd = spread(0, p)  # Two sums, so that one addition need not wait for the last.
        for i in range(block * BLOCK, end, 2 * step):
            first, second = load(p + i, end - i), load(p + i + step, max(end - i - step, 0))
            even, odd = even + first * first, odd + second * second
        start_of(sums)[block] = total(even + odd)
    restore_denormals(mode)


def sum_of_squares(x: np.ndarray) -> float:
    sums = np.empty(-(-x.size // BLOCK))
    _sum_squares(sums.size, x.size, x.ravel(), sums)
    return sums.item() if sums.size == 1 else sum(sums.tolist())


@inlined
def limited(gradient: Any, limit: Any) -> Any:
    """A vector under the `Limit` that a pointer shows. NaN stays."""
    return minimum(limit[2], maximum(limit[1], gradient * limit[0]))


@parallel
def _apply(start: int, stop: int, _thread: int, x: np.ndarray, limit: np.ndarray) -> None:
    p, end = start_of(x), min(stop * BLOCK, x.size)
    for i in range(start * BLOCK, end, lanes(p)):
        store(p + i, limited(load(p + i, end - i), start_of(limit)), end - i)


def as_table(rows: Any, dtype: np.dtype) -> np.ndarray:
    """Limits as the loops read them. A bound that the dtype cannot hold becomes infinite."""
    return quiet_context().run(np.array, rows, dtype)


def apply_in_place(x: np.ndarray, limit: Limit) -> None:
    _apply(-(-x.size // BLOCK), x.size, x.ravel(), as_table(limit, x.dtype))
