"""The linear layer and its gradients: products that write straight into their destination."""

from __future__ import annotations

import numpy as np

from oarlock_comm.jit import compiled

from . import gemm
from .checks import are_plain, is_plain
from .threads import thread_count

_NO_BIAS = np.empty(0, np.float32)
# Where `gemm` beats BLAS: one thread, few rows, and a weight too large for the inner caches.
_MOST_ROWS = 128
_SMALLEST_WEIGHT = 1 << 16
_FEWEST_COLUMNS = 48  # Of a product's result. With fewer, most of each tile would be padding.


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


def _suits_gemm(rows: np.ndarray, other: np.ndarray, weight_size: int, columns: int) -> bool:
    return (
        weight_size >= _SMALLEST_WEIGHT
        and 1 < len(rows) <= _MOST_ROWS
        and columns >= _FEWEST_COLUMNS
        and thread_count() == 1
        and rows.itemsize == 4
        and are_plain(rows, other)
    )


def _transposed(matrix: np.ndarray) -> np.ndarray:
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    gemm.transpose(matrix, result)
    return result


def _product(
    a: np.ndarray, b: np.ndarray, bias: np.ndarray = _NO_BIAS, into: np.ndarray | None = None
) -> np.ndarray:
    c = np.empty((len(a), b.shape[1]), np.float32) if into is None else into
    gemm.product(a, b, bias, c)
    return c


def linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray | None:
    if not weight.size or x.shape[-1:] != weight.shape[:1]:
        return None
    if bias is not None and not (bias.shape == weight.shape[1:] and bias.dtype == x.dtype and is_plain(bias)):
        return None
    rows = _rows(x)
    if _suits_gemm(rows, weight, weight.size, weight.shape[1]):
        y = _product(rows, weight, _NO_BIAS if bias is None else bias)
    else:
        y = np.matmul(rows, weight)
        if bias is not None:
            _add_to_rows(y, bias)
    return y if x.ndim == 2 else y.reshape(*x.shape[:-1], weight.shape[1])


def linear_input_gradient(_into: np.ndarray | None, dy: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    if not weight.size:
        return None
    rows = _rows(dy)
    if _suits_gemm(rows, weight, weight.size, len(rows)):
        dx = _transposed(_product(weight, _transposed(rows)))  # So that the weight is read along its rows.
    else:
        dx = np.matmul(rows, weight.T)
    return dx if dy.ndim == 2 else dx.reshape(*dy.shape[:-1], weight.shape[0])


def linear_weight_gradient(into: np.ndarray | None, dy: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    if not (x.size and dy.size):
        return None
    inputs, outputs = _rows(x), _rows(dy)
    if _suits_gemm(inputs, outputs, x.shape[-1] * dy.shape[-1], dy.shape[-1]):
        return _product(_transposed(inputs), outputs, into=into)
    return np.matmul(inputs.T, outputs, out=into)


def linear_bias_gradient(into: np.ndarray | None, dy: np.ndarray) -> np.ndarray | None:
    if not (dy.size and is_plain(dy)):
        return None
    total = np.empty(dy.shape[-1], dy.dtype) if into is None else into
    _sum_rows(_rows(dy), total)
    return total
