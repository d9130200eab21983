"""A convolution as a list of tiled products, and the one loop that runs such a list.

Python works out all offsets, once for each shape, so that little has to be compiled. The pixels are cut into blocks
and the weight into slices. A block and a slice each add their offsets to the operands, and together choose the calls
to make. Blocks that meet the image's edges alike share their calls, so a program stays small.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import Lazy, intrinsic

from .. import simd
from ..epilogues import finish
from ..native import address, data_of
from ..packing import pack
from ..threads import parallel
from ..tiles import ADD, multiply_runs
from .channelwise import multiply_channels
from .workspace import F32, WORD, note_unless_finite, room_in


class Header(NamedTuple):
    """A task is one part of the blocks with one series of slices. A field in `_at` is a place in the program."""

    blocks_at: int
    blocks: int
    parts: int
    slices_at: int
    series: int
    series_length: int
    ranges_at: int  # The place of the first call of each kind, and the end.
    a_pace: int  # Bytes of A to prefetch for each term of a tile.
    other_pace: int  # The same for B, or for C.
    other_is_c: int
    c_row: int
    # For a weight's gradient, whose C is a thread's own, and is transposed into the result for its part in the end.
    c_size: int = 0
    taps: int = 0
    result_size: int = 0
    result_row: int = 0


class Block(NamedTuple):
    kind: int
    a: int
    b: int
    c: int
    a_ahead: int
    other_ahead: int
    pixels: int = 0  # Of the result, which follow each other in memory.


class Slice(NamedTuple):
    kind: int
    a: int
    b: int
    c: int
    a_ahead: int
    other_ahead: int
    columns: int
    adds: int
    c_rows: int = 0
    result: int = 0


class Call(NamedTuple):
    """See `tiles.multiply_runs`."""

    rows: int
    runs: int
    depth: int
    a_rows_at: int
    a_runs_at: int
    b_runs_at: int
    c_rows_at: int
    a_term: int
    b_term: int
    terms_before: int  # Of tiles, in earlier calls of its kind.


_BLOCK, _SLICE, _CALL = (len(record._fields) for record in (Block, Slice, Call))


class Writer:
    """Collects a program: its header, and then tables of integers."""

    def __init__(self) -> None:
        self._tables: list[np.ndarray] = []
        self._size = len(Header._fields)

    def add(self, table: np.ndarray | Sequence[Any]) -> int:
        """Returns its place."""
        self._tables.append(np.asarray(table, np.int64).ravel())
        self._size += len(self._tables[-1])
        return self._size - len(self._tables[-1])

    def add_calls(self, kinds: list[list[Call]]) -> int:
        return self.add([*map(self.add, kinds), self._size])

    def finish(self, header: Header) -> np.ndarray:
        return np.concatenate([np.array(header, np.int64), *self._tables])


@intrinsic
def read(_typing: Any, record: Any, start: Any) -> Any:
    """The named tuple of the class `record` whose integers lie at a pointer."""
    from numba import types

    result = types.NamedUniTuple(start.dtype, len(record.instance_class._fields), record.instance_class)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[1], context.get_value_type(result).as_pointer()))

    return result(record, start), generate


def _runner(multiply: Any) -> Lazy:
    def _convolve(
        start: int,
        stop: int,
        thread: int,
        program: int,
        source: int,
        operand: int,
        result: int,
        workspace: int,
        job: int,
    ) -> None:
        """Arrays come as ids. The workspace holds B and `operand` is the bias or 0, or it holds C and that is B."""
        words = data_of(program, WORD)
        header = read(Header, words)
        a, b, c = data_of(source, F32), room_in(workspace), data_of(result, F32)
        if header.c_size:
            b, c = data_of(operand, F32), b + thread * header.c_size
        other = c if header.other_is_c else b
        for task in range(start, stop):
            part, first = task // header.series, task % header.series * header.series_length
            for i in range(0, header.c_size, simd.lanes(c)):
                simd.store(c + i, simd.spread(0, c))
            for number in range(first, first + header.series_length):
                cut = read(Slice, words + (header.slices_at + number * _SLICE))
                addend = ADD if cut.adds else address(data_of(operand, F32) + cut.c) if operand else 0
                for i in range(part * header.blocks // header.parts, (part + 1) * header.blocks // header.parts):
                    block = read(Block, words + (header.blocks_at + i * _BLOCK))
                    calls = words + (header.ranges_at + block.kind + cut.kind)
                    a_ahead = address(a + (block.a_ahead + cut.a_ahead))
                    other_ahead = address(other + (block.other_ahead + cut.other_ahead))
                    for place in range(calls[0], calls[1], _CALL):
                        call = read(Call, words + place)
                        a_lead, other_lead = call.terms_before * header.a_pace, call.terms_before * header.other_pace
                        multiply(
                            (call.rows, cut.columns, call.runs, call.depth),
                            (a + (block.a + cut.a), 0, words + call.a_rows_at, words + call.a_runs_at, call.a_term),
                            (b + (block.b + cut.b), words + call.b_runs_at, call.b_term),
                            (c + (block.c + cut.c), 0, words + call.c_rows_at),
                            addend,
                            (a_ahead + a_lead, header.a_pace, other_ahead + other_lead, header.other_pace),
                        )
                    if job and number == first + header.series_length - 1:
                        finish(job, header.c_row, block.c // header.c_row, cut.c, block.pixels, cut.columns)
                if header.c_size:
                    # A value of B that is not finite shows in every channel, so the taps of the first will do.
                    note_unless_finite(workspace, c, header.taps, header.c_row, cut.columns)
                    target = data_of(result, F32) + (part * header.result_size + cut.result)
                    pack((cut.columns, cut.c_rows), (c, 1, header.c_row), (target, header.result_row))

    return parallel(_convolve)


run_dense, run_depthwise = _runner(multiply_runs), _runner(multiply_channels)
