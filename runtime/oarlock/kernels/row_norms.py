"""Layer and RMS normalisation. Each row is read from memory once, and again while it is in the cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .channels import sums_of_run
from .memory import empty
from .native import prefetch, start_of
from .simd import first_lanes, lanes, load, spread, store, total, where
from .threads import parallel

_RUN = 1 << 10  # The most terms that go into one float32 vector before it is added to a float64 sum.
_BAND = 32  # Rows that share partial sums for the weight and the bias,
_FEWEST_BANDS, _MOST_BANDS = 8, 256  # as long as the number of such bands stays between these.


@parallel
def _normalize(
    start: int,
    stop: int,
    _thread: int,
    x: Any,
    weight: Any,
    bias: Any,
    epsilon: float,
    centred: bool,
    y: Any,
    kept: Any,
) -> None:
    """Keeps three numbers a row, which standardise it as `(x - centre) * factor + shift`."""
    width = x.shape[1]
    for row in range(start, stop):
        p, out, own = start_of(x) + row * width, start_of(y) + row * width, start_of(kept) + 3 * row
        values, squares = sums_of_run(p, p, width, True)
        mean = values / width if centred else 0.0
        variance = squares / width - mean * mean
        exact = 1 / math.sqrt((0.0 if variance < 0 else variance) + epsilon)
        centre, factor = np.float32(mean), np.float32(exact)
        shift = np.float32((centre - mean) * exact)
        own[0], own[1], own[2] = centre, factor, shift
        for at in range(0, width, lanes(p)):
            count = width - at
            prefetch(p + (at + 2 * width))
            standard = (load(p + at, count) - centre) * factor + shift
            store(out + at, standard * load(start_of(weight) + at, count) + load(start_of(bias) + at, count), count)


def forward(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, groups: Any) -> tuple[np.ndarray, np.ndarray]:
    """The result, and what `backward` needs."""
    rows = np.ascontiguousarray(x).reshape(groups.view)
    y, kept = empty(groups.view, np.float32), np.empty((len(rows), 3), np.float32)
    _normalize(len(rows), 2 * x.size, rows, weight, bias, groups.epsilon, groups.centred, y, kept)
    return y.reshape(x.shape), kept


@parallel
def _differentiate(
    start: int, stop: int, _thread: int, dy: Any, x: Any, weight: Any, kept: Any, centred: bool, dx: Any, sums: Any
) -> None:
    (rows, width), w, zero = x.shape, start_of(weight), spread(0, x)
    for band in range(start, stop):
        dw = start_of(sums) + 2 * band * width
        for at in range(2 * width):
            dw[at] = 0
        for row in range(band * rows // len(sums), (band + 1) * rows // len(sums)):
            p, q, own = start_of(x) + row * width, start_of(dy) + row * width, start_of(kept) + 3 * row
            centre, factor, shift = own[0], own[1], own[2]
            pull = along = 0.0
            for left in range(0, width, _RUN):
                pulls = alongs = zero
                for at in range(left, min(left + _RUN, width), lanes(p)):
                    count = width - at
                    standard = (load(p + at, count) - centre) * factor + shift
                    given, weights = load(q + at, count), load(w + at, count)
                    product = where(first_lanes(count, zero), given * standard, zero)
                    pulls, alongs = pulls + given * weights, alongs + product * weights
                    store(dw + at, load(dw + at, count) + product, count)
                    store(dw + (width + at), load(dw + (width + at), count) + given, count)
                pull, along = pull + total(pulls), along + total(alongs)
            pull, along = pull / width if centred else 0.0, along / width
            slope, offset = np.float32(along * factor), np.float32(pull + along * shift)
            for at in range(0, width, lanes(p)):
                count = width - at
                prefetch(p + (at + 2 * width))
                prefetch(q + (at + 2 * width))
                value = load(q + at, count) * load(w + at, count) - ((load(p + at, count) - centre) * slope + offset)
                store(start_of(dx) + (row * width + at), value * factor, count)


def backward(
    dy: np.ndarray, x: np.ndarray, weight: np.ndarray, groups: Any, kept: np.ndarray, wants_dx: bool, dw: Any, db: Any
) -> np.ndarray | None:
    """Fills `dw` and `db`, and returns the gradient of `x` if that is wanted."""
    count, width = view = groups.view
    bands = min(max(count // _BAND, _FEWEST_BANDS), _MOST_BANDS, count)
    dx, sums = empty(view, np.float32), empty((bands, 2, width), np.float32)
    pull, rows = np.ascontiguousarray(dy).reshape(view), np.ascontiguousarray(x).reshape(view)
    _differentiate(bands, 4 * x.size, pull, rows, weight, kept, groups.centred, dx, sums)
    dw[:], db[:] = np.add.reduce(sums)
    return dx.reshape(x.shape) if wants_dx else None
