"""Rows of a float32 table by their ids, and the sums of rows by their ids."""

from __future__ import annotations

import numpy as np

from . import memory
from .checks import count_kept
from .native import data_of
from .simd import lanes, load, spread, store
from .threads import parallel, thread_count

_PARTS_PER_THREAD = 4


@parallel
def _gather(start: int, stop: int, _thread: int, width: int, padding: int, table: int, ids: int, out: int) -> None:
    for position in range(start, stop):
        row = data_of(ids, 0)[position]
        source, target = data_of(table, np.float32(0)) + row * width, data_of(out, np.float32(0)) + position * width
        for j in range(0, width, lanes(source)):
            store(target + j, spread(0, source) if row == padding else load(source + j, width - j), width - j)


@parallel
def _scatter(
    start: int,
    stop: int,
    _thread: int,
    part: int,
    height: int,
    width: int,
    padding: int,
    count: int,
    rows: int,
    ids: int,
    out: int,
) -> None:
    """A task owns `part` rows of the table, and adds to them in the order of the ids. So threads change no bit."""
    first, last, table = start * part, min(stop * part, height), data_of(out, np.float32(0))
    for j in range(first * width, last * width, lanes(table)):
        store(table + j, spread(0, table), last * width - j)
    for position in range(count):
        row = data_of(ids, 0)[position]
        if first <= row < last and row != padding:
            source, target = data_of(rows, np.float32(0)) + position * width, table + row * width
            for j in range(0, width, lanes(table)):
                store(target + j, load(target + j, width - j) + load(source + j, width - j), width - j)


def _serves(values: np.ndarray, ids: np.ndarray) -> bool:
    return values.dtype == np.float32 and ids.dtype == np.int64 and values.size > 0 and ids.size > 0


def embedding(weight: np.ndarray, ids: np.ndarray, *, padding: int | None, **_: bool) -> np.ndarray | None:
    """A bad id leaves the call to the reference, which reports it."""
    if not (_serves(weight, ids) and weight.flags.c_contiguous):
        return None
    flat, (height, width) = ids.ravel(), weight.shape
    if count_kept(flat.size, id(flat), height, -1) != flat.size:
        return None
    rows = memory.empty((*ids.shape, width), np.float32)
    _gather(flat.size, rows.size, width, -1 if padding is None else padding, id(weight), id(flat), id(rows))
    return rows


def row_sums(
    rows: np.ndarray, ids: np.ndarray, *, count: int, padding: int | None, into: np.ndarray | None = None
) -> np.ndarray | None:
    if not (_serves(rows, ids) and count and rows.shape[:-1] == ids.shape):
        return None
    width, rows, flat = rows.shape[-1], np.ascontiguousarray(rows), ids.ravel()
    if count_kept(flat.size, id(flat), count, -1) != flat.size:  # Their owner may have changed them since forward.
        return None
    if into is None or into.dtype != np.float32 or not into.flags.c_contiguous:
        into = memory.empty((count, width), np.float32)
    part = -(-count // (thread_count() * _PARTS_PER_THREAD))
    skipped = -1 if padding is None else padding
    _scatter(
        -(-count // part), into.size + rows.size, part, count, width, skipped, flat.size, id(rows), id(flat), id(into)
    )
    return into


def embedding_gradient(
    into: np.ndarray | None,
    dy: np.ndarray,
    ids: np.ndarray,
    shape: tuple[int, ...],
    padding: int | None,
    by_frequency: bool,
) -> np.ndarray | None:
    return None if by_frequency else row_sums(dy, ids, count=shape[0], padding=padding, into=into)
