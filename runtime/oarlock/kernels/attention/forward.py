"""Attention's result. A task is one block of queries, whose softmax grows as it meets each block of keys."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock_comm.jit import inlined

from .. import memory
from ..elementary import exp_of_nonpositive
from ..native import address, flush_denormals, pointer, restore_denormals, start_of
from ..packing import pack
from ..simd import any_lane, first_lanes, lanes, load, maximum, spread, store, where
from ..threads import parallel
from ..tiles import ADD, multiply
from .blocks import (
    AREA,
    LARGEST_SCORE,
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
)


@inlined
def _exceeds(start: Any, step: int, rows: int, width: int, limit: float) -> bool:
    """NaN exceeds every limit."""
    found = first_lanes(0, spread(0, start))
    for i in range(rows):
        for j in range(0, width, lanes(start)):
            found |= ~(abs(load(start + (i * step + j), width - j)) <= limit)
    return any_lane(found)


@inlined
def _weigh(count: int, rows: int, scores: Any, peaks: Any, sums: Any, totals: Any, features: int) -> None:
    """Turn scores into weights below each query's new peak, and shrink to match what is summed so far."""
    for i in range(0, rows, lanes(scores)):
        column, peak = scores + i, load(peaks + i)
        for j in range(0, count, 2):
            peak = maximum(maximum(load(column + j * SIDE), load(column + min(j + 1, count - 1) * SIDE)), peak)
        shift = maximum(peak, LOWEST)
        shrink = exp_of_nonpositive(load(peaks + i) - shift)
        total = spread(0, peak)
        for j in range(count):
            weight = exp_of_nonpositive(load(column + j * SIDE) - shift)
            store(column + j * SIDE, weight)
            total += weight
        store(peaks + i, peak)
        store(sums + i, load(sums + i) * shrink + total)
        for j in range(features):
            store(totals + (j * SIDE + i), load(totals + (j * SIDE + i)) * shrink)


@parallel
def _attend(start: int, stop: int, thread: int, job: Job, out: Operand, statistics: Any, work: Any, wild: Any) -> None:
    mode = flush_denormals()
    scores = start_of(work) + thread * work.shape[1]
    queries = scores + AREA
    totals = queries + job.width * SIDE
    flag = pointer(address(totals + job.value_width * SIDE), 0)
    blocks, limit = -(-job.queries // SIDE), math.sqrt(LARGEST_SCORE / (job.width * abs(job.scale) + 1e-9))
    for task in range(start, stop):
        pair, turn = divmod(task, blocks)
        batch, head = divmod(pair, job.heads)
        block = turn // 2 if turn % 2 == 0 else blocks - 1 - turn // 2  # Short and long in turn, if it is causal.
        top, shared = block * SIDE, head // job.group
        rows = min(SIDE, job.queries - top)
        keys, values = row_of(job.key, batch, shared, 0), row_of(job.value, batch, shared, 0)

        # Each task checks a share of the keys and values, so hidden ones are checked too.
        first, end = job.keys * block // blocks, job.keys * (block + 1) // blocks
        is_wild = _exceeds(row_of(job.query, batch, head, top), job.query[3], rows, job.width, limit)
        if head % job.group == 0:
            is_wild |= _exceeds(keys + first * job.key[3], job.key[3], end - first, job.width, limit)
            is_wild |= _exceeds(
                values + first * job.value[3], job.value[3], end - first, job.value_width, LARGEST_VALUE
            )

        pack_queries(job, batch, head, top, rows, queries)
        peaks = start_of(statistics) + (pair * blocks + block) * 2 * SIDE
        sums = peaks + SIDE
        for i in range(SIDE):
            peaks[i], sums[i] = -math.inf, 0
        for i in range(job.value_width * SIDE):
            totals[i] = 0

        first, end = 0, min(top + rows, job.keys) if job.causal else job.keys
        while first < end:
            count, left = span_at(job, top, first)
            place, these = (batch, head, top + left, first), (keys + first * job.key[3], job.key[3])
            if find_scores(job, place, (count, rows - left), these, queries + left, peaks + left, scores, flag):
                _weigh(count, rows - left, scores, peaks + left, sums + left, totals + left, job.value_width)
                shape = (job.value_width, whole_vectors(rows - left, scores), count)
                these_values = (values + first * job.value[3], 1, job.value[3])
                multiply(shape, these_values, (scores, SIDE), (totals + left, SIDE), ADD)
            first += count

        for i in range(0, rows, lanes(sums)):
            total = load(sums + i)
            is_wild |= any_lane((total != total) & first_lanes(rows - i, total))  # From NaN or inf in the bias.
            share = where(total == 0, 0, 1 / total)
            store(sums + i, share)
            for j in range(job.value_width):
                store(totals + (j * SIDE + i), load(totals + (j * SIDE + i)) * share)
        pack((rows, job.value_width), (totals, 1, SIDE), (row_of(out, batch, head, top), out[3]))
        if is_wild:
            wild[0] = True
    restore_denormals(mode)


def attention(*inputs: np.ndarray, how: Any, by_products: Any = None) -> np.ndarray | None:
    """The result lies in memory as [batch, steps, heads, features], so joining the heads is free."""
    arrays = list(inputs)
    found = job_for(arrays, how)
    if found is None:
        return None
    job, batch = found
    out = memory.empty((batch, job.queries, job.heads, job.value_width), np.float32).transpose(0, 2, 1, 3)
    tasks, features = batch * job.heads * -(-job.queries // SIDE), job.width + job.value_width
    # For each task, its queries' peaks and then the inverses of their sums.
    statistics, wild = memory.empty((tasks * 2 * SIDE,), np.float32), np.zeros(1, bool)
    work = memory.scratch(AREA + (features + 1) * SIDE, np.float32)
    _attend(
        tasks, batch * job.heads * job.queries * job.keys * features // 16, job, operand(out), statistics, work, wild
    )
    if wild[0]:
        return None
    if by_products is not None:
        by_products["statistics"] = statistics
    return out
