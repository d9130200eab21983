"""Attention's result. A task is one block of queries, whose softmax grows as it meets each block of keys."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock_comm.jit import linked

from .. import memory
from ..elementary import exp_of_nonpositive
from ..native import flush_denormals, restore_denormals
from ..packing import pack
from ..records import floats, on_record
from ..simd import lanes, load, maximum, spread, store, where
from ..tiles import ADD, multiply
from .blocks import LOWEST, check, clear, find_scores, pack_queries, span_at
from .dropout import drop, plan_for
from .job import AREA, SIDE, job_at, job_for, operands_of, row_of


@linked
def _weigh(count: int, rows: int, block: int, statistics: int, results: int, features: int) -> None:
    """Turn scores into weights below each query's new peak, and shrink to match what is summed so far."""
    scores, peaks, totals = floats(block), floats(statistics), floats(results)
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
        store(peaks + (SIDE + i), load(peaks + (SIDE + i)) * shrink + total)
        for j in range(features):
            store(totals + (j * SIDE + i), load(totals + (j * SIDE + i)) * shrink)


@on_record
def _attend(start: int, stop: int, thread: int, record: int) -> None:
    job, mode = job_at(record), flush_denormals()
    spare = floats(job.scratch) + thread * job.scratch_row
    scores = spare + 3 * SIDE
    queries, totals = scores + AREA, scores + (AREA + job.width * SIDE)
    blocks, key_row, value_row, features = -(-job.queries // SIDE), job.key.row, job.value.row, job.value_width
    for task in range(start, stop):
        pair, turn = task // blocks, task % blocks
        batch, head = pair // job.heads, pair % job.heads
        block = blocks - 1 - (turn >> 1) if turn & 1 else turn >> 1  # Short and long in turn, if it is causal.
        top, values = block * SIDE, row_of(job.value, batch, head // job.group, 0)
        rows, query = min(SIDE, job.queries - top), row_of(job.query, batch, head, top)
        check((record, query, job.query.row, rows, job.width, True))
        if head % job.group == 0:  # Each task checks a share of the keys and values, so hidden ones are checked too.
            first = job.keys * block // blocks
            count = job.keys * (block + 1) // blocks - first
            check((record, row_of(job.key, batch, head // job.group, first), key_row, count, job.width, True))
            check((record, values + first * value_row, value_row, count, features, False))

        pack_queries((record, query, job.query.row, rows, queries))
        clear((totals, SIDE, features, SIDE))
        peaks = floats(job.statistics) + (pair * blocks + block) * 2 * SIDE
        for i in range(0, SIDE, lanes(peaks)):
            store(peaks + i, spread(-math.inf, peaks))
            store(peaks + (SIDE + i), spread(0, peaks))

        end = min(top + rows, job.keys) if job.causal else job.keys
        first = end - end  # A plain 0 would make Numba compile the calls below twice.
        while first < end:
            count, left = span_at(job.causal, end - first, first - top)
            seeing = rows - left
            find_scores((record, batch, head, top + left, first, count, seeing, queries + left, peaks + left, scores))
            if scores[-1]:
                _weigh((count, seeing, scores, peaks + left, totals + left, features))
                position = (pair * job.queries + top + left) * job.keys + first
                drop(job.dropout, position, job.keys, count, seeing, spare, scores)
                shape = (features, (seeing + lanes(scores) - 1) & -lanes(scores), count)
                multiply(shape, (values + first * value_row, 1, value_row), (scores, SIDE), (totals + left, SIDE), ADD)
            first += count

        check((record, peaks + SIDE, 0, 1, rows, False))  # NaN or inf in the bias shows in the sums.
        for i in range(0, rows, lanes(peaks)):
            total = load(peaks + (SIDE + i))
            share = where(total == 0, 0, 1 / total)
            store(peaks + (SIDE + i), share)
            for j in range(features):
                store(totals + (j * SIDE + i), load(totals + (j * SIDE + i)) * share)
        pack((rows, features), (totals, 1, SIDE), (row_of(job.out, batch, head, top), job.out.row))
    restore_denormals(mode)


def attention(*inputs: np.ndarray, how: Any, by_products: Any = None) -> np.ndarray | None:
    """The result lies in memory as [batch, steps, heads, features], so joining the heads is free."""
    arrays = operands_of(inputs, how)
    if arrays is None:
        return None
    batch, (_, heads, queries, width), (_, _, keys, value_width) = (
        max(map(len, arrays)),
        arrays[0].shape,
        arrays[2].shape,
    )
    out = memory.empty((batch, queries, heads, value_width), np.float32).transpose(0, 2, 1, 3)
    tasks, features = batch * heads * -(-queries // SIDE), width + value_width
    statistics, is_wild = memory.empty((tasks * 2 * SIDE,), np.float32), np.zeros(1, np.int64)
    dropout = plan_for(inputs[-1], how.drop) if how.drop else None
    scratch = memory.scratch(AREA + (features + 3) * SIDE, np.float32)
    job = job_for(arrays, how, out, dropout, statistics, is_wild, scratch)
    _attend(tasks, batch * heads * queries * keys * features // 16, job)
    if is_wild[0]:
        return None
    if by_products is not None:
        by_products.update(statistics=statistics, dropout=dropout)
    return out
