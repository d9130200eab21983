"""Optimizer steps: one pass over all parameters of a dtype, reading and writing each number once.

The parameters are cut into blocks, which are numbered as one flat range that threads split. Row k of `layout` gives
parameter k's first block, its size, and the addresses of its weights, its gradient and its state. Row k of `settings`
gives its hyperparameters, in the order of the optimizer's reference rule, and row k of `adjustments`, if there are any,
a `clipping.Limit` and a coefficient of L1 decay.

Denormals count as zero here. The moments of a parameter without gradient decay into them and stay there.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_comm.jit import Lazy, inlined

from .checks import are_plain
from .clipping import BLOCK, as_table, limited
from .native import flush_denormals, pointer, restore_denormals, start_of
from .simd import lanes, load, spread, sqrt, store, where
from .threads import parallel

_FIRST, _SIZE, _WEIGHT, _GRADIENT, _STATE = range(5)
_IN_PLACE, _L1 = 3, 4


class FlatRange:
    """The layout of some parameters. It keeps their arrays alive, so that the addresses stay good."""

    def __init__(self, rows: Sequence[Sequence[np.ndarray]]) -> None:
        """Each row is a weight, its gradient and its state: arrays that `serves` has accepted."""
        self._rows, self._dtype = rows, rows[0][0].dtype
        self._layout = np.array([[0, row[0].size, *(array.ctypes.data for array in row)] for row in rows], np.int64)
        ends = np.cumsum(-(-self._layout[:, _SIZE] // BLOCK))
        self._layout[1:, _FIRST] = ends[:-1]
        self._blocks, self._size = int(ends[-1]), int(self._layout[:, _SIZE].sum())
        self._unadjusted = np.empty((0, 0), self._dtype)
        self._shared: Any = None  # The table of one row, which costs less to fill than to make.

    @staticmethod
    def serves(row: Sequence[Any]) -> bool:
        alike = all(type(array) is np.ndarray and array.shape == row[0].shape for array in row)
        return alike and all(are_plain(row[0], array) for array in row) and row[0].flags.writeable

    def update(
        self, loop: Lazy, settings: Sequence[tuple[float, ...]], adjustments: Sequence[tuple[float, ...]] = ()
    ) -> None:
        if settings.count(settings[0]) == len(settings):
            if self._shared is None:
                self._shared = np.empty((1, len(settings[0])), self._dtype)
                self._fill_shared = struct.Struct(self._dtype.char * len(settings[0])).pack_into
            self._fill_shared(table := self._shared, 0, *settings[0])
        else:
            table = np.array(settings, self._dtype)
        adjusted = as_table(adjustments, self._dtype) if adjustments else self._unadjusted
        loop(self._blocks, self._size, self._layout, table, adjusted)


@inlined
def _row(table: np.ndarray, k: int) -> Any:
    """A pointer to row k. A table of one row serves all parameters."""
    return start_of(table) + min(k, table.shape[0] - 1) * table.shape[1]


def _over_parameters(rule: Callable[..., Any]) -> Lazy:
    """The loop around `rule`, which updates a vector of the state at `i`, and returns that of the new weights."""
    update = inlined(rule)

    def loop(start: int, stop: int, _thread: int, layout: Any, settings: Any, adjustments: Any) -> None:
        mode = flush_denormals()
        for k in range(layout.shape[0]):
            row, setting, adjustment = _row(layout, k), _row(settings, k), _row(adjustments, k)
            w, g = pointer(row[_WEIGHT], setting[0]), pointer(row[_GRADIENT], setting[0])
            end = min((stop - row[_FIRST]) * BLOCK, row[_SIZE])
            for i in range(max(start - row[_FIRST], 0) * BLOCK, end, lanes(w)):
                weight, gradient = load(w + i, end - i), load(g + i, end - i)
                if adjustments.size:
                    gradient = limited(gradient, adjustment)
                    if adjustment[_IN_PLACE]:
                        store(g + i, gradient, end - i)
                    if adjustment[_L1]:
                        sign = where(weight > 0, spread(1, w), where(weight < 0, spread(-1, w), weight))
                        gradient = gradient + adjustment[_L1] * sign
                store(w + i, update(weight, gradient, setting, row + _STATE, i, end - i), end - i)
        restore_denormals(mode)

    loop.__name__ = rule.__name__
    return parallel(loop)


@_over_parameters
def sgd(weight: Any, gradient: Any, setting: Any, _state: Any, _i: int, _count: int) -> Any:
    rate, l2 = setting[0], setting[1]
    return weight - rate * (gradient + l2 * weight if l2 else gradient)


@_over_parameters
def momentum(weight: Any, gradient: Any, setting: Any, state: Any, i: int, count: int) -> Any:
    rate, l2, inertia, nesterov, rescale = setting[0], setting[1], setting[2], setting[3], setting[4]
    v = pointer(state[0], rate) + i
    gradient = rescale * gradient + l2 * weight if l2 else rescale * gradient
    velocity = inertia * load(v, count) + gradient
    store(v, velocity, count)
    return weight - rate * (gradient + inertia * velocity if nesterov else velocity)


@_over_parameters
def adam(weight: Any, gradient: Any, setting: Any, state: Any, i: int, count: int) -> Any:
    rate, l2, keep, epsilon = setting[0], setting[1], setting[2], setting[7]
    beta1, rest1, beta2, rest2 = setting[3], setting[4], setting[5], setting[6]
    m, v = pointer(state[0], rate) + i, pointer(state[1], rate) + i
    gradient = gradient + l2 * weight if l2 else gradient
    first = beta1 * load(m, count) + rest1 * gradient
    second = beta2 * load(v, count) + rest2 * gradient * gradient
    store(m, first, count)
    store(v, second, count)
    return keep * weight - rate * first / (sqrt(second) + epsilon)
