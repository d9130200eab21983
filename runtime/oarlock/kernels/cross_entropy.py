"""Softmax and cross-entropy in one sweep a row, forward and backward."""

from __future__ import annotations

import math

import numpy as np

from oarlock_comm.jit import compiled

from .checks import is_plain

_INT64 = np.dtype("int64")


@compiled(allocates=True)
def _shifted_exp(row: np.ndarray, out: np.ndarray) -> float:
    """Write exp(row - max(row)) to `out`, and return the maximum."""
    peak = row[0]
    for j in range(1, row.size):
        peak = row[j] if row[j] > peak else peak
    for j in range(row.size):
        out[j] = math.exp(row[j] - peak)
    return peak


@compiled(allocates=True)
def _total(row: np.ndarray) -> float:
    total = 0.0
    for j in range(row.size):
        total += row[j]
    return total


@compiled(allocates=True)
def _count_kept(labels: np.ndarray, classes: int, ignore_index: int) -> int:
    """How many labels are not ignored, or -1 if one of them is out of range."""
    kept = 0
    for label in labels:
        if label != ignore_index:
            if not 0 <= label < classes:
                return -1
            kept += 1
    return kept


@compiled(allocates=True)
def _forward(logits: np.ndarray, labels: np.ndarray, ignore_index: int, mean: bool, loss: np.ndarray) -> bool:
    """`loss` has a place for each row, or one for their sum or mean."""
    kept = _count_kept(labels, logits.shape[1], ignore_index)
    if kept < 0:
        return False
    scratch = np.empty(logits.shape[1], logits.dtype)
    total = 0.0
    for i in range(labels.size):
        value = 0.0
        if labels[i] != ignore_index:
            peak = _shifted_exp(logits[i], scratch)
            value = math.log(_total(scratch)) + (peak - logits[i, labels[i]])
        total += value
        if loss.size > 1:
            loss[i] = value
    if loss.size == 1:
        loss[0] = total / max(kept, 1) if mean else total
    return True


@compiled(allocates=True)
def _backward(
    logits: np.ndarray, labels: np.ndarray, ignore_index: int, mean: bool, dy: np.ndarray, dx: np.ndarray
) -> bool:
    kept = _count_kept(labels, logits.shape[1], ignore_index)
    if kept < 0:
        return False
    for i in range(labels.size):
        row = dx[i]
        if labels[i] == ignore_index:
            for j in range(row.size):
                row[j] = 0
            continue
        weight = dy[i if dy.size > 1 else 0] / (kept if mean else 1)
        _shifted_exp(logits[i], row)
        total = _total(row)
        at_label = (row[labels[i]] / total - 1) * weight
        scale = dx.dtype.type(weight / total)
        for j in range(row.size):
            row[j] *= scale
        row[labels[i]] = at_label
    return True


def _serves(logits: np.ndarray, label: np.ndarray) -> bool:
    fits = logits.ndim == 2 and logits.size > 0 and label.shape == logits.shape[:1]
    return fits and label.dtype == _INT64 and is_plain(logits)


def cross_entropy(logits: np.ndarray, label: np.ndarray, *, ignore_index: int, reduction: str) -> np.ndarray | None:
    if not _serves(logits, label):
        return None
    loss = np.empty(label.shape if reduction == "none" else (), logits.dtype)
    return loss if _forward(logits, label.ravel(), ignore_index, reduction == "mean", loss.ravel()) else None


def cross_entropy_gradient(
    _into: np.ndarray | None, dy: np.ndarray, logits: np.ndarray, label: np.ndarray, ignore_index: int, reduction: str
) -> np.ndarray | None:
    if not _serves(logits, label):
        return None
    dx = np.empty(logits.shape, logits.dtype)
    return dx if _backward(logits, label.ravel(), ignore_index, reduction == "mean", dy.ravel(), dx) else None
