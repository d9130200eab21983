"""Optimizer steps: one pass over all parameters of a dtype, reading and writing each number once.

The parameters are numbered as one flat range, which threads split. Row k of `layout` gives parameter k's
first position in it, its size, and the addresses of its weights, its gradient and its state. Row k of
`settings` gives its hyperparameters, in the order of the optimizer's reference rule.

Denormals count as zero here. The moments of a parameter without gradient decay into them and stay there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_comm.jit import Lazy, inlined

from .checks import are_plain
from .native import flush_denormals, pointer, restore_denormals
from .threads import parallel

_FIRST, _SIZE, _WEIGHT, _GRADIENT, _STATE = range(5)


class FlatRange:
    """The layout of some parameters. It keeps their arrays alive, so that the addresses stay good."""

    def __init__(self, rows: Sequence[Sequence[np.ndarray]]) -> None:
        """Each row is a weight, its gradient and its state: arrays that `serves` has accepted."""
        self._rows = rows
        self._layout = np.array([[0, row[0].size, *(array.ctypes.data for array in row)] for row in rows], np.int64)
        ends = np.cumsum(self._layout[:, _SIZE])
        self._layout[1:, _FIRST] = ends[:-1]
        self._size = int(ends[-1])

    @staticmethod
    def serves(row: Sequence[Any]) -> bool:
        alike = all(type(array) is np.ndarray and array.shape == row[0].shape for array in row)
        return alike and all(are_plain(row[0], array) for array in row) and row[0].flags.writeable

    def update(self, loop: Lazy, settings: Sequence[tuple[float, ...]]) -> None:
        table = np.empty((len(settings), len(settings[0])), self._rows[0][0].dtype)
        table[:] = settings[0] if settings.count(settings[0]) == len(settings) else settings  # One row converts faster.
        loop(self._size, self._size, self._layout, table)


@inlined
def _share(row: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """Where the part of range(start, stop) that falls in this parameter begins, and its length."""
    skip = max(start - row[_FIRST], 0)
    return skip, min(stop - row[_FIRST], row[_SIZE]) - skip


@parallel
def sgd(start: int, stop: int, _thread: int, layout: np.ndarray, settings: np.ndarray) -> None:
    mode = flush_denormals()
    for k in range(len(layout)):
        skip, count = _share(layout[k], start, stop)
        rate, l2 = settings[k, 0], settings[k, 1]
        offset = skip * settings.itemsize
        w = pointer(layout[k, _WEIGHT] + offset, rate)
        g = pointer(layout[k, _GRADIENT] + offset, rate)
        for i in range(count):
            w[i] -= rate * (g[i] + l2 * w[i] if l2 else g[i])
    restore_denormals(mode)


@parallel
def momentum(start: int, stop: int, _thread: int, layout: np.ndarray, settings: np.ndarray) -> None:
    mode = flush_denormals()
    for k in range(len(layout)):
        skip, count = _share(layout[k], start, stop)
        rate, l2, inertia, nesterov, rescale = settings[k]
        offset = skip * settings.itemsize
        w = pointer(layout[k, _WEIGHT] + offset, rate)
        g = pointer(layout[k, _GRADIENT] + offset, rate)
        v = pointer(layout[k, _STATE] + offset, rate)
        for i in range(count):
            gradient = rescale * g[i] + l2 * w[i] if l2 else rescale * g[i]
            velocity = inertia * v[i] + gradient
            v[i] = velocity
            w[i] -= rate * (gradient + inertia * velocity if nesterov else velocity)
    restore_denormals(mode)


@parallel
def adam(start: int, stop: int, _thread: int, layout: np.ndarray, settings: np.ndarray) -> None:
    mode = flush_denormals()
    for k in range(len(layout)):
        skip, count = _share(layout[k], start, stop)
        rate, l2, keep, beta1, rest1, beta2, rest2, epsilon = settings[k]
        offset = skip * settings.itemsize
        w = pointer(layout[k, _WEIGHT] + offset, rate)
        g = pointer(layout[k, _GRADIENT] + offset, rate)
        m = pointer(layout[k, _STATE] + offset, rate)
        v = pointer(layout[k, _STATE + 1] + offset, rate)
        for i in range(count):
            weight = w[i]
            gradient = g[i] + l2 * weight if l2 else g[i]
            first = beta1 * m[i] + rest1 * gradient
            second = beta2 * v[i] + rest2 * gradient * gradient
            m[i], v[i] = first, second
            w[i] = keep * weight - rate * first / (math.sqrt(second) + epsilon)
    restore_denormals(mode)
