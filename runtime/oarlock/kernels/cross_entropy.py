"""Softmax and cross-entropy of float32 logits at once, forward and backward, a row at a time while it is in cache."""

from __future__ import annotations

import math

import numpy as np

from oarlock_comm.jit import compiled

from . import memory
from .checks import count_kept
from .native import data_of
from .simd import lanes, load, spread, store
from .softmax import exponentiate, two_numbers
from .threads import parallel

_FLOAT32, _INT64 = np.dtype("float32"), np.dtype("int64")


@parallel
def _losses(
    start: int, stop: int, _thread: int, classes: int, ignored: int, logits: int, labels: int, out: int
) -> None:
    found, losses = two_numbers(0.0), data_of(out, np.float32(0))
    for row in range(start, stop):
        x, label = data_of(logits, np.float32(0)) + row * classes, data_of(labels, 0)[row]
        if label == ignored:
            losses[row] = 0
        else:
            exponentiate((x, classes, 0, found))
            losses[row] = math.log(found[1]) + (found[0] - x[label])


@compiled()
def _reduce(rows: int, losses: int, divisor: int, out: int) -> None:
    total = 0.0
    for row in range(rows):
        total += data_of(losses, np.float32(0))[row]
    data_of(out, np.float32(0))[0] = total / divisor


@parallel
def _gradients(
    start: int,
    stop: int,
    _thread: int,
    classes: int,
    ignored: int,
    logits: int,
    labels: int,
    dy: int,
    dy_step: int,
    divisor: int,
    out: int,
) -> None:
    found, zero = two_numbers(0.0), np.float32(0)
    for row in range(start, stop):
        dx, label = data_of(out, zero) + row * classes, data_of(labels, 0)[row]
        if label == ignored:
            for j in range(0, classes, lanes(dx)):
                store(dx + j, spread(0, dx), classes - j)
            continue
        exponentiate((data_of(logits, zero) + row * classes, classes, dx, found))
        weight = data_of(dy, zero)[row * dy_step] / divisor
        share, at_label = weight / found[1], (dx[label] / found[1] - 1) * weight
        for j in range(0, classes, lanes(dx)):
            store(dx + j, load(dx + j, classes - j) * share, classes - j)
        dx[label] = at_label


def _divisor(logits: np.ndarray, label: np.ndarray, ignore_index: int, reduction: str) -> int:
    """What the sum of the losses is divided by. 0 leaves the call to the reference, which also reports bad labels."""
    if not (logits.dtype == _FLOAT32 and label.dtype == _INT64 and logits.size and label.shape == logits.shape[:-1]):
        return 0
    kept = count_kept(label.size, id(label), logits.shape[1], ignore_index)
    return 0 if kept < 0 else (kept or 1) if reduction == "mean" else 1


def cross_entropy(logits: np.ndarray, label: np.ndarray, *, ignore_index: int, reduction: str) -> np.ndarray | None:
    label = np.ascontiguousarray(label)
    if not (divisor := _divisor(logits, label, ignore_index, reduction)):
        return None
    logits, (rows, classes) = np.ascontiguousarray(logits), logits.shape
    losses = np.empty(rows, _FLOAT32)
    _losses(rows, 3 * logits.size, classes, ignore_index, id(logits), id(label), id(losses))
    if reduction == "none":
        return losses
    loss = np.empty((), _FLOAT32)
    _reduce(rows, id(losses), divisor, id(loss))
    return loss


def cross_entropy_gradient(
    _into: np.ndarray | None, dy: np.ndarray, logits: np.ndarray, label: np.ndarray, ignore_index: int, reduction: str
) -> np.ndarray | None:
    label = np.ascontiguousarray(label)
    if dy.dtype != _FLOAT32 or not (divisor := _divisor(logits, label, ignore_index, reduction)):
        return None
    logits, (rows, classes), step = np.ascontiguousarray(logits), logits.shape, dy.ndim
    dx, dy = memory.empty(logits.shape, _FLOAT32), np.ascontiguousarray(dy) if step else dy
    _gradients(rows, 3 * dx.size, classes, ignore_index, id(logits), id(label), id(dy), step, divisor, id(dx))
    return dx
