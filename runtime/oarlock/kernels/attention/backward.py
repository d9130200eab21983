"""Attention's gradients.

Each block adds to the gradients of its queries and of its keys, so a task is a whole head of the keys. If that leaves
threads idle, the blocks are cut into squares, and those on one antidiagonal run together: they share neither queries
nor keys. Every sum keeps its order that way, and so its bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import inlined

from .. import memory
from ..elementary import exp_of_nonpositive
from ..native import address, flush_denormals, pointer, restore_denormals, start_of
from ..packing import pack
from ..simd import any_lane, lanes, load, maximum, spread, store, total
from ..threads import parallel, thread_count
from ..tiles import ADD, multiply
from .blocks import (
    ABSENT,
    AREA,
    LARGEST_VALUE,
    LOWEST,
    SIDE,
    Job,
    Operand,
    find_scores,
    job_for,
    operand,
    pack_queries,
    row_of,
    span_at,
    whole_vectors,
    with_dense_rows,
)


class _Flow(NamedTuple):
    """The result, its gradient, and those to compute."""

    out: Operand
    dy: Operand
    query: Operand
    key: Operand
    value: Operand
    bias: Operand
    factor: float  # For the gradient of the scores.


class _Wave(NamedTuple):
    """Squares of `side` queries and keys, from the one at (top, first) down and to the left."""

    squares: int
    top: int
    first: int
    side: int


@inlined
def _clear(start: Any, step: int, rows: int, width: int) -> None:
    for i in range(rows):
        for j in range(0, width, lanes(start)):
            store(start + (i * step + j), spread(0, start), width - j)


@inlined
def _through_softmax(count: int, rows: int, scores: Any, slopes: Any, peaks: Any, means: Any, factor: float) -> None:
    """Turn scores into weights, and the weights' gradient into that of the scores."""
    for i in range(0, rows, lanes(scores)):
        shift, share, mean = maximum(load(peaks + i), LOWEST), load(peaks + (SIDE + i)), load(means + i)
        for j in range(count):
            at = j * SIDE + i
            weight = exp_of_nonpositive(load(scores + at) - shift) * share
            store(scores + at, weight)
            store(slopes + at, (load(slopes + at) - mean) * factor * weight)


@parallel
def _differentiate(
    start: int, stop: int, thread: int, job: Job, d: _Flow, wave: _Wave, statistics: Any, work: Any, wild: Any
) -> None:
    mode = flush_denormals()
    width, value_width, blocks = job.width, job.value_width, -(-job.queries // SIDE)
    scores = start_of(work) + thread * work.shape[1]
    slopes = scores + AREA
    means = slopes + AREA
    flag = pointer(address(means + SIDE), 0)
    queries = means + 2 * SIDE
    query_rows, key_rows = queries + width * SIDE, queries + 2 * width * SIDE
    dys, dy_rows = key_rows + width * SIDE, key_rows + (width + value_width) * SIDE
    for task in range(start, stop):
        pair, square = divmod(task, wave.squares)
        batch, shared = divmod(pair, job.heads // job.group)
        highest, leftmost = wave.top + square * wave.side, wave.first - square * wave.side
        rightmost = min(leftmost + wave.side, job.keys)
        if highest == 0:
            _clear(row_of(d.key, batch, shared, leftmost), d.key[3], rightmost - leftmost, width)
            _clear(row_of(d.value, batch, shared, leftmost), d.value[3], rightmost - leftmost, value_width)
        for visit in range(highest // SIDE * job.group, min((highest + wave.side) // SIDE, blocks) * job.group):
            top, head = visit // job.group * SIDE, shared * job.group + visit % job.group
            rows = min(SIDE, job.queries - top)
            first, end = leftmost, min(top + rows, rightmost) if job.causal else rightmost
            if first >= end:
                continue
            dq, out = row_of(d.query, batch, head, top), row_of(d.out, batch, head, top)
            if leftmost == 0:
                _clear(dq, d.query[3], rows, width)
            pack((rows, width), (row_of(job.query, batch, head, top), job.query[3], 1), (query_rows, width))
            pack((rows, value_width), (row_of(d.dy, batch, head, top), d.dy[3], 1), (dy_rows, value_width))
            pack_queries(job, batch, head, top, rows, queries)
            pack((value_width, rows), (dy_rows, 1, value_width), (dys, SIDE))
            for i in range(rows):  # The mean of the weights' gradient, by those weights.
                mean = spread(0, out)
                for j in range(0, value_width, lanes(out)):
                    dy = load(dy_rows + (i * value_width + j), value_width - j)
                    mean += dy * load(out + (i * d.out[3] + j), value_width - j)
                    if any_lane(~(abs(dy) <= LARGEST_VALUE)):
                        wild[0] = True
                means[i] = total(mean)
            peaks = start_of(statistics) + ((batch * job.heads + head) * blocks + top // SIDE) * 2 * SIDE

            while first < end:
                count, left = span_at(job, top, first)
                seeing, keys = rows - left, row_of(job.key, batch, shared, first)
                place = (batch, head, top + left, first)
                if find_scores(
                    job, place, (count, seeing), (keys, job.key[3]), queries + left, peaks + left, scores, flag
                ):
                    pack((count, width), (keys, job.key[3], 1), (key_rows, width))
                    values = (row_of(job.value, batch, shared, first), job.value[3], 1)
                    shape = (count, whole_vectors(seeing, dys), value_width)
                    multiply(shape, values, (dys + left, SIDE), (slopes, SIDE), 0)
                    _through_softmax(count, seeing, scores, slopes, peaks + left, means + left, d.factor)
                    dv = (row_of(d.value, batch, shared, first), d.value[3])
                    dk = (row_of(d.key, batch, shared, first), d.key[3])
                    seen_dys = (dy_rows + left * value_width, value_width)
                    multiply((count, value_width, seeing), (scores, SIDE, 1), seen_dys, dv, ADD)
                    multiply((count, width, seeing), (slopes, SIDE, 1), (query_rows + left * width, width), dk, ADD)
                    seen_dq = (dq + left * d.query[3], d.query[3])
                    multiply((seeing, width, count), (slopes, 1, SIDE), (key_rows, width), seen_dq, ADD)
                    if d.bias[0]:
                        dbias = (row_of(d.bias, batch, head, top + left) + first, d.bias[3])
                        pack((seeing, count), (slopes, 1, SIDE), dbias)
                first += count
    restore_denormals(mode)


def _waves(job: Job, heads: int) -> list[_Wave]:
    threads, blocks = thread_count(), -(-max(job.queries, job.keys) // SIDE)
    cuts = 1 if heads % threads == 0 or heads >= 4 * threads else -(-16 * threads // heads)
    side = -(-blocks // cuts) * SIDE
    down, across = -(-job.queries // side), -(-job.keys // side)
    tops = [(wave, max(0, wave - across + 1)) for wave in range(down + across - 1)]
    return [_Wave(min(wave + 1, down) - top, top * side, (wave - top) * side, side) for wave, top in tops]


def gradients(
    wanted: Sequence[bool],
    _into: Any,
    dy: np.ndarray,
    inputs: tuple[np.ndarray, ...],
    out: np.ndarray,
    how: Any,
    by_products: dict[str, Any],
) -> list[np.ndarray] | None:
    """Each has the whole batch, and the bias's is as large as the scores. The walk sums over what was broadcast."""
    arrays = list(inputs)
    found = job_for(arrays, how)
    if found is None or dy.dtype.char != "f":
        return None
    job, batch = found
    results = [
        memory.empty((batch, steps, heads, width), np.float32).transpose(0, 2, 1, 3)
        for _, heads, steps, width in (array.shape for array in arrays[:3])
    ]
    wants_bias = len(arrays) > 3 and wanted[3]
    if wants_bias:
        results.append(np.zeros((batch, job.heads, job.queries, job.keys), np.float32))
    out, dy, wild = with_dense_rows(out), with_dense_rows(dy), np.zeros(1, bool)
    operands = [*map(operand, (out, dy, *results)), ABSENT][:6]
    flow = _Flow(*operands, 1.0 if wants_bias else job.scale)  # type: ignore[call-arg, arg-type]
    work = memory.scratch(2 * AREA + (2 + 3 * job.width + 2 * job.value_width) * SIDE, np.float32)
    heads = batch * job.heads // job.group
    for wave in _waves(job, heads):
        area = min(wave.side, job.queries) * min(wave.side, job.keys) * job.group
        tasks = heads * wave.squares
        cost = tasks * area * (3 * job.width + 2 * job.value_width) // 16
        _differentiate(tasks, cost, job, flow, wave, by_products["statistics"], work, wild)
    if wants_bias:
        results[0] *= job.scale
        results[1] *= job.scale
    return None if wild[0] else results
