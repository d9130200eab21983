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
_LARGE_WEIGHT = 1 << 16
_FEWEST_COLUMNS = 48  # Of a product's result. With fewer, most of each tile would be padding.


@compiled(allocates=True)
def _add_to_rows(matrix: np.ndarray, row: np.ndarray) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            matrix[i, j] += row[j]


@compiled(allocates=True)
def _sum_rows(matrix: np.ndarray, total: np.ndarray) -> None:
    # Summed in float64, so that the error does not grow with the batch.
    wide = np.zeros(matrix.shape[1])
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            wide[j] += matrix[i, j]
    for j in range(matrix.shape[1]):
        total[j] = wide[j]


def _suits_gemm(rows: np.ndarray, other: np.ndarray, columns: int) -> bool:
    is_skinny = 1 < len(rows) <= _MOST_ROWS and columns >= _FEWEST_COLUMNS
    return is_skinny and thread_count() == 1 and rows.itemsize == 4 and are_plain(rows, other)


def _rows(array: np.ndarray) -> np.ndarray:
    """All leading axes as one, for a single product."""
    return array.reshape(-1, array.shape[-1])


def _transposed(matrix: np.ndarray) -> np.ndarray:
    result = np.empty(matrix.shape[::-1], matrix.dtype)
    gemm.transpose(matrix, result)
    return result


def _product(a: np.ndarray, b: np.ndarray, bias: np.ndarray = _NO_BIAS, into: np.ndarray | None = None) -> np.ndarray:
    c = np.empty((len(a), b.shape[1]), np.float32) if into is None else into
    gemm.product(a, b, bias, c)
    return c


# On small matrices `dot` costs less than `matmul` to call. On large ones it loses, by clearing its result first.


def linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray | None:
    if not weight.size or x.shape[-1:] != weight.shape[:1]:
        return None
    if bias is not None and not (bias.shape == weight.shape[1:] and bias.dtype == x.dtype and is_plain(bias)):
        return None
    rows, is_large = x if x.ndim == 2 else _rows(x), weight.size >= _LARGE_WEIGHT
    if is_large and _suits_gemm(rows, weight, weight.shape[1]):
        y = _product(rows, weight, _NO_BIAS if bias is None else bias)
    else:
        y = rows @ weight if is_large else rows.dot(weight)
        if bias is not None:
            _add_to_rows(y, bias)
    return y if rows is x else y.reshape(*x.shape[:-1], weight.shape[1])


def linear_input_gradient(_into: np.ndarray | None, dy: np.ndarray, weight: np.ndarray) -> np.ndarray | None:
    if not weight.size:
        return None
    rows = dy if dy.ndim == 2 else _rows(dy)
    if weight.size < _LARGE_WEIGHT:
        dx = rows.dot(_transposed(weight) if weight.itemsize == 4 and is_plain(weight) else weight.T)
    elif _suits_gemm(rows, weight, len(rows)):
        dx = _transposed(_product(weight, _transposed(rows)))  # So that the weight is read along its rows.
    else:
        dx = rows @ weight.T
    return dx if rows is dy else dx.reshape(*dy.shape[:-1], weight.shape[0])


def linear_weight_gradient(into: np.ndarray | None, dy: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    if not (x.size and dy.size):
        return None
    if x.ndim != 2:
        x, dy = _rows(x), _rows(dy)
    if x.shape[1] * dy.shape[1] < _LARGE_WEIGHT:
        return x.T.dot(dy, into)
    if _suits_gemm(x, dy, dy.shape[1]):
        return _product(_transposed(x), dy, into=into)
    return np.matmul(x.T, dy, out=into)


def linear_bias_gradient(into: np.ndarray | None, dy: np.ndarray) -> np.ndarray | None:
    if not (dy.size and is_plain(dy)):
        return None
    total = np.empty(dy.shape[-1], dy.dtype) if into is None else into
    _sum_rows(dy if dy.ndim == 2 else _rows(dy), total)
    return total
