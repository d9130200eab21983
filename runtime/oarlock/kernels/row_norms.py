"""Layer and RMS normalisation. Each row is read from memory once, and again while it is in the cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .channels import F32, sums_of_run
from .epilogues import Epilogue, finish
from .memory import empty
from .native import data_of, prefetch
from .simd import first_lanes, lanes, load, spread, store, total, where
from .threads import parallel

FACTOR = 1  # A row is standardised as `(x - centre) * factor + shift`, and forward keeps those three numbers.

_RUN = 1 << 10  # The most terms that go into one float32 vector before it is added to a float64 sum.
_BAND = 32  # Rows that share partial sums for the weight and the bias,
_FEWEST_BANDS, _MOST_BANDS = 8, 256  # as long as the number of such bands stays between these.
_AHEAD = 1 << 9  # Elements. Memory would stand idle while a row is gone over again.


@parallel
def _normalize(start: int, stop: int, _thread: int, width: int, epsilon: float, centred: bool, arrays: Any) -> None:
    x, weight, bias, y, kept, job = arrays
    w, b = data_of(weight, F32), data_of(bias, F32)
    for row in range(start, stop):
        p, out, own = data_of(x, F32) + row * width, data_of(y, F32) + row * width, data_of(kept, F32) + 3 * row
        values, squares = sums_of_run(p, p, width, True)
        mean = values / width if centred else 0.0
        variance = squares / width - mean * mean
        exact = 1 / math.sqrt((0.0 if variance < 0 else variance) + epsilon)
        centre, factor = np.float32(mean), np.float32(exact)
        shift = np.float32((centre - mean) * exact)
        own[0], own[1], own[2] = centre, factor, shift
        for at in range(0, width, lanes(p)):
            count = width - at
            prefetch(p + (at + width + _AHEAD))
            standard = (load(p + at, count) - centre) * factor + shift
            store(out + at, standard * load(w + at, count) + load(b + at, count), count)
        finish(job, width, row, 0, 1, width)


def forward(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, groups: Any, epilogue: Epilogue | None
) -> tuple[np.ndarray, np.ndarray]:
    """The result, and what `backward` needs."""
    rows, width = groups.view
    x, y, kept = np.ascontiguousarray(x), empty(x.shape, x.dtype), np.empty((rows, 3), x.dtype)
    arrays = id(x), id(weight), id(bias), id(y), id(kept), epilogue.over(y, width) if epilogue else 0
    _normalize(rows, 2 * x.size, width, groups.epsilon, groups.centred, arrays)
    return y, kept


@parallel
def _differentiate(start: int, stop: int, _thread: int, sizes: Any, centred: bool, arrays: Any) -> None:
    (rows, width, bands), (dy, x, weight, kept, dx, sums, job) = sizes, arrays
    w = data_of(weight, F32)
    zero = spread(0, w)
    for band in range(start, stop):
        dw, top = data_of(sums, F32) + 2 * band * width, band * rows // bands
        for row in range(top, (band + 1) * rows // bands):
            p, q, own = data_of(x, F32) + row * width, data_of(dy, F32) + row * width, data_of(kept, F32) + 3 * row
            centre, factor, shift, out = own[0], own[1], own[2], data_of(dx, F32) + row * width
            pull = along = 0.0
            for left in range(0, width, _RUN):
                pulls = alongs = zero
                for at in range(left, min(left + _RUN, width), lanes(p)):
                    count = width - at
                    standard = (load(p + at, count) - centre) * factor + shift
                    given, weights = load(q + at, count), load(w + at, count)
                    product = where(first_lanes(count, zero), given * standard, zero)
                    pulls, alongs = pulls + given * weights, alongs + product * weights
                    if row > top:
                        product, given = product + load(dw + at, count), given + load(dw + (width + at), count)
                    store(dw + at, product, count)
                    store(dw + (width + at), given, count)
                pull, along = pull + total(pulls), along + total(alongs)
            pull, along = pull / width if centred else 0.0, along / width
            slope, offset = np.float32(along * factor), np.float32(pull + along * shift)
            for at in range(0, width, lanes(p)):
                count = width - at
                prefetch(p + (at + width + _AHEAD))
                prefetch(q + (at + width + _AHEAD))
                value = load(q + at, count) * load(w + at, count) - ((load(p + at, count) - centre) * slope + offset)
                store(out + at, value * factor, count)
            finish(job, width, row, 0, 1, width)


def backward(
    dy: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    groups: Any,
    kept: np.ndarray,
    wants_dx: bool,
    dw: Any,
    db: Any,
    epilogue: Epilogue | None,
) -> np.ndarray | None:
    """Fills `dw` and `db`, and returns the gradient of `x` if that is wanted."""
    rows, width = groups.view
    bands = min(max(rows // _BAND, _FEWEST_BANDS), _MOST_BANDS, rows)
    dx, sums = empty(x.shape, x.dtype), empty((bands, 2, width), x.dtype)
    dy, x = np.ascontiguousarray(dy), np.ascontiguousarray(x)
    arrays = id(dy), id(x), id(weight), id(kept), id(dx), id(sums), epilogue.over(dx, width) if epilogue else 0
    _differentiate(bands, 4 * x.size, (rows, width, bands), groups.centred, arrays)
    dw[:], db[:] = np.add.reduce(sums)
    return dx if wants_dx else None
