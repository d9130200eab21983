"""What both passes of attention do with a block.

A block of scores has a row for each key and a lane for each query. So softmax never crosses lanes, keys and values
are multiplied where they lie, and what the lanes past the last query hold does not matter.
"""

from __future__ import annotations

import math

import numpy as np

from oarlock_comm.jit import inlined, linked

from ..native import pointer
from ..packing import pack
from ..records import floats
from ..simd import any_lane, first_lanes, lanes, load, maximum, spread, store, where
from ..tiles import ADD, multiply
from .job import SIDE, job_at, row_of

# No product of a query and a key may exceed this. Then a mask of -1e9 hides a block as surely as one of -inf.
LARGEST_SCORE = 1e8
LARGEST_VALUE = 1e15
LOWEST = float(np.finfo(np.float32).min)  # Stands for a peak of -inf, so that -inf below it is not NaN.
HALF = SIDE // 2


@linked
def check(record: int, start: int, step: int, rows: int, width: int, is_factor: int) -> None:
    """Note in the job if a block has NaN, or a value too large for a factor of the scores, or for anything."""
    job, x = job_at(record), floats(start)
    limit = math.sqrt(LARGEST_SCORE / (job.width * abs(job.scale) + 1e-9)) if is_factor else LARGEST_VALUE
    found = first_lanes(0, spread(0, x))
    for i in range(rows):
        for j in range(0, width, lanes(x)):
            values = load(x + (i * step + j), width - j)
            found |= ~(maximum(values, -values) <= limit)
    if any_lane(found):
        pointer(job.is_wild, 0)[0] = 1


@linked
def clear(start: int, step: int, rows: int, width: int) -> None:
    x = floats(start)
    for i in range(rows):
        for j in range(0, width, lanes(x)):
            store(x + (i * step + j), spread(0, x), width - j)


@linked
def pack_queries(record: int, start: int, step: int, rows: int, target: int) -> None:
    """A row for each feature, scaled."""
    job, queries = job_at(record), floats(target)
    pack((job.width, rows), (floats(start), 1, step), (queries, SIDE))
    for i in range(0, job.width * SIDE, lanes(queries)):
        store(queries + i, load(queries + i) * job.scale)


@inlined
def span_at(causal: int, keys: int, ahead: int) -> tuple[int, int]:
    """How many of `keys` to take, the first of them `ahead` of a block's first query, and how many queries to omit.

    A block on the diagonal is taken in halves, which saves a quarter of it.
    """
    return (min(HALF, keys), ahead) if causal and ahead >= 0 else (min(SIDE, keys), 0)


@linked
def find_scores(
    record: int, batch: int, head: int, top: int, first: int, count: int, rows: int, queries: int, peaks: int, to: int
) -> None:
    """Compute the scores of `count` keys from `first` on and `rows` queries from `top` on.

    If none could count beside its query's peak, they are left out. The number before them says whether they are there.
    """
    job, scores = job_at(record), floats(to)
    bias, hides = job.bias, job.causal and first + count - 1 > top
    shows, addend = True, 0
    if hides or bias.start:
        source, shows, addend = row_of(bias, batch, head, top) + first * bias.column, False, ADD
        if bias.row:
            pack((count, rows), (source, bias.column, bias.row), (scores, SIDE))
        for i in range(0, rows, lanes(scores)):
            peak = load(floats(peaks) + i)
            floor = peak - (maximum(peak, -peak) / 1024 + 4 * LARGEST_SCORE)  # Lower than any rounding could undo.
            counts = first_lanes(0, floor)
            for j in range(count):
                at = scores + (j * SIDE + i)
                start = load(at) if bias.row else spread(source[j * bias.column] if bias.start else 0, floor)
                start = where(first_lanes(first + j - top - i if hides else 0, floor), -math.inf, start)
                counts |= ~(start <= floor)
                store(at, start)
            shows |= any_lane(counts & first_lanes(rows - i, floor))
    scores[-1] = shows
    if shows:
        keys = (row_of(job.key, batch, head // job.group, first), job.key.row, 1)
        shape = (count, (rows + lanes(scores) - 1) & -lanes(scores), job.width)
        multiply(shape, keys, (floats(queries), SIDE), (scores, SIDE), addend)
