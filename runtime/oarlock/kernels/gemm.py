"""A float32 matrix product for small batches, where one operand is far larger than the others.

BLAS first copies the large operand into its own layout, and with few rows that copy, at the speed of memory,
costs a third of the product. Here the large operand is prefetched block by block while the previous block is
multiplied, so memory and arithmetic overlap.

Everything that the loops call is in this file, because Numba's cache notices changes to this file only.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock_comm.jit import compiled, intrinsic

_DEPTH = 96  # Terms summed in one visit to a tile. A panel this deep stays in the first-level cache.
_TILE_ROWS = 6
_TILES_PER_BLOCK = 11
_SQUARE = 16  # The side of the squares in which a matrix is transposed: one cache line.
_ITEM, _LINE = 4, 64  # Bytes.


def _vector_shape(context: Any) -> tuple[int, int]:
    """Floats in a vector, and vectors across a tile: as many as leave the tile in registers."""
    triple, _, features = context.codegen().magic_tuple()
    if "+avx512f" in features:
        return 16, 4
    if "+avx" in features:
        return 8, 2
    return 4, 4 if triple.startswith(("aarch64", "arm64")) else 2


@intrinsic
def _tile_width(_typing: Any) -> Any:
    from numba import types

    def generate(context: Any, _builder: Any, _signature: Any, _args: Any) -> Any:
        lanes, vectors = _vector_shape(context)
        return context.get_constant(types.intp, lanes * vectors)

    return types.intp(), generate


@intrinsic
def _tile(_typing: Any, rows: Any, depth: Any, a: Any, b: Any, panel: Any, addend: Any, c: Any, ahead: Any) -> Any:
    """c = addend + a @ b on one tile, in registers, while prefetching from `ahead`.

    `a`, `b`, `addend` and `c` are addresses with the step in bytes between their rows, and `ahead` is one with the
    step for each term. Unless `b` is the dense `panel` itself, it is copied there on the way, for the next tiles.
    """
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lanes, vectors = _vector_shape(context)
        word, i32, scalar = ir.IntType(64), ir.IntType(32), ir.FloatType()
        vector = ir.VectorType(scalar, lanes)
        rows, depth, panel = args[0], args[1], args[4]
        (a, a_row), (b, b_row), (addend, addend_row), (c, c_row), (ahead, ahead_term) = (
            cgutils.unpack_tuple(builder, args[position]) for position in (2, 3, 5, 6, 7)
        )

        def declare(name: str, result: Any, *parameters: Any) -> Any:
            return cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, parameters), name)

        def step(address: Any, count: Any, size: Any) -> Any:
            return builder.add(address, builder.mul(count, size))

        def vector_at(address: Any, column: int) -> Any:
            return builder.gep(builder.inttoptr(address, vector.as_pointer()), [word(column)])

        def prefetch(address: Any, cache_level: int) -> None:
            function = declare("llvm.prefetch.p0", ir.VoidType(), cgutils.voidptr_t, i32, i32, i32)
            builder.call(function, [builder.inttoptr(address, cgutils.voidptr_t), i32(0), i32(4 - cache_level), i32(1)])

        multiply_add = declare(f"llvm.fmuladd.v{lanes}f32", vector, vector, vector, vector)
        sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in range(vectors)] for _ in range(_TILE_ROWS)]
        exists = [builder.icmp_signed("<", word(row), rows) for row in range(_TILE_ROWS)]
        # A row past the end repeats the first, and is not stored.
        starts = [builder.select(exists[row], step(a, word(row), a_row), a) for row in range(_TILE_ROWS)]

        for row in range(_TILE_ROWS):  # So that the tile of `c` has arrived when the sums are ready.
            for offset in range(0, lanes * vectors * _ITEM + 1, _LINE):
                prefetch(builder.add(step(c, word(row), c_row), word(offset)), cache_level=1)

        def add_term(term: Any, copies: bool) -> None:
            prefetch(step(ahead, term, ahead_term), cache_level=2)
            packed = step(panel, term, word(lanes * vectors * _ITEM))
            source = step(b, term, b_row) if copies else packed
            right = [builder.load(vector_at(source, column), align=_ITEM) for column in range(vectors)]
            for column in range(vectors if copies else 0):
                builder.store(right[column], vector_at(packed, column), align=_ITEM)
            for start, row_sums in zip(starts, sums, strict=True):
                left = builder.load(builder.inttoptr(step(start, term, word(_ITEM)), scalar.as_pointer()))
                first_lane = builder.insert_element(vector(None), left, i32(0))
                spread = builder.shuffle_vector(first_lane, first_lane, ir.VectorType(i32, lanes)(None))
                for factor, total in zip(right, row_sums, strict=True):
                    builder.store(builder.call(multiply_add, [spread, factor, builder.load(total)]), total)

        with builder.if_else(builder.icmp_signed("!=", b, panel)) as branches:
            for branch, copies in zip(branches, (True, False), strict=True):
                with branch, cgutils.for_range(builder, depth) as loop:
                    add_term(loop.index, copies)

        for row, row_sums in enumerate(sums):
            with builder.if_then(exists[row], likely=True):
                for column, total in enumerate(row_sums):
                    old = builder.load(vector_at(step(addend, word(row), addend_row), column), align=_ITEM)
                    new = builder.fadd(old, builder.load(total))
                    builder.store(new, vector_at(step(c, word(row), c_row), column), align=_ITEM)
        return context.get_dummy_value()

    one, pair = types.intp, types.UniTuple(types.intp, 2)
    return types.none(one, one, pair, pair, one, pair, pair, pair), generate


@intrinsic
def _transpose_square(_typing: Any, source: Any, target: Any) -> Any:
    """Each argument is an address with the step in bytes between its rows."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def row_of(matrix: Any, row: int) -> Any:
            start, step = cgutils.unpack_tuple(builder, matrix)
            address = builder.add(start, builder.mul(step, step.type(row)))
            return builder.inttoptr(address, ir.VectorType(ir.FloatType(), _SQUARE).as_pointer())

        half, mask = _SQUARE // 2, ir.VectorType(ir.IntType(32), _SQUARE)
        zips = [mask([start + lane // 2 + lane % 2 * _SQUARE for lane in range(_SQUARE)]) for start in (0, half)]
        rows = [builder.load(row_of(args[0], row), align=_ITEM) for row in range(_SQUARE)]
        # Zipping the top half with the bottom half moves one bit of the row number into the column number.
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(rows[i], rows[i + half], part) for i in range(half) for part in zips]
        for row, values in enumerate(rows):
            builder.store(values, row_of(args[1], row), align=_ITEM)
        return context.get_dummy_value()

    pair = types.UniTuple(types.intp, 2)
    return types.none(pair, pair), generate


@compiled(allocates=True)
def _address(array: np.ndarray) -> int:
    return np.intp(array.ctypes.data)  # type: ignore[return-value]


@compiled(allocates=True)
def product(a: np.ndarray, b: np.ndarray, bias: np.ndarray, c: np.ndarray) -> None:
    """c = a @ b + bias, for dense matrices whose shapes fit and are not empty. An empty `bias` is zero."""
    (height, breadth), terms, width = c.shape, len(b), _tile_width()
    a_row, c_row, block_rows = terms * _ITEM, breadth * _ITEM, _TILE_ROWS * _TILES_PER_BLOCK

    scratch = np.empty((_DEPTH + block_rows + 2) * width, np.float32)
    aligned = scratch[-_address(scratch) % _LINE // _ITEM :]
    panel = aligned[: _DEPTH * width].reshape(_DEPTH, width)
    packed = (_address(panel), width * _ITEM)
    # The last, narrow strip of `c` is computed here, where whole vectors fit.
    margin = aligned[_DEPTH * width : (_DEPTH + block_rows) * width].reshape(block_rows, width)
    first_addend = np.zeros(breadth + width, np.float32)
    for j in range(bias.size):
        first_addend[j] = bias[j]

    for top in range(0, height, block_rows):
        rows = min(block_rows, height - top)
        # The multiply-add rounds that this block of rows takes for each term, to spread the prefetches over.
        rounds = -(-rows // _TILE_ROWS) * -(-breadth // width)
        if c.size >= a.size:
            ahead, pace = _address(c) + (top + rows) * c_row, block_rows * c_row // (rounds * terms) + 1
        else:
            ahead, pace = _address(a) + (top + rows) * a_row, block_rows * a_row // (rounds * terms) + 1
        for first in range(0, terms, _DEPTH):
            depth = min(_DEPTH, terms - first)
            if b.size > max(a.size, c.size):
                ahead, pace = _address(b) + (first + depth) * c_row, c_row // rounds + 1
            for left in range(0, breadth, width):
                if left + width <= breadth:
                    source = (_address(b) + first * c_row + left * _ITEM, c_row)
                    target, target_row = _address(c) + top * c_row + left * _ITEM, c_row
                else:
                    for i in range(depth):
                        for j in range(width):
                            panel[i, j] = b[first + i, left + j] if left + j < breadth else 0
                    source = packed
                    target, target_row = _address(margin), width * _ITEM
                for row in range(0, rows, _TILE_ROWS):
                    out = (target + row * target_row, target_row)
                    addend = out if first else (_address(first_addend) + left * _ITEM, 0)
                    operand = (_address(a) + (top + row) * a_row + first * _ITEM, a_row)
                    _tile(rows - row, depth, operand, source, packed[0], addend, out, (ahead, pace))
                    ahead, source = ahead + depth * pace, packed
        for i in range(rows):
            for j in range(breadth % width):
                c[top + i, breadth - breadth % width + j] = margin[i, j]


@compiled(allocates=True)
def transpose(source: np.ndarray, target: np.ndarray) -> None:
    height, breadth = source.shape
    bottom, right = height - height % _SQUARE, breadth - breadth % _SQUARE
    for top in range(0, bottom, _SQUARE):
        for left in range(0, right, _SQUARE):
            _transpose_square(
                (_address(source) + (top * breadth + left) * _ITEM, breadth * _ITEM),
                (_address(target) + (left * height + top) * _ITEM, height * _ITEM),
            )
    for i in range(height):
        for j in range(right if i < bottom else 0, breadth):
            target[j, i] = source[i, j]
