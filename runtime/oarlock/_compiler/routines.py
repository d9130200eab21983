"""Machine code for a loop's statements: a Numba function over one tile of rows and columns, cached on disk.

A routine knows no length and no number, so other shapes and constants use it again. It is made of the functions that
the statements hold, and never of text. Each statement is rounded by itself, as in eager code: a product fused with the
next sum would turn `x * y - x * y` into noise, and move values across kinks.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock_comm.jit import c_function, intrinsic

from ..kernels import simd
from ..kernels.native import call
from .formulas import ARRAY, NUMBER, Statement

# How a routine goes along a row of an array. Sums are float64, and are added to what their array holds.
DENSE, SPREAD, SUM_OF_ROW, SUM_OF_COLUMN = "dense", "spread", "sum of row", "sum of column"


class Access(NamedTuple):
    way: str
    is_mask: bool
    source: int | None  # The statement whose result is written, or None for an input.


class _Emitter:
    def __init__(self, context: Any, builder: Any, statements: tuple[Any, ...], accesses: tuple[Any, ...]) -> None:
        from llvmlite import ir
        from numba import types

        self.context, self.builder, self.statements, self.accesses = context, builder, statements, accesses
        self.floats = simd.register_of(types.float32)
        self.masks, self.lanes = type(self.floats)(types.boolean, self.floats.lanes), self.floats.lanes
        self.word, self.byte, self.single, self.double = ir.IntType(64), ir.IntType(8), ir.FloatType(), ir.DoubleType()
        self.vector = functools.partial(ir.VectorType, count=self.lanes)
        self.steady: dict[int, Any] = {}  # The results of statements that do not change along a row.
        self.sums: dict[int, Any] = {}

    def element(self, address: Any, position: int, kind: Any) -> Any:
        builder = self.builder
        return builder.load(builder.gep(builder.inttoptr(address, kind.as_pointer()), [self.word(position)]))

    def kind_of(self, access: Access) -> Any:
        return self.byte if access.is_mask else self.single if access.way in (DENSE, SPREAD) else self.double

    def as_lanes(self, loaded: Any, access: Access) -> Any:
        return self.builder.icmp_unsigned("!=", loaded, loaded.type(None)) if access.is_mask else loaded

    def emit(self, rows: Any, columns: Any, starts: Any, steps: Any, numbers: Any) -> None:
        from numba.core import cgutils

        builder, word = self.builder, self.word
        for index, (name, _, operands) in enumerate(self.statements):
            if name == NUMBER:
                self.steady[index] = simd.emit_spread(
                    builder, self.element(numbers, operands[0], self.single), self.lanes
                )
        tables = [(self.element(starts, k, word), self.element(steps, k, word)) for k in range(len(self.accesses))]
        whole = builder.and_(columns, word(-self.lanes))
        rest = simd.emit_first(builder, builder.sub(columns, whole), self.lanes)
        with cgutils.for_range(builder, rows) as row:
            pointers = [
                builder.inttoptr(builder.add(start, builder.mul(row.index, step)), self.kind_of(access).as_pointer())
                for (start, step), access in zip(tables, self.accesses, strict=True)
            ]
            self.begin_row(pointers)
            with cgutils.for_range_slice(builder, word(0), whole, word(self.lanes)) as (column, _):
                self.emit_vector(pointers, column, None)
            with builder.if_then(builder.icmp_signed("<", whole, columns)):
                self.emit_vector(pointers, whole, rest)
            for k, sums in self.sums.items():
                total = simd.emit_fold(builder, builder.load(sums), builder.fadd)
                builder.store(builder.fadd(builder.load(pointers[k]), total), pointers[k])

    def begin_row(self, pointers: list[Any]) -> None:
        from numba.core import cgutils

        builder = self.builder
        for index, (name, _, operands) in enumerate(self.statements):
            if name == ARRAY and (access := self.accesses[operands[0]]).way == SPREAD:
                loaded = builder.load(pointers[operands[0]], align=1)
                self.steady[index] = self.as_lanes(simd.emit_spread(builder, loaded, self.lanes), access)
        for k, access in enumerate(self.accesses):
            if access.way == SUM_OF_ROW:
                self.sums[k] = cgutils.alloca_once_value(builder, self.vector(self.double)(None))

    def emit_vector(self, pointers: list[Any], column: Any, mask: Any) -> None:
        """All reads come before all writes, so that an output may lie over an input."""
        builder, results = self.builder, []
        for index, (name, function, operands) in enumerate(self.statements):
            if index in self.steady:
                results.append(self.steady[index])
            elif name == ARRAY:
                access, start = self.accesses[operands[0]], builder.gep(pointers[operands[0]], [column])
                loaded = simd.emit_load(builder, start, self.vector(self.kind_of(access)), mask)
                results.append(self.as_lanes(loaded, access))
            else:
                results.append(self.apply(function, [results[operand] for operand in operands]))
        for k, access in enumerate(self.accesses):
            if access.source is not None:
                self.write(k, builder.gep(pointers[k], [column]), results[access.source], mask)

    def apply(self, function: Any, operands: list[Any]) -> Any:
        context, typing = self.context, self.context.typing_context
        callee = typing.resolve_value_type(function)
        kinds = tuple(self.floats if operand.type.element == self.single else self.masks for operand in operands)
        signature = typing.resolve_function_type(callee, kinds, {})
        result = context.get_function(callee, signature)(self.builder, operands)
        if signature.return_type == self.masks:
            return result
        return call(self.builder, f"llvm.arithmetic.fence.v{self.lanes}f32", result.type, result)

    def write(self, k: int, start: Any, value: Any, mask: Any) -> None:
        builder, access, wide = self.builder, self.accesses[k], self.vector(self.double)
        if access.way == SUM_OF_ROW:
            terms = builder.fpext(value if mask is None else builder.select(mask, value, value.type(None)), wide)
            builder.store(builder.fadd(builder.load(self.sums[k]), terms), self.sums[k])
            return
        if access.way == SUM_OF_COLUMN:
            value = builder.fadd(simd.emit_load(builder, start, wide, mask), builder.fpext(value, wide))
        simd.emit_store(builder, start, builder.zext(value, self.vector(self.byte)) if access.is_mask else value, mask)


def _function(statements: tuple[Statement, ...], accesses: tuple[Access, ...]) -> Callable[..., None]:
    # The cache's key takes in all that a closure holds, but sees each function only once and no bounds of tuples.
    spelling = repr(([(name, operands) for name, _, operands in statements], accesses))
    parts = (statements, accesses, spelling, tuple(filter(callable, vars(_Emitter).values())))

    @intrinsic
    def tile(_typing: Any, arguments: Any) -> Any:
        from numba import types
        from numba.core import cgutils

        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            _Emitter(context, builder, *parts[:2]).emit(*cgutils.unpack_tuple(builder, args[0]))
            return context.get_dummy_value()

        return types.none(arguments), generate

    def fused_loop(rows: int, columns: int, starts: int, steps: int, numbers: int) -> None:
        """For each array, `starts` has the tile's address and `steps` the bytes between its rows."""
        tile((rows, columns, starts, steps, numbers))

    return fused_loop


_loaded: dict[Any, int] = {}


def routine_for(statements: tuple[Statement, ...], accesses: tuple[Access, ...]) -> int:
    """Its address, which holds for as long as the process lives."""
    key = statements, accesses
    return _loaded.get(key) or _loaded.setdefault(key, c_function(_function(statements, accesses)))
