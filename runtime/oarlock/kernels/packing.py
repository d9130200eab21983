"""Copy a block of a float32 matrix of any layout into dense rows, inside compiled functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock_comm.jit import inlined, intrinsic, linked

from . import simd
from .native import pointer


@intrinsic
def _transpose_square(_typing: Any, source: Any, source_row: Any, target: Any, target_row: Any) -> Any:
    """Transpose as many rows and columns as a vector has lanes."""
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        side = simd.host().vector_bytes * 8 // source.dtype.bitwidth
        vector = ir.VectorType(context.get_value_type(source.dtype), side)

        def row_of(start: Any, step: Any, row: int) -> Any:
            return builder.gep(start, [builder.mul(step, step.type(row))])

        half, mask = side // 2, ir.VectorType(ir.IntType(32), side)
        zips = [mask([start + lane // 2 + lane % 2 * side for lane in range(side)]) for start in (0, half)]
        rows = [simd.emit_load(builder, row_of(args[0], args[1], row), vector) for row in range(side)]
        # Zipping the top half with the bottom half moves one bit of the row number into the column number.
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(rows[i], rows[i + half], part) for i in range(half) for part in zips]
        for row, values in enumerate(rows):
            simd.emit_store(builder, row_of(args[2], args[3], row), values)
        return context.get_dummy_value()

    return types.none(source, types.intp, source, types.intp), generate


@linked
def _pack(rows: int, columns: int, source: int, row: int, column: int, target: int, target_row: int) -> None:
    x, y = pointer(source, np.float32(0)), pointer(target, np.float32(0))
    side = simd.lanes(x)
    if column == 1:
        for i in range(rows):
            for j in range(0, columns, side):
                simd.store(y + (i * target_row + j), simd.load(x + (i * row + j), columns - j), columns - j)
    elif row == 1 and min(rows, columns) >= side:
        for start in range(0, columns, side):
            for top in range(0, rows, side):
                i, j = min(top, rows - side), min(start, columns - side)  # The last squares overlap their neighbours.
                _transpose_square(x + (j * column + i), column, y + (i * target_row + j), target_row)
    else:
        target_column = 1
        if columns < min(rows, side):  # The longer loop goes inside.
            rows, columns, row, column, target_row, target_column = columns, rows, column, row, 1, target_row
        for i in range(rows):
            for j in range(columns):
                y[i * target_row + j * target_column] = x[i * row + j * column]


@inlined
def pack(shape: Any, source: Any, target: Any) -> None:
    """`shape` is (rows, columns), `source` (pointer, step between rows, step between columns), `target` the first two.

    It is fast if either of the source's steps is 1, so it also transposes.
    """
    _pack((*shape, *source, *target))
