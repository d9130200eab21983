"""The linear layer and its gradients: BLAS products that write straight into their destination."""

from __future__ import annotations

import numpy as np

from .jit import are_plain, compiled


@compiled()
def _add_to_rows(matrix: np.ndarray, row: np.ndarray) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            matrix[i, j] += row[j]


@compiled()
def _sum_rows(matrix: np.ndarray, total: np.ndarray) -> None:
    # Summed in float64, so that the error does not grow with the batch.
    wide = np.zeros(matrix.shape[1])
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            wide[j] += matrix[i, j]
    for j in range(matrix.shape[1]):
        total[j] = wide[j]


def _rows(array: np.ndarray) -> np.ndarray:
    """All leading axes as one, so that BLAS sees a single product."""
    return array if array.ndim == 2 else array.reshape(-1, array.shape[-1])


def linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray | None:
    if not (x.ndim and weight.size):
        return None
    y = np.matmul(_rows(x), weight)
    if bias is not None:
        if bias.shape != weight.shape[1:] or not are_plain(y, bias):
            return None
        _add_to_rows(y, bias)
    return y if x.ndim == 2 else y.reshape(*x.shape[:-1], weight.shape[1])


def linear_input_gradient(_into: np.ndarray | None, dy: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    if not weight.size:
        return None
    dx = np.matmul(_rows(dy), weight.T)
    return dx if dy.ndim == 2 else dx.reshape(*dy.shape[:-1], weight.shape[0])


def linear_weight_gradient(into: np.ndarray | None, dy: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    return np.matmul(_rows(x).T, _rows(dy), out=into) if x.size and dy.size else None


def linear_bias_gradient(into: np.ndarray | None, dy: np.ndarray) -> np.ndarray | None:
    if not (dy.size and are_plain(dy)):
        return None
    total = np.empty(dy.shape[-1], dy.dtype) if into is None else into
    _sum_rows(_rows(dy), total)
    return total
