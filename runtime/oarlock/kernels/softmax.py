"""softmax and log_softmax of float32, and their gradients.

In the order of its memory, an array is a stack of matrices with the axis running down their columns. With one column,
vectors lie along the axis. Otherwise each lane works on a column of its own.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock_comm.jit import linked

from . import memory
from .elementary import exp_of_nonpositive, log
from .native import data_of, on_stack, pointer
from .simd import first_lanes, lanes, largest, load, maximum, spread, store, total, where
from .threads import parallel

_BLOCK = 32  # Vectors that are summed in float32, before their sum joins one in float64.
_STRIP = 16  # The columns of one task.

two_numbers = on_stack(2)


@linked
def exponentiate(source: int, count: int, target: int, found: int) -> None:
    """Write exp(row - max(row)) to `target`, unless that is 0. `found` gets the maximum and the sum, as float64."""
    x, y = pointer(source, np.float32(0)), pointer(target, np.float32(0))
    peaks = spread(-math.inf, x)
    whole = count - count % lanes(x)
    last = where(first_lanes(count - whole, peaks), load(x + whole, count - whole), peaks)
    for j in range(0, whole, lanes(x)):
        peaks = maximum(load(x + j), peaks)
    peak = largest(maximum(last, peaks))  # If it drops a NaN, that still reaches the sum.
    powers = exp_of_nonpositive(last - peak)
    if target:
        store(y + whole, powers, count - whole)
    summed = np.float64(total(powers))
    for block in range(0, whole, _BLOCK * lanes(x)):
        sums = spread(0, x)
        for j in range(block, min(block + _BLOCK * lanes(x), whole), lanes(x)):
            powers = exp_of_nonpositive(load(x + j) - peak)
            sums += powers
            if target:
                store(y + j, powers)
        summed += total(sums)
    pointer(found, 0.0)[0], pointer(found, 0.0)[1] = peak, summed


@parallel
def _rows(start: int, stop: int, _thread: int, is_log: bool, length: int, source: int, target: int) -> None:
    found = two_numbers(0.0)
    for row in range(start, stop):
        x, y = data_of(source, np.float32(0)) + row * length, data_of(target, np.float32(0)) + row * length
        if is_log:
            exponentiate((x, length, 0, found))
            peak, shift = found[0], math.log(found[1])
            for j in range(0, length, lanes(x)):
                store(y + j, load(x + j, length - j) - peak - shift, length - j)
        else:
            exponentiate((x, length, y, found))
            share = 1 / found[1]
            for j in range(0, length, lanes(x)):
                store(y + j, load(y + j, length - j) * share, length - j)


@parallel
def _row_gradients(
    start: int, stop: int, _thread: int, is_log: bool, length: int, result: int, gradient: int, target: int
) -> None:
    zero = np.float32(0)
    for row in range(start, stop):
        at = row * length
        out, dy, dx = data_of(result, zero) + at, data_of(gradient, zero) + at, data_of(target, zero) + at
        summed = 0.0
        for block in range(0, length, _BLOCK * lanes(dy)):
            sums = spread(0, dy)
            for j in range(block, min(block + _BLOCK * lanes(dy), length), lanes(dy)):
                terms = load(dy + j, length - j)
                sums += terms if is_log else terms * load(out + j, length - j)
            summed += total(sums)
        for j in range(0, length, lanes(dy)):
            y, own = load(out + j, length - j), load(dy + j, length - j)
            store(dx + j, own - exp_of_nonpositive(y) * summed if is_log else y * (own - summed), length - j)


@parallel
def _columns(
    start: int, stop: int, _thread: int, is_log: bool, length: int, columns: int, source: int, target: int
) -> None:
    x, y = data_of(source, np.float32(0)), data_of(target, np.float32(0))
    strips = -(-columns // _STRIP)
    for task in range(start, stop):
        left = task % strips * _STRIP
        for column in range(left, min(left + _STRIP, columns), lanes(x)):
            top, count = task // strips * length * columns + column, columns - column
            peaks, sums = spread(-math.inf, x), spread(0, x)
            for row in range(length):
                peaks = maximum(load(x + (top + row * columns), count), peaks)
            for row in range(length):
                shifted = load(x + (top + row * columns), count) - peaks
                powers = exp_of_nonpositive(shifted)
                sums += powers
                store(y + (top + row * columns), shifted if is_log else powers, count)
            factor, shift = (spread(1, x), log(sums)) if is_log else (1 / sums, spread(0, x))
            for row in range(length):
                store(y + (top + row * columns), load(y + (top + row * columns), count) * factor - shift, count)


@parallel
def _column_gradients(
    start: int,
    stop: int,
    _thread: int,
    is_log: bool,
    length: int,
    columns: int,
    result: int,
    gradient: int,
    target: int,
) -> None:
    zero = np.float32(0)
    out, dy, dx = data_of(result, zero), data_of(gradient, zero), data_of(target, zero)
    strips = -(-columns // _STRIP)
    for task in range(start, stop):
        left = task % strips * _STRIP
        for column in range(left, min(left + _STRIP, columns), lanes(dy)):
            top, count = task // strips * length * columns + column, columns - column
            sums = spread(0, dy)
            for row in range(length):
                terms = load(dy + (top + row * columns), count)
                sums += terms if is_log else terms * load(out + (top + row * columns), count)
            for row in range(length):
                at = top + row * columns
                y, own = load(out + at, count), load(dy + at, count)
                store(dx + at, own - exp_of_nonpositive(y) * sums if is_log else y * (own - sums), count)


def _along(
    rows: Callable[..., None],
    columns: Callable[..., None],
    is_log: bool,
    axis: int,
    first: np.ndarray,
    *rest: np.ndarray,
) -> np.ndarray | None:
    """The result is laid out as `first` is."""
    arrays: Any = (first, *rest)
    if not first.size or first.dtype != np.float32 or arrays[-1].dtype != np.float32:
        return None
    order = None
    if not first.flags.c_contiguous and all(first.strides):
        order = sorted(range(first.ndim), key=lambda each: -abs(first.strides[each]))
        arrays, axis = [array.transpose(order) for array in arrays], order.index(axis)
    arrays = [*map(np.ascontiguousarray, arrays)]
    shape = arrays[0].shape
    result, length, width = memory.empty(shape, np.float32), shape[axis], math.prod(shape[axis + 1 :])
    if width == 1:
        rows(result.size // length, result.size * 3, is_log, length, *map(id, arrays), id(result))
    else:
        tasks = math.prod(shape[:axis]) * -(-width // _STRIP)
        columns(tasks, result.size * 3, is_log, length, width, *map(id, arrays), id(result))
    return result if order is None else result.transpose(np.argsort(order))


def softmax(x: np.ndarray, *, axis: int, is_log: bool = False) -> np.ndarray | None:
    return _along(_rows, _columns, is_log, axis, x)


def softmax_gradient(
    _into: np.ndarray | None, dy: np.ndarray, out: np.ndarray, axis: int, is_log: bool = False
) -> np.ndarray | None:
    return _along(_row_gradients, _column_gradients, is_log, axis, out, dy)


log_softmax = functools.partial(softmax, is_log=True)
log_softmax_gradient = functools.partial(softmax_gradient, is_log=True)
