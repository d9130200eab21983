"""The dense float32 matrix product behind linear layers, convolutions, attention and recurrent layers.

`multiply` keeps a tile of the result in registers. It spreads single elements of A, so A may have any layout, even one
given by tables of offsets, as the windows of a convolution are. It loads vectors of B, whose rows must be dense.
It packs nothing and runs on one thread: callers choose blocks that fit the caches.

Each element is summed in the order of its terms, whichever tile it falls in. So its bits do not depend on how callers
cut the rows and columns among threads.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock_comm.jit import inlined, intrinsic, linked

from ..core.memory import LINE
from . import simd
from .native import call, emit_prefetch, keep_rolled

ADD = 1  # In place of a bias: add the product to what C holds.
_ITEM = 4  # Bytes.
_SHORT = 4  # The rows of a second form of the widest tile, so that few are wasted at the bottom.


def _tile_rows() -> list[int]:
    """The rows of a tile that is 1, 2, ... vectors wide. Its sums and a row of B stay in registers."""
    return [8, 8, 8, 6] if simd.host().registers == 32 else [8, 6]


def tile_height(columns: int) -> int:
    """The rows that a product of so many columns takes at a time."""
    return _tile_rows()[(min(columns, panel_width()) * _ITEM - 1) // simd.host().vector_bytes]


def panel_width() -> int:
    """The columns of the widest tile. B is read fastest as dense panels this wide, one for each call."""
    return len(_tile_rows()) * simd.host().vector_bytes // _ITEM


@intrinsic
def panel(_typing: Any) -> Any:
    """`panel_width`, for compiled functions."""
    from numba import types

    return types.intp(), lambda context, *_: context.get_constant(types.intp, panel_width())


@inlined
def evenly(length: int, most: int) -> int:
    """The size of the fewest equal pieces, of at most `most`, that cover `length`."""
    return -(-length // -(-length // most))


class _Product(NamedTuple):
    """The arguments of `multiply_runs`, as LLVM values."""

    rows: Any
    columns: Any
    runs: Any
    depth: Any
    a: Any
    a_row: Any
    a_rows: Any
    a_runs: Any
    a_term: Any
    b: Any
    b_runs: Any
    b_term: Any
    c: Any
    c_row: Any
    c_rows: Any
    addend: Any
    ahead: Any
    pace: Any


class _Tile:
    """Emits the code for the tile at (top, left), of at most `height` rows and more than `vectors - 1` vectors."""

    def __init__(self, builder: Any, product: _Product, top: Any, left: Any, form: tuple[int, int, int]) -> None:
        from llvmlite import ir
        from numba.core import cgutils

        height, vectors, lanes = form
        self.builder, self.product, self.left, self.vectors = builder, product, left, vectors
        self.word, self.lanes = ir.IntType(64), lanes
        self.vector = ir.VectorType(ir.FloatType(), self.lanes)
        zero = self.vector(None)
        self.sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(vectors)] for _ in range(height)]
        # A row past the end repeats the first, and stores the same result again.
        rows = [builder.add(top, self.word(i)) for i in range(height)]
        self.rows = [builder.select(builder.icmp_signed("<", row, product.rows), row, top) for row in rows]
        self.last_lanes = builder.sub(builder.sub(product.columns, left), self.word((vectors - 1) * self.lanes))

    def floats(self, address: Any, *offsets: Any) -> Any:
        start = self.builder.inttoptr(address, self.vector.element.as_pointer())
        return self.shifted(start, *offsets)

    def shifted(self, start: Any, *offsets: Any) -> Any:
        for offset in offsets:
            start = self.builder.gep(start, [self.word(offset) if isinstance(offset, int) else offset])
        return start

    def offsets(self, table: Any, step: Any, positions: list[Any]) -> list[Any]:
        """From the table if there is one, or else by the step."""
        from numba.core import cgutils

        builder = self.builder
        found = [cgutils.alloca_once_value(builder, builder.mul(position, step)) for position in positions]
        with builder.if_then(builder.icmp_signed("!=", table, self.word(0))):
            for position, offset in zip(positions, found, strict=True):
                builder.store(builder.load(builder.gep(builder.inttoptr(table, offset.type), [position])), offset)
        return [builder.load(offset) for offset in found]

    def load_row(self, start: Any, mask: Any) -> list[Any]:
        return [
            simd.emit_load(self.builder, self.shifted(start, i * self.lanes), self.vector, each)
            for i, each in enumerate([None] * (self.vectors - 1) + [mask])
        ]

    def emit(self) -> None:
        builder, product = self.builder, self.product
        a = [self.floats(product.a, offset) for offset in self.offsets(product.a_rows, product.a_row, self.rows)]
        c = [self.floats(product.c, i, self.left) for i in self.offsets(product.c_rows, product.c_row, self.rows)]
        for start in c:  # So that it has arrived when the sums are ready.
            for offset in range(0, self.vectors * self.lanes, LINE // _ITEM):
                emit_prefetch(builder, self.shifted(start, offset), cache_level=1)
        with builder.if_else(builder.icmp_signed(">=", self.last_lanes, self.word(self.lanes))) as branches:
            for branch, is_whole in zip(branches, (True, False), strict=True):
                with branch:
                    mask = None if is_whole else simd.emit_first(builder, self.last_lanes, self.lanes)
                    self.sum_terms(a, mask)
                    self.finish(c, mask)

    def sum_terms(self, a: list[Any], mask: Any) -> None:
        from numba.core import cgutils

        builder, product = self.builder, self.product
        ahead = cgutils.alloca_once_value(builder, product.ahead)
        with cgutils.for_range(builder, product.runs) as run:
            [a_run] = self.offsets(product.a_runs, self.word(0), [run.index])
            b = self.floats(product.b, self.left, *self.offsets(product.b_runs, self.word(0), [run.index]))
            with cgutils.for_range(builder, product.depth) as term:
                emit_prefetch(builder, self.floats(builder.load(ahead)), cache_level=2)
                builder.store(builder.add(builder.load(ahead), product.pace), ahead)
                right = self.load_row(self.shifted(b, builder.mul(term.index, product.b_term)), mask)
                offset = builder.add(a_run, builder.mul(term.index, product.a_term))
                for start, sums in zip(a, self.sums, strict=True):
                    left = simd.emit_spread(builder, builder.load(self.shifted(start, offset)), self.lanes)
                    for factor, total in zip(right, sums, strict=True):
                        name = f"llvm.fmuladd.v{self.lanes}f32"
                        builder.store(call(builder, name, self.vector, left, factor, builder.load(total)), total)
                body = builder.block
            keep_rolled(body.terminator)  # A second copy of the pointers would not fit the registers.

    def finish(self, c: list[Any], mask: Any) -> None:
        builder, addend = self.builder, self.product.addend
        adds = builder.icmp_signed("==", addend, self.word(ADD))
        with builder.if_then(builder.icmp_signed("!=", addend, self.word(0))):
            for start, sums in zip(c, self.sums, strict=True):
                old = self.load_row(builder.select(adds, start, self.floats(addend, self.left)), mask)
                for value, total in zip(old, sums, strict=True):
                    builder.store(builder.fadd(value, builder.load(total)), total)
        for start, sums in zip(c, self.sums, strict=True):
            for i, total in enumerate(sums):
                each = mask if i == self.vectors - 1 else None
                simd.emit_store(builder, self.shifted(start, i * self.lanes), builder.load(total), each)


@intrinsic
def _tile(_typing: Any, product: Any, top: Any, left: Any) -> Any:
    """Compute the tile at (top, left), in the form that fits best, and return its height."""
    from numba import types
    from numba.core import cgutils

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        fields, top, left = _Product(*cgutils.unpack_tuple(builder, args[0])), args[1], args[2]
        word, heights, lanes = top.type, _tile_rows(), simd.host().vector_bytes // _ITEM
        rows, columns = builder.sub(fields.rows, top), builder.sub(fields.columns, left)
        fits = [builder.icmp_signed("<=", rows, word(count)) for count in (_SHORT, heights[-1], 2 * _SHORT)]
        narrow = [(height, vectors, lanes) for vectors, height in enumerate(heights[:-1], 1)]
        if lanes * _ITEM == LINE:  # Some cores take two turns for a vector this wide, even if half is masked.
            narrow.insert(0, (heights[0], 1, lanes // 2))
        forms = [(form, builder.icmp_signed("<=", columns, word(form[1] * form[2]))) for form in narrow]
        forms.append(((_SHORT, len(heights), lanes), builder.or_(fits[0], builder.xor(fits[1], fits[2]))))
        forms.append(((heights[-1], len(heights), lanes), cgutils.true_bit))
        done, end = cgutils.alloca_once(builder, word), builder.append_basic_block()
        for form, is_chosen in forms:
            with builder.if_then(is_chosen):
                _Tile(builder, fields, top, left, form).emit()
                builder.store(word(form[0]), done)
                builder.branch(end)
        builder.unreachable()
        builder.position_at_end(end)
        return builder.load(done)

    return types.intp(product, types.intp, types.intp), generate


# fmt: off
@linked
def _multiply(
    rows: int, columns: int, runs: int, depth: int,
    a: int, a_row: int, a_rows: int, a_runs: int, a_term: int,
    b: int, b_runs: int, b_term: int,
    c: int, c_row: int, c_rows: int,
    addend: int, ahead: int, pace: int, other: int, other_pace: int,
) -> None:
    if not pace:  # With no stream at all, stay on B: prefetching from no page would walk the page tables each time.
        ahead, pace, other_pace = other if other_pace else b, other_pace, 0
    takes_turns = other_pace != 0
    if takes_turns:
        pace, other_pace = 2 * pace, 2 * other_pace
    for left in range(0, columns, panel()):
        top = 0
        while top < rows:
            operands = (a, a_row, a_rows, a_runs, a_term, b, b_runs, b_term, c, c_row, c_rows)
            top += _tile((rows, columns, runs, depth, *operands, addend, ahead, pace), top, left)
            ahead += runs * depth * pace
            if takes_turns:
                ahead, pace, other, other_pace = other, other_pace, ahead, pace
# fmt: on


@inlined
def multiply(shape: Any, a: Any, b: Any, c: Any, addend: Any, ahead: Any = (0, 0)) -> None:
    """C = A @ B + addend, for `shape` = (rows, columns, depth). Steps count elements.

    `a` is (pointer, step between rows, step between terms), and `b` and `c` are (pointer, step between rows).
    `addend` is 0, ADD, or a pointer to a bias for each column. `ahead` is (pointer, pace): memory to prefetch
    meanwhile, advancing by the pace for each term of each tile.
    """
    operands = (a[0], a[1], 0, 0, a[2], b[0], 0, b[1], *c, 0)
    _multiply((shape[0], shape[1], 1, shape[2], *operands, addend, ahead[0], ahead[1] * _ITEM, 0, 0))


@inlined
def multiply_runs(shape: Any, a: Any, b: Any, c: Any, addend: Any, ahead: Any) -> None:
    """The same where the terms come in runs, for `shape` = (rows, columns, runs, depth of each run).

    A[i, run, k] is `start[rows[i] + runs[run] + k * term]`, for `a` = (start, row, rows, runs, term).
    B[run, k, j] is `start[runs[run] + k * term + j]`, for `b` = (start, runs, term).
    C[i, j] is `start[rows[i] + j]`, for `c` = (start, row, rows).
    The tables are pointers to int64. With 0 for a table of rows, row i starts at `i * row`.
    `ahead` is (address, pace, address, pace): two streams to prefetch, here with paces in bytes.
    """
    _multiply((*shape, *a, *b, *c, addend, *ahead))
