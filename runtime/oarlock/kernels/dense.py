"""The linear layer, its gradients and `matmul`, in float32: products that write straight into their destination.

A layer whose operands fit the first-level cache costs mostly the calls that lead to it, so it takes one call each way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ascontiguousarray, empty

from oarlock_comm.jit import inlined

from . import gemm, memory
from .direct import axes_of, dense_size, direct, new_array, none, reference
from .epilogues import Epilogue
from .native import address, data_of, on_stack, start_of
from .packing import pack
from .simd import convert, lanes, load, spread, store
from .sweeps import MOST_BROADCAST_AXES
from .tapes import Instruction, on_tape
from .threads import parallel
from .tiles import multiply

_FLOAT32 = np.dtype("float32")
_SMALL_WEIGHT, _SMALL_BATCH = 1 << 13, 128
_STRIP = 64  # Columns that a task sums.
_BLOCK = 32  # Rows summed in float32. Their sums are added in float64, so that the error does not grow with the batch.
_ZERO = np.float32(0)

_one_weight, _one_shape = on_stack(_SMALL_WEIGHT), on_stack(64)  # NumPy allows no more axes.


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


@inlined
def _small_forward(rows: int, inputs: int, outputs: int, x: int, weight: int, bias: int, y: int) -> bool:
    """Arrays come as ids, or as 0 if there is none."""
    operands = (data_of(x, _ZERO), inputs, 1), (data_of(weight, _ZERO), outputs), (data_of(y, _ZERO), outputs)
    addend = address(data_of(bias, _ZERO)) if bias else 0
    multiply((rows, outputs, inputs), *operands, addend)
    return True


@inlined
def _small_backward(
    rows: int, inputs: int, outputs: int, dy: int, x: int, weight: int, dx: int, dweight: int, dbias: int
) -> bool:
    pull, flipped = data_of(dy, _ZERO), _one_weight(_ZERO)
    if dx:
        pack((outputs, inputs), (data_of(weight, _ZERO), 1, outputs), (flipped, inputs))
        multiply((rows, inputs, outputs), (pull, outputs, 1), (flipped, inputs), (data_of(dx, _ZERO), inputs), 0)
    if dweight:
        target = (data_of(dweight, _ZERO), outputs)
        multiply((inputs, outputs, rows), (data_of(x, _ZERO), 1, inputs), (pull, outputs), target, 0)
    if dbias:
        _sum_columns(pull, rows, outputs, 0, outputs, data_of(dbias, _ZERO))
    return True


@inlined
def _as_matrix(array: int) -> tuple[int, int]:
    """The rows and the last length of a dense float32 array with axes, or else zeros."""
    size = dense_size(array)
    if size:
        ndim, shape = axes_of(array)
        if ndim:
            return size // shape[ndim - 1], shape[ndim - 1]
    return 0, 0


@inlined
def _with_last_length(array: int, length: int) -> int:
    (ndim, shape), lengths = axes_of(array), _one_shape(0)
    lengths[ndim - 1] = length
    for axis in range(ndim - 1):
        lengths[axis] = shape[axis]
    return new_array(ndim, lengths)


@direct
def _small_linear(x: int, weight: int, bias: int) -> int:
    """For a small weight. None unless the rows are few, and the arrays are dense and fit each other."""
    (rows, inputs), (terms, outputs), addend = _as_matrix(x), _as_matrix(weight), bias * (bias != none())
    if not 0 < rows <= _SMALL_BATCH or terms != inputs or axes_of(weight)[0] != 2:
        return reference(none())
    if addend and (dense_size(bias) != outputs or axes_of(bias)[0] != 1):
        return reference(none())
    y = _with_last_length(x, outputs)
    if y:
        _small_forward(rows, inputs, outputs, x, weight, addend, y)
    return y


@direct
def _small_gradients(dy: int, x: int, weight: int, dweight: int, dbias: int) -> int:
    """The input's gradient, or without `weight` just `dy`. None as for `_small_linear`."""
    (rows, outputs), nothing = _as_matrix(dy), none()
    inputs = dense_size(dweight if weight == nothing else weight) // max(outputs, 1)
    fits = 0 < rows <= _SMALL_BATCH and inputs * outputs <= _SMALL_WEIGHT
    for array, size in ((x, rows * inputs), (weight, inputs * outputs), (dweight, inputs * outputs), (dbias, outputs)):
        fits &= array == nothing or 0 < size == dense_size(array)
    if not fits:
        return reference(nothing)
    result = reference(dy) if weight == nothing else _with_last_length(dy, inputs)
    if result:
        dx, dweight, dbias = result * (weight != nothing), dweight * (dweight != nothing), dbias * (dbias != nothing)
        _small_backward(rows, inputs, outputs, dy, x, weight, dx, dweight, dbias)
    return result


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
    return Instruction(_small_forward, (*sizes, x, weight, bias, y)) if sizes else None


def _backward_instruction(gradients: Sequence[Any], dy: Any, x: Any, weight: Any) -> Instruction | None:
    dx, dweight, dbias = (*gradients, None)[:3]
    sizes = _small_sizes(x or dx, weight or dweight, dbias, dy)
    return Instruction(_small_backward, (*sizes, dy, x, weight, dx, dweight, dbias)) if sizes else None


def _is_served(array: np.ndarray) -> bool:
    return array.dtype == _FLOAT32 and array.size > 0 and array.flags.aligned


def _rows(array: np.ndarray) -> np.ndarray:
    """All leading axes as one, for a single product."""
    return array if array.ndim == 2 else array.reshape(-1, array.shape[-1])


def _dense(*arrays: np.ndarray | None) -> list[np.ndarray | None]:
    return [None if array is None else ascontiguousarray(array) for array in arrays]


@on_tape(_forward_instruction)
def linear(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None, *, epilogue: Epilogue | None = None
) -> np.ndarray | None:
    if weight.dtype != _FLOAT32:
        return None
    if weight.size <= _SMALL_WEIGHT and (y := _small_linear(x, weight, bias)) is not None:
        return y
    shape, (inputs, outputs) = x.shape, weight.shape
    if not (x.dtype == _FLOAT32 and x.size and outputs and shape and shape[-1] == inputs):
        return None
    if bias is not None and not (bias.dtype == _FLOAT32 and bias.shape == (outputs,)):
        return None
    if weight.size <= _SMALL_WEIGHT and x.size <= _SMALL_BATCH * inputs:
        return _small_linear(*_dense(x, weight, bias))
    if not (x.flags.aligned and weight.flags.aligned):
        return None
    y = gemm.product(_rows(x), weight, _dense(bias)[0], epilogue=epilogue)
    return y if len(shape) == 2 else y.reshape(*shape[:-1], outputs)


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
    if dy.dtype != _FLOAT32:
        return None
    weight, dweight, dbias = weight if wanted[0] else None, None, None
    if not wanted[1]:
        x = None
    elif (dweight := into[1]) is None:
        dweight = memory.empty((x.shape[-1], dy.shape[-1]), _FLOAT32)
    if len(wanted) > 2 and wanted[2] and (dbias := into[2]) is None:
        dbias = empty(dy.shape[-1], _FLOAT32)

    matrix = weight if x is None else dweight
    is_small = matrix is None or matrix.size <= _SMALL_WEIGHT
    if not is_small or (dx := _small_gradients(dy, x, weight, dweight, dbias)) is None:
        if not all(array is None or (array.dtype == _FLOAT32 and array.size) for array in (dy, x, weight)):
            return None
        if not is_small or dy.size > _SMALL_BATCH * dy.shape[-1]:
            return _large_gradients(ascontiguousarray(dy), x, weight, dweight, dbias, epilogue)
        if (dx := _small_gradients(*_dense(dy, x, weight), dweight, dbias)) is None:
            return None
    return None if weight is None else dx, dweight, dbias


def _large_gradients(
    dy: np.ndarray, x: Any, weight: Any, dweight: Any, dbias: Any, epilogue: Epilogue | None
) -> tuple[Any, Any, Any] | None:
    if not all(array is None or array.flags.aligned for array in (dy, x, weight)):
        return None
    pull, dx = _rows(dy), None
    if dbias is not None:
        sum_rows(pull, dbias)
    if x is not None:
        gemm.product(_rows(x).T, pull, into=dweight)
    if weight is not None:  # Last, so that the next rule finds it in the cache.
        dx = gemm.product(pull, weight.T, epilogue=epilogue)
    return dx if dx is None or dy.ndim == 2 else dx.reshape(*dy.shape[:-1], -1), dweight, dbias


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
    if max(x.ndim, y.ndim) - 2 > MOST_BROADCAST_AXES:
        return None
    stack = x.shape[:-2] if x.shape[:-2] == y.shape[:-2] else np.broadcast_shapes(x.shape[:-2], y.shape[:-2])

    def stacked(factor: np.ndarray) -> np.ndarray:
        matrix = factor.shape[-2:]
        whole = factor if factor.shape[:-2] == stack else np.broadcast_to(factor, (*stack, *matrix))
        return whole.reshape(-1, stack[-1], *matrix)

    return gemm.products(stacked(x), stacked(y)).reshape(*stack, rows, columns)
