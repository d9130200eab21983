"""The two sweeps over a batch of channels: summing each channel, and scaling and shifting it.

A batch is a dense float32 block in one of two layouts: [samples, channels, length], or with the channels last.
Sums are taken in float64, in which the product of two float32 values is exact. So a variance can come from the sums
of values and of squares, in one sweep, and still be better than float32 gives in two when the mean is large.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock_comm.jit import inlined

from .memory import empty
from .native import prefetch, start_of
from .packing import pack
from .simd import convert, lanes, load, load_like, spread, store, total
from .threads import parallel

CENTRE, SCALE, SHIFT, PULL_SCALE = range(4)  # The rows of a table for `scaled`.

_STRIP = 8  # Rows that are taken together, so that what belongs to their columns stays in registers.
_AHEAD = 1 << 9
_TILE = 1 << 11  # The most columns in a task.
_TASK = 1 << 14  # Elements.
_FEWEST_ROWS, _MOST_PARTS = 64, 256  # These keep the partial sums small beside the batch.
_COPIED_ROWS = 64


def lies_last(view: np.ndarray) -> bool:
    """Whether the channels of a [samples, channels, length] view are nearer each other in memory than positions are."""
    (_, channels, length), (_, across, along) = view.shape, view.strides
    return length == 1 or (channels > 1 and abs(across) < abs(along))


@parallel
def _copy(start: int, stop: int, _thread: int, source: Any, steps: Any, target: Any) -> None:
    _, rows, columns = target.shape
    parts = -(-rows // _COPIED_ROWS)
    for task in range(start, stop):
        sample, top = task // parts, task % parts * _COPIED_ROWS
        origin = start_of(source) + (sample * steps[0] + top * steps[1])
        place = start_of(target) + (sample * rows + top) * columns
        pack((min(_COPIED_ROWS, rows - top), columns), (origin, steps[1], steps[2]), (place, columns))


def as_block(view: np.ndarray, is_last: bool) -> np.ndarray:
    """The values of a [samples, channels, length] view in the wanted layout, copied only if they lie otherwise."""
    source = view.transpose(0, 2, 1) if is_last else view
    if source.flags.c_contiguous:
        return source
    block = empty(source.shape, np.float32)
    if source.size < _TASK or not source.flags.aligned:
        block[...] = source
    else:
        steps = tuple(step // source.itemsize for step in source.strides)
        _copy(len(block) * -(-block.shape[1] // _COPIED_ROWS), block.size, source[:1, 0, 0], steps, block)
    return block


@inlined
def _added(first: Any, second: Any, u: Any, v: Any, at: int, count: int, is_square: bool) -> Any:
    terms = convert(load(u + at, count), np.float64)
    return first + terms, second + terms * (terms if is_square else convert(load(v + at, count), np.float64))


@parallel
def _sum_columns(start: int, stop: int, _thread: int, u: Any, v: Any, is_square: bool, sums: Any) -> None:
    (_, rows, columns), parts = u.shape, sums.shape[1]
    p, q, tiles = start_of(u), start_of(v), -(-columns // _TILE)
    zero = convert(spread(0, p), np.float64)
    # Backwards, as the end is what the last kernel left in the cache, and the start is what the next will read first.
    for task in range(stop - 1, start - 1, -1):
        part, left = task // tiles, task % tiles * _TILE
        out, top, bottom = start_of(sums) + 2 * part * columns, part * rows // parts, (part + 1) * rows // parts
        for strip in range(top, bottom, _STRIP):
            ahead = (strip + _STRIP) * columns + _AHEAD  # The next strip is fetched in the order of memory.
            for column in range(left, min(left + _TILE, columns), lanes(p)):
                count, first, second = columns - column, zero, zero
                for row in range(strip, min(strip + _STRIP, bottom)):
                    prefetch(p + ahead)
                    prefetch(q + ahead)
                    ahead += lanes(p)
                    first, second = _added(first, second, p, q, row * columns + column, count, is_square)
                if strip > top:
                    first += load_like(out + column, zero, count)
                    second += load_like(out + (columns + column), zero, count)
                store(out + column, first, count)
                store(out + (columns + column), second, count)


@inlined
def sums_of_run(u: Any, v: Any, length: int, is_square: bool) -> Any:
    """The sum of the values at `u`, and that of their squares or else of their products with those at `v`."""
    first = second = convert(spread(0, u), np.float64)
    for at in range(0, length, lanes(u)):
        first, second = _added(first, second, u, v, at, length - at, is_square)
    return total(first), total(second)


@parallel
def _sum_rows(start: int, stop: int, _thread: int, u: Any, v: Any, is_square: bool, sums: Any) -> None:
    (_, channels, length), parts = u.shape, sums.shape[1]
    for task in range(start, stop):
        row, part = task // parts, task % parts
        left = row * length + part * _TASK
        out = start_of(sums) + ((row // channels * parts + part) * 2 * channels + row % channels)
        count = min(_TASK, length - part * _TASK)
        out[0], out[channels] = sums_of_run(start_of(u) + left, start_of(v) + left, count, is_square)


def sums_of(u: np.ndarray, v: np.ndarray, is_last: bool, sets: int) -> np.ndarray:
    """The sums of u and of u * v, as float64 [sets, 2, channels]. `sets` is the number of samples, or 1 to add them."""
    if is_last:
        channels, is_square = u.shape[2], u is v
        if sets != len(u):
            u, v = u.reshape(1, -1, channels), v.reshape(1, -1, channels)
        parts = max(min(u.shape[1] // _FEWEST_ROWS, u.size // (sets * _TASK), _MOST_PARTS // sets), 1)
        sums = np.empty((sets, parts, 2, channels))
        _sum_columns(sets * parts * -(-channels // _TILE), u.size, u, v, is_square, sums)
    else:
        samples, channels, length = u.shape
        parts = -(-length // _TASK)
        sums = np.empty((samples, parts, 2, channels))
        _sum_rows(samples * channels * parts, u.size, u, v, u is v, sums)
        sums = sums.reshape(sets, -1, 2, channels)
    return sums[:, 0] if sums.shape[1] == 1 else np.add.reduce(sums, 1)


@parallel
def _scale_columns(start: int, stop: int, _thread: int, x: Any, pull: Any, pulls: bool, table: Any, y: Any) -> None:
    _, rows, columns = x.shape
    p, q, out = start_of(x), start_of(pull), start_of(y)
    for sample in range(start // rows, -(-stop // rows)):
        for row in range(max(start, sample * rows), min(stop, (sample + 1) * rows)):
            for column in range(0, columns, lanes(p)):
                at, count = row * columns + column, columns - column
                entry = start_of(table) + (sample * 4 * columns + column)
                offset = load(p + at, count) - load(entry + CENTRE * columns, count)
                value = offset * load(entry + SCALE * columns, count) + load(entry + SHIFT * columns, count)
                if pulls:
                    value += load(q + at, count) * load(entry + PULL_SCALE * columns, count)
                store(out + at, value, count)


@parallel
def _scale_rows(start: int, stop: int, _thread: int, x: Any, pull: Any, pulls: bool, table: Any, y: Any) -> None:
    _, channels, length = x.shape
    p, q, out, parts = start_of(x), start_of(pull), start_of(y), -(-length // _TASK)
    for task in range(start, stop):
        row, left = task // parts, task % parts * _TASK
        entry = start_of(table) + (row // channels % len(table) * 4 * channels + row % channels)
        centre, scale = entry[CENTRE * channels], entry[SCALE * channels]
        shift, pull_scale = entry[SHIFT * channels], entry[PULL_SCALE * channels]
        end = row * length + min(left + _TASK, length)
        for at in range(row * length + left, end, lanes(p)):
            value = (load(p + at, end - at) - centre) * scale + shift
            store(out + at, load(q + at, end - at) * pull_scale + value if pulls else value, end - at)


def scaled(x: np.ndarray, table: np.ndarray, is_last: bool, pull: np.ndarray | None = None) -> np.ndarray:
    """`(x - centre) * scale + shift`, plus `pull * pull_scale`. The table is float32 [samples or 1, 4, channels]."""
    y = empty(x.shape, np.float32)
    pulls, pull = pull is not None, x if pull is None else pull
    if is_last:
        if len(table) != len(x):
            shape = (1, -1, x.shape[2])
            x, pull = x.reshape(shape), pull.reshape(shape)
        _scale_columns(len(x) * x.shape[1], x.size, x, pull, pulls, table, y)
    else:
        _scale_rows(len(x) * x.shape[1] * -(-x.shape[2] // _TASK), x.size, x, pull, pulls, table, y)
    return y
