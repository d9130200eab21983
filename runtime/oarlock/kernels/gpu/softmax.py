"""Softmax, its logarithm and the cross-entropy, over the last axis. A block of threads takes a row."""

from __future__ import annotations

from typing import Any

import cupy

from ...core.place import Array
from ..checks import refuse_unknown_classes
from .launch import Source, packed, serves, threads_for

SOURCE = Source("""
#define ROW(array) (array + blockIdx.x * n)

__device__ T sum_of_powers(const T* x, Index n, T* peak) {
    T largest = -INF, total = 0;
    EACH(j, n) largest = Max()(x[j], largest);
    *peak = across_block(largest, Max());
    EACH(j, n) total += exp(x[j] - *peak);
    return across_block(total, Sum());
}

KERNEL softmax(T* y, Index n, const T* x, Index is_log) {
    T peak, total = sum_of_powers(ROW(x), n, &peak), shift = log(total);
    EACH(j, n) ROW(y)[j] = is_log ? ROW(x)[j] - peak - shift : exp(ROW(x)[j] - peak) / total;
}

KERNEL softmax_gradient(T* dx, Index n, const T* dy, const T* y, Index is_log) {
    T total = 0;
    EACH(j, n) total += is_log ? ROW(dy)[j] : ROW(dy)[j] * ROW(y)[j];
    total = across_block(total, Sum());
    EACH(j, n) ROW(dx)[j] = is_log ? ROW(dy)[j] - exp(ROW(y)[j]) * total : ROW(y)[j] * (ROW(dy)[j] - total);
}

KERNEL cross_entropy(T* loss, Index n, const T* x, const Index* labels, Index ignored) {
    T peak, total = sum_of_powers(ROW(x), n, &peak);
    Index label = labels[blockIdx.x];
    bool counts = label != ignored && 0 <= label && label < n;
    if (threadIdx.x == 0) loss[blockIdx.x] = counts ? log(total) - (ROW(x)[label] - peak) : 0;
}

KERNEL over_labels_kept(T* result, const T* values, Index count, const Index* labels, Index rows, Index ignored) {
    double total = 0, kept = 0;
    EACH(i, count) total += values[i];
    EACH(i, rows) kept += labels[i] != ignored;
    total = across_block(total, Sum()), kept = across_block(kept, Sum());
    if (threadIdx.x == 0) *result = total / Max()(kept, 1.0);
}

KERNEL cross_entropy_gradient(T* dx, Index n, const T* x, const Index* labels, Index ignored, const T* dy, Index step) {
    T peak, total = sum_of_powers(ROW(x), n, &peak), weight = dy[blockIdx.x * step];
    Index label = labels[blockIdx.x];
    EACH(j, n) ROW(dx)[j] = label == ignored ? 0 : (exp(ROW(x)[j] - peak) / total - (j == label)) * weight;
}
""")


def _by_rows(name: str, shape: tuple[int, ...], first: Array, *others: Any) -> Array:
    result, length = cupy.empty(shape, first.dtype), first.shape[-1]
    SOURCE.run(name, first.dtype, first.size // length, threads_for(length), result, length, packed(first), *others)
    return result


def softmax(x: Array, *, axis: int, is_log: int = 0) -> Array | None:
    return _by_rows("softmax", x.shape, x, is_log) if serves(x) and axis == x.ndim - 1 else None


def softmax_gradient(_into: Array | None, dy: Array, out: Array, axis: int, is_log: int = 0) -> Array | None:
    if not serves(dy, out) or axis != dy.ndim - 1:
        return None
    return _by_rows("softmax_gradient", dy.shape, dy, packed(out), is_log)


def _fits(logits: Array, label: Array) -> bool:
    return serves(logits) and logits.ndim == 2 and label.shape == logits.shape[:1] and label.dtype == "int64"


def _over_labels_kept(values: Array, label: Array, ignore_index: int) -> Array:
    """The sum of `values`, divided by the number of labels that are not ignored."""
    result = cupy.empty((), values.dtype)
    arguments = result, values, values.size, label, label.size, ignore_index
    SOURCE.run("over_labels_kept", values.dtype, 1, threads_for(label.size), *arguments)
    return result


def cross_entropy(logits: Array, label: Array, *, ignore_index: int, reduction: str) -> Array | None:
    if not _fits(logits, label):
        return None
    refuse_unknown_classes(label := packed(label), logits.shape[1], ignore_index)
    losses = _by_rows("cross_entropy", label.shape, logits, label, ignore_index)
    if reduction == "mean":
        return _over_labels_kept(losses, label, ignore_index)
    return losses.sum() if reduction == "sum" else losses


def cross_entropy_gradient(
    _into: Array | None, dy: Array, logits: Array, label: Array, ignore_index: int, reduction: str
) -> Array | None:
    if not (_fits(logits, label) and serves(logits, dy)):
        return None
    label = packed(label)
    weights = _over_labels_kept(dy, label, ignore_index) if reduction == "mean" else packed(dy)
    return _by_rows("cross_entropy_gradient", logits.shape, logits, label, ignore_index, weights, int(dy.ndim > 0))
