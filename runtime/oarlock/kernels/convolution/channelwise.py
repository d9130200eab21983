"""The product behind depthwise convolutions, in which each column of the result has an A of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock_comm.jit import inlined, intrinsic, linked

from ...core.memory import LINE
from .. import simd
from ..native import call, emit_prefetch, keep_rolled, pointer
from ..tiles import ADD

TALL, _SHORT = 9, 3  # The rows of the two tiles.
_ITEM = 4  # Bytes.


def _emit_tile(builder: Any, product: Any, top: Any, height: int) -> None:
    from llvmlite import ir
    from numba.core import cgutils

    rows, columns, runs, depth, a, a_rows, a_runs, a_term, b, b_runs, b_term, c, c_rows, addend, *streams = product
    word, lanes = top.type, simd.host().vector_bytes // _ITEM
    vector = ir.VectorType(ir.FloatType(), lanes)
    sums = [cgutils.alloca_once(builder, vector) for _ in range(height)]

    aheads, paces = [cgutils.alloca_once_value(builder, start) for start in streams[::2]], streams[1::2]

    def emit_prefetches() -> None:
        for ahead, pace in zip(aheads, paces, strict=True):
            start = builder.load(ahead)
            builder.store(builder.add(start, pace), ahead)
            with cgutils.for_range_slice(builder, start, builder.load(ahead), word(LINE)) as (line, _):
                emit_prefetch(builder, at(line), cache_level=2)
                body = builder.block
            keep_rolled(body.terminator)

    def at(start: Any, *offsets: Any) -> Any:
        location = builder.inttoptr(start, vector.element.as_pointer()) if start.type == word else start
        for offset in offsets:
            location = builder.gep(location, [offset])
        return location

    def entry(table: Any, position: Any) -> Any:
        return builder.load(builder.gep(builder.inttoptr(table, word.as_pointer()), [position]))

    # A row past the end repeats the first, and stores the same result again.
    numbers = [builder.add(top, word(i)) for i in range(height)]
    numbers = [builder.select(builder.icmp_signed("<", row, rows), row, top) for row in numbers]
    a_starts = [at(a, entry(a_rows, row)) for row in numbers]

    def emit_column(left: Any, mask: Any) -> None:
        for total in sums:
            builder.store(vector(None), total)
        with cgutils.for_range(builder, runs) as run:
            a_run, b_run = builder.add(left, entry(a_runs, run.index)), at(b, left, entry(b_runs, run.index))
            with cgutils.for_range(builder, depth) as term:
                emit_prefetches()
                right = simd.emit_load(builder, at(b_run, builder.mul(term.index, b_term)), vector, mask)
                offset = builder.add(a_run, builder.mul(term.index, a_term))
                for start, total in zip(a_starts, sums, strict=True):
                    factors = simd.emit_load(builder, at(start, offset), vector, mask), right
                    builder.store(
                        call(builder, f"llvm.fmuladd.v{lanes}f32", vector, *factors, builder.load(total)), total
                    )
                body = builder.block
            keep_rolled(body.terminator)
        targets, adds = (
            [at(c, entry(c_rows, row), left) for row in numbers],
            builder.icmp_signed("==", addend, word(ADD)),
        )
        with builder.if_then(builder.icmp_signed("!=", addend, word(0))):
            for target, total in zip(targets, sums, strict=True):
                old = simd.emit_load(builder, builder.select(adds, target, at(addend, left)), vector, mask)
                builder.store(builder.fadd(old, builder.load(total)), total)
        for target, total in zip(targets, sums, strict=True):
            simd.emit_store(builder, target, builder.load(total), mask)

    with cgutils.for_range(builder, builder.udiv(columns, word(lanes))) as whole:
        emit_column(builder.mul(whole.index, word(lanes)), None)
    rest = builder.urem(columns, word(lanes))
    with builder.if_then(builder.icmp_signed("!=", rest, word(0))):
        emit_column(builder.sub(columns, rest), simd.emit_first(builder, rest, lanes))


@intrinsic
def _tile(_typing: Any, product: Any, _top: Any) -> Any:
    """Compute all columns of some rows from `top` on, and return how many."""
    from numba import types
    from numba.core import cgutils

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        fields, word = cgutils.unpack_tuple(builder, args[0]), args[1].type
        is_tall = builder.icmp_signed(">", builder.sub(fields[0], args[1]), word(2 * _SHORT))
        with builder.if_else(is_tall) as branches:
            for branch, height in zip(branches, (TALL, _SHORT), strict=True):
                with branch:
                    _emit_tile(builder, fields, args[1], height)
        return builder.select(is_tall, word(TALL), word(_SHORT))

    return types.intp(product, types.intp), generate


# fmt: off
@linked
def _multiply(
    rows: int, columns: int, runs: int, depth: int,
    a: int, a_rows: int, a_runs: int, a_term: int,
    b: int, b_runs: int, b_term: int,
    c: int, c_rows: int, addend: int,
    ahead: int, pace: int, other: int, other_pace: int,
) -> None:
    top = 0
    while top < rows:
        operands = (a, a_rows, a_runs, a_term, b, b_runs, b_term, c, c_rows)
        top += _tile((rows, columns, runs, depth, *operands, addend, ahead, pace, other, other_pace), top)
        terms = runs * depth * -(-columns // simd.lanes(pointer(a, np.float32(0))))
        ahead, other = ahead + terms * pace, other + terms * other_pace
# fmt: on


@inlined
def multiply_channels(shape: Any, a: Any, b: Any, c: Any, addend: Any, ahead: Any) -> None:
    """As `tiles.multiply_runs` with all of its tables, but column j finds its A at `start + j`."""
    _multiply((*shape, a[0], a[2], a[3], a[4], *b, c[0], c[2], addend, *ahead))
