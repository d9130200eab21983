"""Softmax and cross-entropy of float32 logits at once, forward and backward, a row at a time while it is in cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock_comm.jit import compiled

from ..core.graph import Spec
from . import memory
from .checks import count_kept
from .native import data_of
from .simd import lanes, load, spread, store
from .softmax import exponentiate, two_numbers
from .tapes import Instruction, on_tape
from .threads import parallel

_FLOAT32, _INT64 = np.dtype("float32"), np.dtype("int64")
_COST = 3  # Of a logit, in elements streamed.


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
def _forward(
    rows: int, classes: int, ignored: int, is_mean: bool, logits: int, labels: int, out: int, loss: int
) -> bool:
    """`out` gets each row's loss, and `loss` their sum or mean. Returns whether all labels are in range."""
    kept = count_kept(rows, labels, classes, ignored)
    if kept < 0:
        return False
    _losses(rows, _COST * rows * classes, classes, ignored, logits, labels, out)
    total = 0.0
    for row in range(rows):
        total += data_of(out, np.float32(0))[row]
    data_of(loss, np.float32(0))[0] = total / max(kept, 1) if is_mean else total
    return True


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


@compiled()
def _backward(
    rows: int, classes: int, ignored: int, is_mean: bool, logits: int, labels: int, dy: int, dy_step: int, out: int
) -> bool:
    kept = count_kept(rows, labels, classes, ignored)
    if kept < 0:
        return False
    _gradients(rows, _COST * rows * classes, classes, ignored, logits, labels, dy, dy_step, kept if is_mean else 1, out)
    return True


def _serves(logits: np.ndarray, label: np.ndarray) -> bool:
    fits = logits.ndim == 2 and logits.size > 0 and label.shape == logits.shape[:1]
    return fits and logits.dtype == _FLOAT32 and label.dtype == _INT64


def _forward_instruction(
    result: Any, logits: Any, label: Any, *, ignore_index: int, reduction: str
) -> Instruction | None:
    if not _serves(logits, label):
        return None
    results = (result, Spec((), _FLOAT32)) if reduction == "none" else (Spec(label.shape, _FLOAT32), result)
    return Instruction(_forward, (*logits.shape, ignore_index, reduction == "mean", logits, label, *results))


def _backward_instruction(
    dx: Any, dy: Any, logits: Any, label: Any, ignore_index: int, reduction: str
) -> Instruction | None:
    if not _serves(logits, label):
        return None
    return Instruction(_backward, (*logits.shape, ignore_index, reduction == "mean", logits, label, dy, dy.ndim, dx))


@on_tape(_forward_instruction)
def cross_entropy(logits: np.ndarray, label: np.ndarray, *, ignore_index: int, reduction: str) -> np.ndarray | None:
    """A bad label leaves the call to the reference, which reports it."""
    if not _serves(logits, label):
        return None
    (rows, classes), logits, label = logits.shape, logits.ravel(), label.ravel()
    losses, loss = np.empty(rows, _FLOAT32), np.empty((), _FLOAT32)
    if not _forward(rows, classes, ignore_index, reduction == "mean", id(logits), id(label), id(losses), id(loss)):
        return None
    return losses if reduction == "none" else loss


@on_tape(_backward_instruction)
def cross_entropy_gradient(
    _into: np.ndarray | None, dy: np.ndarray, logits: np.ndarray, label: np.ndarray, ignore_index: int, reduction: str
) -> np.ndarray | None:
    if not _serves(logits, label) or dy.dtype != _FLOAT32:
        return None
    (rows, classes), dx, step = logits.shape, memory.empty(logits.shape, _FLOAT32), dy.strides[0] // 4 if dy.ndim else 0
    logits, label, is_mean = logits.ravel(), label.ravel(), reduction == "mean"
    return dx if _backward(rows, classes, ignore_index, is_mean, id(logits), id(label), id(dy), step, id(dx)) else None
