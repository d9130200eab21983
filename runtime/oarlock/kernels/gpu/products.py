"""Products with a matrix, as one call of cuBLAS. It takes 16-bit floats as they are, and accumulates in float32."""

from __future__ import annotations

from ...core.dtypes import is_floating
from ...core.place import Array


def _by_matrix(x: Array, matrix: Array) -> Array | None:
    fits = matrix.ndim == 2 and x.shape[-1:] == matrix.shape[:1] and x.size and matrix.size
    if not (fits and x.dtype == matrix.dtype and is_floating(x.dtype)):
        return None
    # For a single result CuPy multiplies and sums in 16 bits, and cuBLAS has bfloat16 from Ampere on.
    if x.size == matrix.size == len(matrix) or (x.dtype.kind == "V" and int(x.device.compute_capability) < 80):
        return None
    return x.dot(matrix) if x.ndim == 2 else x.reshape(-1, len(matrix)).dot(matrix).reshape(*x.shape[:-1], -1)


def matmul(x: Array, y: Array, *, transpose_x: bool, transpose_y: bool) -> Array | None:
    return _by_matrix(x.swapaxes(-1, -2) if transpose_x else x, y.swapaxes(-1, -2) if transpose_y else y)


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array | None:
    y = _by_matrix(x, weight)
    if y is not None and bias is not None:
        y += bias
    return y
