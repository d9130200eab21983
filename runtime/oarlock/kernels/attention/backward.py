"""Attention's gradients.

Each block adds to the gradients of its queries and of its keys, so a task is a whole head of the keys. If that leaves
threads idle, the blocks are cut into squares, and those on one antidiagonal run together: they share neither queries
nor keys. Every sum keeps its order that way, and so its bits.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock_comm.jit import linked

from .. import memory
from ..elementary import exp_of_nonpositive
from ..native import flush_denormals, restore_denormals
from ..packing import pack
from ..records import floats, on_record
from ..simd import lanes, load, maximum, spread, store, total
from ..threads import thread_count
from ..tiles import ADD, multiply
from .blocks import LOWEST, check, clear, find_scores, pack_queries, span_at
from .dropout import drop
from .job import ABSENT, AREA, SIDE, Job, job_at, job_for, operand, operands_of, row_of, with_dense_rows


@linked
def _through_softmax(record: int, count: int, rows: int, block: int, statistics: int, averages: int) -> None:
    """Turn scores into weights, and the weights' gradient, in the next block, into that of the scores."""
    scores, peaks, factor = floats(block), floats(statistics), job_at(record).factor
    for i in range(0, rows, lanes(scores)):
        shift, share, mean = maximum(load(peaks + i), LOWEST), load(peaks + (SIDE + i)), load(floats(averages) + i)
        for j in range(count):
            at = scores + (j * SIDE + i)
            weight = exp_of_nonpositive(load(at) - shift) * share
            store(at, weight)
            store(at + AREA, (load(at + AREA) - mean) * factor * weight)


@linked
def _visit(record: int, work: int, batch: int, head: int, top: int, first: int, end: int) -> None:
    """Add all that comes from the block of queries at `top`, and the keys from `first` to `end`."""
    job, spare = job_at(record), floats(work)
    width, features, rows, shared = job.width, job.value_width, min(SIDE, job.queries - top), head // job.group
    means, scores = spare + 2 * SIDE, spare + 4 * SIDE
    slopes, queries = scores + AREA, scores + 2 * AREA
    query_rows, key_rows, dys = queries + width * SIDE, queries + 2 * width * SIDE, queries + 3 * width * SIDE
    dy_rows, pair = dys + features * SIDE, batch * job.heads + head
    dq, out = row_of(job.d_query, batch, head, top), row_of(job.out, batch, head, top)
    peaks = floats(job.statistics) + (pair * -(-job.queries // SIDE) * SIDE + top) * 2

    if first == 0:
        clear((dq, job.d_query.row, rows, width))
    pack((rows, width), (row_of(job.query, batch, head, top), job.query.row, 1), (query_rows, width))
    pack((rows, features), (row_of(job.dy, batch, head, top), job.dy.row, 1), (dy_rows, features))
    check((record, dy_rows, 0, 1, rows * features, False))
    pack_queries((record, query_rows, width, rows, queries))
    pack((features, rows), (dy_rows, 1, features), (dys, SIDE))
    for i in range(rows):  # The mean of the weights' gradient, by those weights.
        mean = spread(0, out)
        for j in range(0, features, lanes(out)):
            mean += load(dy_rows + (i * features + j), features - j) * load(out + (i * job.out.row + j), features - j)
        means[i] = total(mean)

    while first < end:
        count, left = span_at(job.causal, end - first, first - top)
        seeing = rows - left
        find_scores((record, batch, head, top + left, first, count, seeing, queries + left, peaks + left, scores))
        if scores[-1]:
            values = (row_of(job.value, batch, shared, first), job.value.row, 1)
            shape = (count, (seeing + lanes(dys) - 1) & -lanes(dys), features)
            multiply(shape, values, (dys + left, SIDE), (slopes, SIDE), 0)
            position = (pair * job.queries + top + left) * job.keys + first
            drop(job.dropout, position, job.keys, count, seeing, spare, slopes)
            _through_softmax((record, count, seeing, scores, peaks + left, means + left))
            drop(job.dropout, ~position, job.keys, count, seeing, spare, scores)

            dv = (row_of(job.d_value, batch, shared, first), job.d_value.row)
            multiply((count, features, seeing), (scores, SIDE, 1), (dy_rows + left * features, features), dv, ADD)
            dk = (row_of(job.d_key, batch, shared, first), job.d_key.row)
            multiply((count, width, seeing), (slopes, SIDE, 1), (query_rows + left * width, width), dk, ADD)
            pack((count, width), (row_of(job.key, batch, shared, first), job.key.row, 1), (key_rows, width))
            seen = (dq + left * job.d_query.row, job.d_query.row)
            multiply((seeing, width, count), (slopes, 1, SIDE), (key_rows, width), seen, ADD)
            if job.d_bias.start:
                d_bias = row_of(job.d_bias, batch, head, top + left) + first
                pack((seeing, count), (slopes, 1, SIDE), (d_bias, job.d_bias.row))
        first += count


@on_record
def _differentiate(start: int, stop: int, thread: int, record: int) -> None:
    job, mode = job_at(record), flush_denormals()
    work, key_heads = floats(job.scratch) + thread * job.scratch_row, job.heads // job.group
    for task in range(start, stop):
        pair, shift = task // job.squares, task % job.squares * job.side
        batch, shared, highest, first = pair // key_heads, pair % key_heads, job.top + shift, job.first - shift
        last = min(first + job.side, job.keys)
        if highest == 0:
            clear((row_of(job.d_key, batch, shared, first), job.d_key.row, last - first, job.width))
            clear((row_of(job.d_value, batch, shared, first), job.d_value.row, last - first, job.value_width))
        for top in range(highest, min(highest + job.side, job.queries), SIDE):
            end = min(min(top + SIDE, job.queries), last) if job.causal else last
            for member in range(job.group if first < end else 0):
                _visit((record, work, batch, shared * job.group + member, top, first, end))
    restore_denormals(mode)


def _waves(job: Job, heads: int) -> Iterator[Job]:
    threads, blocks = thread_count(), -(-max(job.queries, job.keys) // SIDE)
    cuts = 1 if heads % threads == 0 or heads >= 4 * threads else -(-16 * threads // heads)
    side = -(-blocks // cuts) * SIDE
    down, across = -(-job.queries // side), -(-job.keys // side)
    for wave in range(down + across - 1):
        top = max(0, wave - across + 1)
        yield Job(*job[:-4], side, min(wave + 1, down) - top, top * side, (wave - top) * side)


def _room(offer: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    if offer is not None and offer.shape == shape and offer.dtype.char == "f" and offer.strides[3] == 4:
        return offer
    return memory.empty((shape[0], shape[2], shape[1], shape[3]), np.float32).transpose(0, 2, 1, 3)


def gradients(
    wanted: Sequence[bool],
    into: Sequence[np.ndarray | None],
    dy: np.ndarray,
    inputs: tuple[np.ndarray, ...],
    out: np.ndarray,
    how: Any,
    by_products: dict[str, Any],
) -> list[np.ndarray] | None:
    """Each has the whole batch, and the bias's is as large as the scores. The walk sums over what was broadcast."""
    arrays = operands_of(inputs, how)
    if arrays is None or dy.dtype.char != "f":
        return None
    out, dy, is_wild = with_dense_rows(out), with_dense_rows(dy), np.zeros(1, np.int64)
    features = 3 * arrays[0].shape[3] + 2 * out.shape[3]
    scratch = memory.scratch(2 * AREA + (4 + features) * SIDE, np.float32)
    job = job_for(arrays, how, out, by_products["dropout"], by_products["statistics"], is_wild, scratch)
    results = [_room(offer, (len(out), *array.shape[1:])) for offer, array in zip(into, arrays[:3], strict=False)]
    wants_bias = len(arrays) > 3 and wanted[3]
    if wants_bias:
        results.append(np.zeros((*out.shape[:3], job.keys), np.float32))
    job = job._replace(
        dy=operand(dy),
        d_query=operand(results[0]),
        d_key=operand(results[1]),
        d_value=operand(results[2]),
        d_bias=operand(results[3]) if wants_bias else ABSENT,
        factor=1.0 if wants_bias else job.scale,
    )
    heads = len(out) * job.heads // job.group
    for wave in _waves(job, heads):
        tasks, area = heads * wave.squares, min(wave.side, job.queries) * min(wave.side, job.keys) * job.group
        _differentiate(tasks, tasks * area * features // 16, wave)
    if wants_bias:
        results[0] *= job.scale
        results[1] *= job.scale
    return None if is_wild[0] else results


gradients.takes_views = True  # type: ignore[attr-defined]  # Its `into` need not be dense.
