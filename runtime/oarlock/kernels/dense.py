"""The linear layer, its gradients and `matmul`, in float32: products that write straight into their destination.

A layer whose operands fit the first-level cache costs mostly the calls that lead to it, so it takes one call each way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ascontiguousarray

from oarlock_comm.jit import compiled, inlined

from . import gemm, memory
from .epilogues import Epilogue, finish
from .native import address, data_of, on_stack, start_of
from .packing import pack
from .simd import convert, lanes, load, spread, store
from .tapes import Instruction, on_tape
from .threads import parallel
from .tiles import multiply

_FLOAT32 = np.dtype("float32")
_SMALL_WEIGHT, _SMALL_BATCH = 1 << 13, 128
_STRIP = 64  # Columns that a task sums.
_BLOCK = 32  # Rows summed in float32. Their sums are added in float64, so that the error does not grow with the batch.
_NO_VECTOR, _ZERO = np.empty(0, _FLOAT32), np.float32(0)

_one_weight = on_stack(_SMALL_WEIGHT)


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
def _small_forward(rows: int, inputs: int, outputs: int, x: int, weight: int, bias: int, y: int, job: int) -> bool:
    """Arrays come as ids, or as 0 if there is none."""
    operands = (data_of(x, _ZERO), inputs, 1), (data_of(weight, _ZERO), outputs), (data_of(y, _ZERO), outputs)
    addend = address(data_of(bias, _ZERO)) if bias else 0
    multiply((rows, outputs, inputs), *operands, addend)
    finish(job, outputs, 0, 0, rows, outputs)
    return True


@compiled()
def _small_backward(
    rows: int, inputs: int, outputs: int, dy: int, x: int, weight: int, dx: int, dweight: int, dbias: int, job: int
) -> bool:
    pull, flipped = data_of(dy, _ZERO), _one_weight(_ZERO)
    if dx:
        pack((outputs, inputs), (data_of(weight, _ZERO), 1, outputs), (flipped, inputs))
        multiply((rows, inputs, outputs), (pull, outputs, 1), (flipped, inputs), (data_of(dx, _ZERO), inputs), 0)
        finish(job, inputs, 0, 0, rows, inputs)
    if dweight:
        target = (data_of(dweight, _ZERO), outputs)
        multiply((inputs, outputs, rows), (data_of(x, _ZERO), 1, inputs), (pull, outputs), target, 0)
    if dbias:
        _sum_columns(pull, rows, outputs, 0, outputs, data_of(dbias, _ZERO))
    return True


def _small_sizes(x: Any, weight: Any, bias: Any, y: Any) -> tuple[int, int, int] | None:
    """The rows, inputs and outputs of a small layer, from stand-ins for its arrays. Any but `y` may be None."""
    inputs, outputs = x.shape[-1] if x else weight.shape[0] if weight else 0, y.shape[-1]
    shapes = (*y.shape[:-1], inputs), (inputs, outputs), (outputs,), y.shape
    fits = all(
        not each or each.spec == (shape, _FLOAT32) for each, shape in zip((x, weight, bias, y), shapes, strict=True)
    )
    rows = y.size // outputs
    return (rows, inputs, outputs) if fits and inputs * outputs <= _SMALL_WEIGHT and rows <= _SMALL_BATCH else None


def _forward_instruction(y: Any, x: Any, weight: Any, bias: Any = None) -> Instruction | None:
    sizes = _small_sizes(x, weight, bias, y)
    return Instruction(_small_forward, (*sizes, x, weight, bias, y, 0)) if sizes else None


def _backward_instruction(gradients: Sequence[Any], dy: Any, x: Any, weight: Any) -> Instruction | None:
    dx, dweight, dbias = (*gradients, None)[:3]
    sizes = _small_sizes(x or dx, weight or dweight, dbias, dy)
    return Instruction(_small_backward, (*sizes, dy, x, weight, dx, dweight, dbias, 0)) if sizes else None


def _is_served(array: np.ndarray) -> bool:
    return array.dtype == _FLOAT32 and array.size > 0 and array.flags.aligned


def _rows(array: np.ndarray) -> np.ndarray:
    """All leading axes as one, for a single product."""
    return array if array.ndim == 2 else array.reshape(-1, array.shape[-1])


@on_tape(_forward_instruction)
def linear(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray = _NO_VECTOR, *, epilogue: Epilogue | None = None
) -> np.ndarray | None:
    if not (_is_served(x) and _is_served(weight) and x.ndim and bias.dtype == _FLOAT32):
        return None
    rows, (inputs, outputs) = _rows(x), weight.shape
    if rows.shape[1] != inputs or not (bias is _NO_VECTOR or bias.shape == (outputs,)):
        return None
    bias = ascontiguousarray(bias)
    if inputs * outputs <= _SMALL_WEIGHT and len(rows) <= _SMALL_BATCH:
        y, dense, weight = np.empty((len(rows), outputs), _FLOAT32), ascontiguousarray(rows), ascontiguousarray(weight)
        job = epilogue.over(y, outputs) if epilogue else 0
        _small_forward(len(y), inputs, outputs, id(dense), id(weight), bias.size and id(bias), id(y), job)
    else:
        y = gemm.product(rows, weight, bias, epilogue=epilogue)
    return y if rows is x else y.reshape(*x.shape[:-1], outputs)


@on_tape(_backward_instruction)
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
    pull = ascontiguousarray(_rows(dy))
    rows, outputs = pull.shape
    inputs = len(weight) if wants_x else x.shape[-1] if wants_weight else 0
    dx = dweight = dbias = _NO_VECTOR
    if wants_weight:
        dweight = memory.empty((inputs, outputs), _FLOAT32) if into[1] is None else into[1]
    if wants_bias:
        dbias = np.empty(outputs, _FLOAT32) if into[2] is None else into[2]

    if inputs * outputs <= _SMALL_WEIGHT and rows <= _SMALL_BATCH:
        if wants_x:
            dx, weight = np.empty((rows, inputs), _FLOAT32), ascontiguousarray(weight)
        x = ascontiguousarray(x) if wants_weight else None
        results = dx.size and id(dx), dweight.size and id(dweight), dbias.size and id(dbias)
        job = epilogue.over(dx, inputs) if epilogue else 0
        _small_backward(rows, inputs, outputs, id(pull), id(x), id(weight), *results, job)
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
