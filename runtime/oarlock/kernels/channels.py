"""The two sweeps over a batch of channels, in either layout: summing each channel, and scaling and shifting it.

Sums are taken in float64, in which the product of two float32 values is exact. So a variance can come from the sums
of values and of squares, in one sweep, and still be better than float32 gives in two when the mean is large.
Arrays go to the loops as their `id`, since a dense one needs no reshaping then.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import compiled, inlined

from ..core.memory import LINE
from .epilogues import Epilogue, finish
from .memory import empty
from .native import address, data_of, pointer
from .simd import convert, lanes, load, load_like, spread, store, total
from .streams import end_streams, should_stream, store_or_stream
from .threads import parallel

CENTRE, SCALE, SHIFT, PULL_SCALE = range(4)  # The rows of a table for `scaled`.
F32, F64 = np.float32(0), np.float64(0)

_STREAMS = 4  # Rows that are summed together. They lie far apart, so that each is the next of a stream in memory.
_JOINED = 256  # With few channels, a row holds several positions up to this length, so that it fills its vectors.
_TILE = 1 << 11  # The most columns in a task.
_TASK = 1 << 14  # Elements.
_PIECE = 1 << 10  # Elements between calls of an epilogue.
_FEWEST_ROWS, _MOST_PARTS = 64, 128  # These keep the partial sums small beside the batch.


class Sweep(NamedTuple):
    """How to go over a batch. Sums and tables belong to a set, which is either each sample or all of them."""

    is_last: bool
    sets: int
    channels: int
    size: int
    rows: int  # With the channels last, those of a set. Otherwise the length.
    columns: int  # In a row of partial sums or of a table. The channels repeat along it.
    parts: int  # The partial sums for a set.
    tasks: int


@functools.lru_cache(1024)
def sweep_of(samples: int, channels: int, length: int, is_last: bool, sets: int) -> Sweep:
    size, rows = samples * channels * length, samples // sets * length
    if not is_last:
        parts = samples // sets * -(-length // _TASK)
        return Sweep(False, sets, channels, size, length, channels, parts, sets * parts * channels)
    joined = math.gcd(rows, 1 << (max(min(_JOINED // channels, rows // _FEWEST_ROWS), 1).bit_length() - 1))
    rows, columns = rows // joined, joined * channels
    parts = max(min(rows // _FEWEST_ROWS, size // (sets * _TASK), _MOST_PARTS // sets), 1)
    return Sweep(True, sets, channels, size, rows, columns, parts, sets * parts * -(-columns // _TILE))


def table_for(sweep: Sweep) -> np.ndarray:
    """Room for float32 [sets, 4, columns], to be reached through `aligned`."""
    return np.empty(sweep.sets * 4 * sweep.columns + LINE, np.float32)


@inlined
def aligned(array: int, like: Any) -> Any:
    """A pointer to the first cache line that starts in an array."""
    return pointer((address(data_of(array, like)) + LINE - 1) & -LINE, like)


@inlined
def _added(first: Any, second: Any, u: Any, v: Any, at: int, count: int, is_square: bool) -> Any:
    terms = convert(load(u + at, count), np.float64)
    return first + terms, second + terms * (terms if is_square else convert(load(v + at, count), np.float64))


@parallel
def _sum_columns(
    start: int, stop: int, _thread: int, u: int, v: int, sums: int, rows: int, columns: int, parts: int
) -> None:
    p, q, tiles = data_of(u, F32), data_of(v, F32), -(-columns // _TILE)
    zero = convert(spread(0, p), np.float64)
    # Backwards, as the end is what the last kernel left in the cache, and the start is what the next will read first.
    for task in range(stop - 1, start - 1, -1):
        part, left = task // tiles, task % tiles * _TILE
        out, top, bottom = aligned(sums, F64) + 2 * part * columns, part * rows // parts, (part + 1) * rows // parts
        gap = -((top - bottom) // _STREAMS)
        for row in range(top, top + gap):
            for column in range(left, min(left + _TILE, columns), lanes(p)):
                count, first, second = columns - column, zero, zero
                for stream in range(_STREAMS):
                    if row + stream * gap < bottom:
                        at = (row + stream * gap) * columns + column
                        first, second = _added(first, second, p, q, at, count, u == v)
                if row > top:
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
def _sum_rows(start: int, stop: int, _thread: int, u: int, v: int, sums: int, length: int, channels: int) -> None:
    pieces = -(-length // _TASK)
    for task in range(start, stop):
        row, piece = task // pieces, task % pieces
        left, count = row * length + piece * _TASK, min(_TASK, length - piece * _TASK)
        out = aligned(sums, F64) + ((row // channels * pieces + piece) * 2 * channels + row % channels)
        out[0], out[channels] = sums_of_run(data_of(u, F32) + left, data_of(v, F32) + left, count, u == v)


@compiled()
def _add_parts(sums: int, totals: int, sets: int, parts: int, columns: int, channels: int) -> None:
    for row in range(2 * sets):
        source = aligned(sums, F64) + ((row // 2 * parts * 2 + row % 2) * columns)
        for channel in range(0, channels, lanes(source)):
            count, value = channels - channel, spread(0, source)
            for column in range(channel, columns, channels):
                for part in range(parts):
                    value += load(source + (2 * part * columns + column), count)
            store(data_of(totals, F64) + (row * channels + channel), value, count)


def summed(u: np.ndarray, v: np.ndarray, sweep: Sweep) -> np.ndarray:
    """The sums of u and of u * v, as float64 [sets, 2, channels]. Both are dense, and lie as the sweep expects."""
    is_last, sets, channels, size, rows, columns, parts, tasks = sweep
    sums, totals = np.empty(sets * parts * 2 * columns + LINE), np.empty((sets, 2, channels))
    if is_last:
        _sum_columns(tasks, size, id(u), id(v), id(sums), rows, columns, parts)
    else:
        _sum_rows(tasks, size, id(u), id(v), id(sums), rows, channels)
    _add_parts(id(sums), id(totals), sets, parts, columns, channels)
    return totals


def sums_of(u: np.ndarray, v: np.ndarray, is_last: bool, sets: int) -> np.ndarray:
    """`summed`, for two C-contiguous blocks of three axes."""
    samples, channels, length = u.swapaxes(1, 2).shape if is_last else u.shape
    return summed(u, v, sweep_of(samples, channels, length, is_last, sets))


@parallel
def _scale_columns(
    start: int, stop: int, _thread: int, x: int, pull: int, table: int, y: int, shape: Any, job: int
) -> None:
    (size, rows, columns), p, q, out = shape, data_of(x, F32), data_of(pull or x, F32), data_of(y, F32)
    finished, streams = start, should_stream(out, size) and not job and y != pull and columns % (LINE // 4) == 0
    for each in range(start // rows, -(-stop // rows)):
        entries = aligned(table, F32) + each * 4 * columns
        for row in range(max(start, each * rows), min(stop, (each + 1) * rows)):
            for column in range(0, columns, lanes(p)):
                at, count, entry = row * columns + column, columns - column, entries + column
                offset = load(p + at, count) - load(entry + CENTRE * columns, count)
                value = offset * load(entry + SCALE * columns, count) + load(entry + SHIFT * columns, count)
                if pull:
                    value += load(q + at, count) * load(entry + PULL_SCALE * columns, count)
                if streams:
                    store_or_stream(out + at, value, True)
                else:
                    store(out + at, value, count)
            if job and ((row + 1 - finished) * columns >= _PIECE or row + 1 == stop):
                finish(job, columns, finished, 0, row + 1 - finished, columns)
                finished = row + 1
    if streams:
        end_streams()


@parallel
def _scale_rows(
    start: int,
    stop: int,
    _thread: int,
    x: int,
    pull: int,
    table: int,
    y: int,
    length: int,
    channels: int,
    sets: int,
    job: int,
) -> None:
    p, q, out, pieces = data_of(x, F32), data_of(pull or x, F32), data_of(y, F32), -(-length // _TASK)
    for task in range(start, stop):
        row, left = task // pieces, task % pieces * _TASK
        entry = aligned(table, F32) + (row // channels % sets * 4 * channels + row % channels)
        centre, scale = entry[CENTRE * channels], entry[SCALE * channels]
        shift, pull_scale = entry[SHIFT * channels], entry[PULL_SCALE * channels]
        end = row * length + min(left + _TASK, length)
        for at in range(row * length + left, end, lanes(p)):
            value = (load(p + at, end - at) - centre) * scale + shift
            store(out + at, load(q + at, end - at) * pull_scale + value if pull else value, end - at)
        finish(job, length, row, left, 1, min(_TASK, length - left))


def scaled(
    x: np.ndarray,
    table: np.ndarray,
    sweep: Sweep,
    pull: Any = None,
    epilogue: Epilogue | None = None,
    is_spare: bool = False,
) -> np.ndarray:
    """`(x - centre) * scale + shift`, plus `pull * pull_scale`, laid out as `x` is, or in `pull` if it `is_spare`."""
    is_last, sets, channels, size, rows, columns, _, tasks = sweep
    y = pull if is_spare else np.ndarray(x.shape, x.dtype, empty((size,), x.dtype), 0, x.strides)
    other = 0 if pull is None else id(pull)
    job = epilogue.over(y, columns if is_last else rows) if epilogue else 0
    if is_last:
        _scale_columns(sets * rows, size, id(x), other, id(table), id(y), (size, rows, columns), job)
    else:
        _scale_rows(tasks, size, id(x), other, id(table), id(y), rows, channels, sets, job)
    return y
