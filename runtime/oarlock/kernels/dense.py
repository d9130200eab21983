"""The linear layer, its gradients and `matmul`, in float32: products that write straight into their destination.

A layer whose operands fit the first-level cache costs mostly the calls that lead to it, so it takes one call each way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_comm.jit import compiled, inlined

from . import gemm, memory
from .epilogues import Epilogue, finish
from .native import address, start_of
from .packing import pack
from .simd import convert, lanes, load, spread, store
from .threads import parallel
from .tiles import multiply

_FLOAT32 = np.dtype("float32")
_SMALL_WEIGHT, _SMALL_BATCH = 1 << 13, 128
_STRIP = 64  # Columns that a task sums.
_BLOCK = 32  # Rows summed in float32. Their sums are added in float64, so that the error does not grow with the batch.
_NO_VECTOR, _NO_MATRIX = np.empty(0, _FLOAT32), np.empty((0, 0), _FLOAT32)


@inlined
def _sum_columns(matrix: Any, rows: int, step: int, left: int, right: int, totals: Any) -> None:
    zero = spread(0, matrix)
    for j in range(left, right, lanes(matrix)):
        wide = convert(zero, np.float64)
        for top in range(0, rows, _BLOCK):
            block = zero
            for i in range(top, min(top + _BLOCK, rows)):
                block += load(matrix + (i * step + j), right - j)
            wide += convert(block, np.float64)
        store(totals + j, convert(wide, np.float32), right - j)


@parallel
def _sum_rows(start: int, stop: int, _thread: int, matrix: np.ndarray, totals: np.ndarray) -> None:
    rows, columns = matrix.shape
    _sum_columns(start_of(matrix), rows, columns, start * _STRIP, min(stop * _STRIP, columns), start_of(totals))


def sum_rows(matrix: np.ndarray, totals: np.ndarray) -> None:
    """For dense float32 arrays."""
    _sum_rows(-(-len(totals) // _STRIP), matrix.size, matrix, totals)


@compiled()
def _small_forward(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, y: np.ndarray, job: int) -> None:
    (rows, inputs), outputs = x.shape, y.shape[1]
    addend = address(start_of(bias)) if bias.size else 0
    operands = (start_of(x), inputs, 1), (start_of(weight), outputs), (start_of(y), outputs)
    multiply((rows, outputs, inputs), *operands, addend)
    finish(job, outputs, 0, 0, rows, outputs)


@compiled()
def _small_backward(dy: Any, x: Any, weight: Any, flipped: Any, dx: Any, dweight: Any, dbias: Any, job: int) -> None:
    """Those of the gradients that are not empty."""
    (rows, outputs), pull = dy.shape, start_of(dy)
    if dx.size:
        inputs = len(weight)
        pack((outputs, inputs), (start_of(weight), 1, outputs), (start_of(flipped), inputs))
        multiply((rows, inputs, outputs), (pull, outputs, 1), (start_of(flipped), inputs), (start_of(dx), inputs), 0)
        finish(job, inputs, 0, 0, rows, inputs)
    if dweight.size:
        inputs = len(dweight)
        multiply((inputs, outputs, rows), (start_of(x), 1, inputs), (pull, outputs), (start_of(dweight), outputs), 0)
    if dbias.size:
        _sum_columns(pull, rows, outputs, 0, outputs, start_of(dbias))


def _is_served(array: np.ndarray) -> bool:
    return array.dtype == _FLOAT32 and array.size > 0 and array.flags.aligned


def _rows(array: np.ndarray) -> np.ndarray:
    """All leading axes as one, for a single product."""
    return array if array.ndim == 2 else array.reshape(-1, array.shape[-1])


def linear(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray = _NO_VECTOR, *, epilogue: Epilogue | None = None
) -> np.ndarray | None:
    if not (_is_served(x) and _is_served(weight) and x.ndim and bias.dtype == _FLOAT32):
        return None
    rows, (inputs, outputs) = _rows(x), weight.shape
    if rows.shape[1] != inputs or not (bias is _NO_VECTOR or bias.shape == (outputs,)):
        return None
    bias = np.ascontiguousarray(bias)
    if inputs * outputs <= _SMALL_WEIGHT and len(rows) <= _SMALL_BATCH:
        y = np.empty((len(rows), outputs), _FLOAT32)
        _small_forward(
            np.ascontiguousarray(rows),
            np.ascontiguousarray(weight),
            bias,
            y,
            epilogue.over(y, outputs) if epilogue else 0,
        )
    else:
        y = gemm.product(rows, weight, bias, epilogue=epilogue)
    return y if rows is x else y.reshape(*x.shape[:-1], outputs)


def linear_gradients(
    wanted: Sequence[bool],
    into: Sequence[Any],
    dy: np.ndarray,
    x: Any,
    weight: Any,
    *,
    epilogue: Epilogue | None = None,
) -> tuple[Any, Any, Any] | None:
    """`x` is None unless the weight's gradient is wanted, and the reverse."""
    wants_x, wants_weight, wants_bias = wanted[0], wanted[1], len(wanted) > 2 and wanted[2]
    if not _is_served(dy) or (wants_x and not _is_served(weight)) or (wants_weight and not _is_served(x)):
        return None
    pull = np.ascontiguousarray(_rows(dy))
    rows, outputs = pull.shape
    inputs = len(weight) if wants_x else x.shape[-1] if wants_weight else 0
    dx = dweight = flipped = _NO_MATRIX
    dbias = _NO_VECTOR
    if wants_weight:
        dweight = memory.empty((inputs, outputs), _FLOAT32) if into[1] is None else into[1]
    if wants_bias:
        dbias = np.empty(outputs, _FLOAT32) if into[2] is None else into[2]

    if inputs * outputs <= _SMALL_WEIGHT and rows <= _SMALL_BATCH:
        if wants_x:
            dx, flipped = np.empty((rows, inputs), _FLOAT32), np.empty((outputs, inputs), _FLOAT32)
        x = np.ascontiguousarray(_rows(x)) if wants_weight else _NO_MATRIX
        weight = np.ascontiguousarray(weight) if wants_x else _NO_MATRIX
        _small_backward(pull, x, weight, flipped, dx, dweight, dbias, epilogue.over(dx, inputs) if epilogue else 0)
    else:
        if wants_bias:
            sum_rows(pull, dbias)
        if wants_weight:
            gemm.product(_rows(x).T, pull, into=dweight)
        if wants_x:  # Last, so that the next rule finds it in the cache.
            dx = gemm.product(pull, weight.T, epilogue=epilogue)
    return dx.reshape(*dy.shape[:-1], inputs) if wants_x and dy.ndim != 2 else dx, dweight, dbias


def matmul(
    x: np.ndarray, y: np.ndarray, *, transpose_x: bool, transpose_y: bool, epilogue: Epilogue | None = None
) -> np.ndarray | None:
    if not (_is_served(x) and _is_served(y)):
        return None
    x, y = x.swapaxes(-1, -2) if transpose_x else x, y.swapaxes(-1, -2) if transpose_y else y
    rows, terms, columns = x.shape[-2], x.shape[-1], y.shape[-1]
    if terms != y.shape[-2] or 1 in (rows, columns):  # A product with a vector would leave most of each tile idle.
        return None
    if y.ndim == 2 and (x.ndim == 2 or x.flags.c_contiguous):
        if x.size * columns <= _SMALL_WEIGHT * _BLOCK:  # BLAS is called sooner, and starts no threads for so little.
            return None
        return gemm.product(_rows(x), y, epilogue=epilogue).reshape(*x.shape[:-1], columns)
    stack = x.shape[:-2] if x.shape[:-2] == y.shape[:-2] else np.broadcast_shapes(x.shape[:-2], y.shape[:-2])

    def stacked(factor: np.ndarray) -> np.ndarray:
        matrix = factor.shape[-2:]
        whole = factor if factor.shape[:-2] == stack else np.broadcast_to(factor, (*stack, *matrix))
        return whole.reshape(-1, stack[-1], *matrix)

    return gemm.products(stacked(x), stacked(y)).reshape(*stack, rows, columns)
