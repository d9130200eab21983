"""What both passes of attention do with a block.

A block of scores has a row for each key and a lane for each query. So softmax never crosses lanes, keys and values
are multiplied where they lie, and what the lanes past the last query hold does not matter.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import inlined, linked

from ..native import pointer
from ..packing import pack
from ..simd import any_lane, first_lanes, lanes, load, spread, store, where
from ..tiles import ADD, multiply

SIDE = 64  # Queries, and keys, in a block.
AREA = SIDE * SIDE
# No product of a query and a key may exceed this. Then a mask of -1e9 hides a block as surely as one of -inf.
LARGEST_SCORE = 1e8
LARGEST_VALUE = 1e15
LOWEST = float(np.finfo(np.float32).min)  # Stands for a peak of -inf, so that -inf below it is not NaN.

Operand = tuple[int, int, int, int, int]  # An address, and the steps in elements along four axes.
ABSENT = (0, 0, 0, 0, 0)


class Job(NamedTuple):
    """One call. Its operands are [batch, heads, steps, features], with the features dense."""

    heads: int
    group: int  # The query heads that share a head of the keys.
    queries: int
    keys: int
    width: int
    value_width: int
    causal: bool
    scale: float
    query: Operand
    key: Operand
    value: Operand
    bias: Operand  # [batch, heads, queries, keys], with any steps.


def operand(array: np.ndarray) -> Operand:
    """An axis of length 1 gets the step 0, and so broadcasts. The caller must keep the array alive."""
    (a, b, c, d), (batch, heads, rows, columns) = array.strides, array.shape
    return array.ctypes.data, (batch > 1) * a // 4, (heads > 1) * b // 4, (rows > 1) * c // 4, (columns > 1) * d // 4


def with_dense_rows(array: np.ndarray) -> np.ndarray:
    return array if array.strides[3] == 4 and array.flags.aligned else array.copy()


def job_for(arrays: list[np.ndarray], how: Any) -> tuple[Job, int] | None:
    """The job for a query, key, value and perhaps a bias, and its batch. It puts into the list any copies it needs."""
    if how.drop or any(array.dtype.char != "f" or not array.size or array.ndim != 4 for array in arrays):
        return None
    (_, heads, queries, width), (_, key_heads, keys, value_width) = arrays[0].shape, arrays[2].shape
    batch = max([len(array) for array in arrays])
    if arrays[1].shape[1:] != (key_heads, keys, width) or heads % key_heads:
        return None
    if any(len(array) not in (1, batch) for array in arrays):
        return None
    arrays[:3] = map(with_dense_rows, arrays[:3])
    bias = ABSENT
    if len(arrays) > 3:
        fits = all(given in (1, full) for given, full in zip(arrays[3].shape[1:], (heads, queries, keys), strict=True))
        if not (fits and arrays[3].flags.aligned):
            return None
        bias = operand(arrays[3])
    sizes = heads, heads // key_heads, queries, keys, width, value_width
    return Job(*sizes, how.causal, how.scale, operand(arrays[0]), operand(arrays[1]), operand(arrays[2]), bias), batch


@inlined
def row_of(operand: Operand, batch: int, head: int, row: int) -> Any:
    return pointer(operand[0], np.float32(0)) + (batch * operand[1] + head * operand[2] + row * operand[3])


@inlined
def pack_queries(job: Job, batch: int, head: int, top: int, rows: int, target: Any) -> None:
    """A row for each feature, scaled."""
    pack((job.width, rows), (row_of(job.query, batch, head, top), 1, job.query[3]), (target, SIDE))
    for i in range(0, job.width * SIDE, lanes(target)):
        store(target + i, load(target + i) * job.scale)


@inlined
def span_at(job: Job, top: int, first: int) -> tuple[int, int]:
    """How many keys to take from `first` on, and the first query of the block at `top` that can see any of them.

    A block on the diagonal is taken in halves, which saves a quarter of it.
    """
    if job.causal and first >= top:
        return min(SIDE // 2, job.keys - first), first - top
    return min(SIDE, job.keys - first), 0


@linked
def _start_scores(
    count: int, rows: int, bias: int, query_step: int, key_step: int, hidden: int, peaks: int, target: int, shows: int
) -> None:
    """Fill a block with its bias, or with -inf where key j is more than `hidden` places after query i.

    `shows` gets whether any score could count beside its query's peak.
    """
    scores, source, peak = pointer(target, np.float32(0)), pointer(bias, np.float32(0)), pointer(peaks, np.float32(0))
    if query_step:
        pack((count, rows), (source, key_step, query_step), (scores, SIDE))
    pointer(shows, 0)[0] = 0
    for i in range(0, rows, lanes(scores)):
        floor = load(peak + i) - 4 * LARGEST_SCORE
        counts = first_lanes(0, floor)
        for j in range(count):
            at = scores + (j * SIDE + i)
            start = load(at) if query_step else spread(source[j * key_step] if bias else 0, floor)
            start = where(first_lanes(j - hidden - i, floor), -math.inf, start)
            counts |= ~(start <= floor)
            store(at, start)
        pointer(shows, 0)[0] |= any_lane(counts & first_lanes(rows - i, floor))


@inlined
def find_scores(job: Job, place: Any, shape: Any, keys: Any, queries: Any, peaks: Any, scores: Any, flag: Any) -> bool:
    """Compute the block of `shape` = (keys, queries) at `place` = (batch, head, query, key), unless it is hidden."""
    (batch, head, top, first), (count, rows) = place, shape
    is_masked = job.causal and first + count - 1 > top
    if is_masked or job.bias[0]:
        bias = row_of(job.bias, batch, head, top) + first * job.bias[4]
        hidden = top - first if is_masked else SIDE
        _start_scores((count, rows, bias, job.bias[3], job.bias[4], hidden, peaks, scores, flag))
        if not flag[0]:
            return False
    addend = ADD if is_masked or job.bias[0] else 0
    multiply((count, whole_vectors(rows, scores), job.width), (*keys, 1), (queries, SIDE), (scores, SIDE), addend)
    return True


@inlined
def whole_vectors(count: int, like: Any) -> int:
    return (count + lanes(like) - 1) & -lanes(like)
