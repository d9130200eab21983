"""Pooling and interpolation, from the tables of the inputs that each output reads.

A vector holds channels, so planes that lie one after another are transposed on the way in and out, which is faster than
gathering neighbouring outputs' inputs. The last axis runs along lines, and the tables of the others merge into one
that says which lines a line of the result reads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_comm.jit import Lazy

from .batches import as_block, lies_last
from .channels import F32
from .memory import empty
from .native import data_of
from .simd import lanes, load, spread, store, where
from .threads import parallel

# What a loop makes of an output's taps: their weighted sum, the largest with its position as a mark, or the sum of
# those whose mark is this output's position.
_SUM, _LARGEST, _ROUTED = range(3)

_SMALL = 1 << 10  # Elements. Below this, the reference is quick enough not to compile anything for.
_NO_MARKS = np.empty((0, 0, 0), np.int32)
_FEWEST_PLANES = 8
_PLANES = 32  # So many planes are taken together, if their number allows.


def _listed(taps: Sequence[Any], step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For some axes together: where each output's taps start, their positions times `step`, and their weights.

    The last tap comes first, so that the first of equal values is the one that stays.
    """
    sources, weights = np.zeros((1, 1), np.int64), np.ones((1, 1))
    for axis in taps:
        outer, inner = sources[:, None, :, None], axis.sources.T[:, None]
        sources = np.where((outer < 0) | (inner < 0), -1, outer * axis.length + inner)
        own = 1 if axis.weights is None else axis.weights.T[:, None]
        weights = np.broadcast_to(weights[:, None, :, None] * own, sources.shape)
        outputs = len(outer) * axis.count
        sources, weights = sources.reshape(outputs, -1), weights.reshape(outputs, -1)
    exists = sources[:, ::-1] >= 0
    starts = np.concatenate([[0], exists.sum(1).cumsum()])
    return (
        starts.astype(np.int64),
        sources[:, ::-1][exists].astype(np.int64) * step,
        weights[:, ::-1][exists].astype(np.float32),
    )


@functools.lru_cache(256)
def _tables_of(*taps: Any) -> tuple[np.ndarray, ...]:
    return *_listed(taps[:-1], taps[-1].length), *_listed(taps[-1:], 1)


def _loop(kind: int) -> Lazy:
    def loop(start: int, stop: int, _thread: int, sizes: Any, arrays: Any, tables: Any) -> None:
        plane, channels, height, width = sizes
        x, y, marks = data_of(arrays[0], F32), data_of(arrays[1], F32), data_of(arrays[2], np.int32(0))
        line_starts, lines, line_weights = data_of(tables[0], 0), data_of(tables[1], 0), data_of(tables[2], F32)
        column_starts, columns, column_weights = data_of(tables[3], 0), data_of(tables[4], 0), data_of(tables[5], F32)
        zero, nowhere = spread(0, x), spread(-1, marks)
        for task in range(start, stop):
            origin, line = task // height * plane, task % height
            top, bottom = line_starts[line], line_starts[line + 1]
            for column in range(width):
                left, right = column_starts[column], column_starts[column + 1]
                for channel in range(0, channels, lanes(x)):
                    count, value, place = channels - channel, zero - np.inf if kind == _LARGEST else zero, nowhere
                    for i in range(top, bottom):
                        part = zero
                        for j in range(left, right):
                            source = lines[i] + columns[j]
                            at = (origin + source) * channels + channel
                            term = load(x + at, count)
                            if kind == _SUM:
                                part += term * column_weights[j]
                            elif kind == _ROUTED:
                                value += where(load(marks + at, count) == line * width + column, term, 0)
                            else:
                                wins = (term >= value) | (term != term)
                                value, place = where(wins, term, value), where(wins, source, place)
                        if kind == _SUM:
                            value += part * line_weights[i]
                    at = (task * width + column) * channels + channel
                    store(y + at, value, count)
                    if kind == _LARGEST:
                        store(marks + at, place, count)

    return parallel(loop)


_LOOPS = [_loop(kind) for kind in (_SUM, _LARGEST, _ROUTED)]


def _as_batch(x: np.ndarray, rank: int) -> np.ndarray:
    """As [samples, channels, positions]."""
    return x.reshape(-1, x.shape[-rank - 1] if x.ndim > rank else 1, math.prod(x.shape[-rank:]))


def _block(batch: np.ndarray, is_last: bool) -> np.ndarray:
    """With the channels last. Unless that is how the input lay, planes are regrouped to fill the vectors."""
    if not is_last:
        planes = len(batch) * batch.shape[1]
        together = _PLANES if planes % _PLANES == 0 else batch.shape[1] if batch.shape[1] >= _PLANES else planes
        batch = batch.reshape(-1, together, batch.shape[2])
    return as_block(batch, True)


def _restored(block: np.ndarray, is_last: bool, shape: tuple[int, ...]) -> np.ndarray:
    batch = block.transpose(0, 2, 1)
    return (batch if is_last else as_block(batch, False)).reshape(shape)


def _sweep(kind: int, block: np.ndarray, taps: Sequence[Any], marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = math.prod([axis.count for axis in taps])
    y = empty((len(block), size, block.shape[2]), np.float32)
    marks = empty(y.shape, np.int32) if kind == _LARGEST else marks
    height, width, tables = size // taps[-1].count, taps[-1].count, _tables_of(*taps)
    sizes, arrays = (*block.shape[1:], height, width), (id(block), id(y), id(marks))
    _LOOPS[kind](len(y) * height, block.size + y.size, sizes, arrays, tuple(map(id, tables)))
    return y, marks


def _forward(kind: int, x: np.ndarray, taps: Sequence[Any], by_products: Any) -> np.ndarray | None:
    lengths, counts = tuple([axis.length for axis in taps]), [axis.count for axis in taps]
    if x.dtype != np.float32 or x.size < _SMALL or x.shape[-len(taps) :] != lengths or 0 in counts:
        return None
    if math.prod(lengths) >> 31:  # Its positions would not fit the marks.
        return None
    batch = _as_batch(x, len(taps))
    is_last = lies_last(batch)
    if not is_last and (len(batch) * batch.shape[1] < _FEWEST_PLANES or all(len(axis.sources) == 1 for axis in taps)):
        return None  # Transposing would not pay: for mostly empty vectors, or for what is a mere copy.
    y, marks = _sweep(kind, _block(batch, is_last), taps, _NO_MARKS)
    if by_products is not None:
        by_products.update(is_last=is_last, marks=marks)
    return _restored(y, is_last, (*x.shape[: -len(taps)], *counts))


def weighted(x: np.ndarray, *, taps: Sequence[Any], by_products: Any = None) -> np.ndarray | None:
    return _forward(_SUM, x, taps, by_products)


def largest(x: np.ndarray, *, taps: Sequence[Any], by_products: Any = None) -> np.ndarray | None:
    return _forward(_LARGEST, x, taps, by_products)


def largest_positions(x: np.ndarray, *, taps: Sequence[Any]) -> np.ndarray | None:
    found: dict[str, Any] = {}
    y = _forward(_LARGEST, x, taps, found)
    return None if y is None else np.ascontiguousarray(found["marks"].transpose(0, 2, 1)).reshape(y.shape)


def backward(
    _wanted: Sequence[bool], _into: Sequence[Any], dy: np.ndarray, taps: Sequence[Any], by_products: Any
) -> list[np.ndarray]:
    """For `weighted` and for `largest`, in the layout of their input."""
    is_last, marks = by_products["is_last"], by_products["marks"]
    pull = _block(_as_batch(dy, len(taps)), is_last)
    dx, _ = _sweep(_SUM if marks is _NO_MARKS else _ROUTED, pull, [axis.transposed for axis in taps], marks)
    return [_restored(dx, is_last, (*dy.shape[: -len(taps)], *[axis.length for axis in taps]))]
