"""Whole float32 matrix products, on our own threads.

BLAS has threads of its own, which would spin on the cores that ours need. It also clears the result first, cannot add
a bias, and with few rows spends a third of its time waiting for the weight, which is prefetched here.

Each thread takes a rectangle of the result. It packs a group of B's panels that fits its second-level cache, and
passes A over them a few rows at a time. Only the depth of a pass decides the order of a sum, and no split changes it.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from oarlock_comm.jit import inlined, linked

from ..core.memory import LINE
from . import memory, sparse
from .epilogues import Epilogue, finish
from .native import address, call_address, pointer, start_of
from .packing import pack
from .threads import parallel, thread_count, thread_slots
from .tiles import ADD, evenly, multiply, panel

_ITEM = 4  # Bytes.
_DEPTH = 256  # Terms in a pass.
_SKINNY_DEPTH = 96  # Where B streams from memory, and the next pass must fit the cache beside this one.
_SKINNY_ROWS = 128
# With so few rows there is no time to prefetch a large B. The processor does it, if a pass reads few rows of B.
_FEW_ROWS, _SHALLOW_DEPTH, _LARGE_B = 8, 16, 3 << 20
_GROUP = 1 << 16  # Elements of B packed at a time.
_WIDEST_PANEL = 64
_BAND = 48  # Rows of A at a time: whole tiles of every form, and whole cache lines if A is transposed.
_IN_CACHE = 1 << 13  # A dense B of at most so many elements is not worth packing.
_SCRATCH = max(_GROUP + _SKINNY_ROWS * _DEPTH + LINE, sparse.SCRATCH)
_SMALLEST_TASK = 1 << 19  # Multiply-adds.
_NO_BIAS = np.empty(0, np.float32)


@linked
def _rectangle(
    rows: int, columns: int, terms: int, depth: int,
    a_start: int, a_row: int, a_term: int,
    b_start: int, b_term: int, b_column: int,
    c_start: int, c_row: int,
    addend: int, scratch: int,
    job: int, c_top: int, c_left: int,
) -> None:  # fmt: skip
    zero, width = np.float32(0), panel()
    a, b, c = pointer(a_start, zero), pointer(b_start, zero), pointer(c_start, zero)
    panels = pointer(scratch + -scratch % LINE, zero)
    strip = panels + _GROUP
    band = rows if rows <= _SKINNY_ROWS else _BAND
    group = _GROUP // depth // width * width
    packs_b = b_column != 1 or (rows > _FEW_ROWS and terms * abs(b_term) > _IN_CACHE)
    packs_a = a_term != 1 and terms * abs(a_term) > _IN_CACHE
    tiles = -(-band // 6)  # Of each panel: the prefetches are spread over them.

    for first in range(0, terms, depth):
        deep = min(depth, terms - first)
        ahead, pace = address(b + (first + deep) * b_term), 0
        if band == rows and b_column == 1:
            pace = b_term // (tiles * -(-columns // width)) + 1
        for start in range(0, columns, group):
            end = min(start + group, columns)
            for top in range(0, rows, band):
                high = min(band, rows - top)
                left_operand = (a + (top * a_row + first * a_term), a_row, a_term)
                if packs_a:
                    pack((deep, high), (left_operand[0], a_term, a_row), (strip, band))
                    left_operand = (strip, 1, band)
                if band != rows and deep == terms and end - start == columns:  # A or C streams: fetch its next band.
                    larger, step = (a, a_row) if terms > columns and a_term == 1 else (c, c_row)
                    ahead = address(larger + (top + band) * step)
                    pace = -(-band * step // (tiles * deep * -(-columns // width)))
                for left in range(start, end, width):
                    wide = min(width, end - left)
                    source = b + (first * b_term + left * b_column)
                    right_operand = (source, b_term)
                    if packs_b:
                        right_operand = (panels + (0 if band == rows else (left - start) * depth), width)
                        if top == 0:
                            pack((deep, wide), (source, b_term, b_column), right_operand)
                    old = ADD if first or addend == ADD else addend and addend + left * _ITEM
                    out = (c + (top * c_row + left), c_row)
                    multiply((high, wide, deep), left_operand, right_operand, out, old, (ahead, pace))
                    ahead += tiles * deep * pace * _ITEM
                if first + deep == terms:
                    finish(job, c_row, c_top + top, c_left + start, high, end - start)


@inlined
def _cut(length: int, unit: int, part: int, parts: int) -> int:
    return min(length, -(-length // unit) * part // parts * unit)


@inlined
def _depth(rows: int, columns: int, terms: int, is_a_by_rows: bool, is_b_by_rows: bool) -> int:
    """The terms in a pass. It depends on the whole product, so that all rectangles sum alike."""
    most = _DEPTH
    if rows <= _SKINNY_ROWS and columns > _DEPTH and is_b_by_rows:
        most = _SHALLOW_DEPTH if rows <= _FEW_ROWS and terms * columns >= _LARGE_B else _SKINNY_DEPTH
    elif rows > _SKINNY_ROWS and is_a_by_rows:  # If all of a narrow B fits a group, A is read once, from end to end.
        most = max(_DEPTH, _GROUP // (columns + -columns % _WIDEST_PANEL) // 16 * 16)
    depth = evenly(terms, most)
    return depth + -depth % 16


@inlined
def _task(task: int, grid: Any, a: Any, b: Any, c: Any, offsets: Any, extras: Any, scratch: int) -> None:
    """One rectangle of one product. The matrices are the last two axes, and `offsets` lead to them, in bytes.

    `extras` are the addend, the job, any routine from `sparse`, and whether to sum as the transposed product would.
    """
    (down, across), rows, columns, terms = grid, c.shape[-2], c.shape[-1], a.shape[-1]
    top, bottom = _cut(rows, 24, task // across, down), _cut(rows, 24, task // across + 1, down)
    left, right = _cut(columns, panel(), task % across, across), _cut(columns, panel(), task % across + 1, across)
    if top < bottom and left < right:
        (a_row, a_term), (b_term, b_column), c_row = a.strides[-2:], b.strides[-2:], c.strides[-2]
        addend, job, routine, is_flipped = extras
        form = (columns, rows, b_term, a_row) if is_flipped else (rows, columns, a_term, b_column)
        sizes = (bottom - top, right - left, terms, _depth(form[0], form[1], terms, form[2] == _ITEM, form[3] == _ITEM))
        left_operand = (address(start_of(a)) + offsets[0] + top * a_row, a_row // _ITEM, a_term // _ITEM)
        right_operand = (address(start_of(b)) + offsets[1] + left * b_column, b_term // _ITEM, b_column // _ITEM)
        out = (address(start_of(c)) + offsets[2] + top * c_row + left * _ITEM, c_row // _ITEM)
        old = addend + left * _ITEM if addend > ADD else addend
        arguments = (*sizes, *left_operand, *right_operand, *out, old, scratch, job, top, left)
        if routine:
            call_address(routine, arguments)
        else:
            _rectangle(arguments)


@functools.partial(parallel, any_layout=True)
def _product(
    start: int, stop: int, thread: int, grid: Any, a: Any, b: Any, bias: Any, c: Any, extras: Any, scratch: Any
) -> None:
    addend = address(start_of(bias)) if bias.size else extras[0]
    for task in range(start, stop):
        _task(task, grid, a, b, c, (0, 0, 0), (addend, *extras[1:]), address(start_of(scratch) + thread * _SCRATCH))


@functools.partial(parallel, any_layout=True)
def _products(start: int, stop: int, thread: int, grid: Any, a: Any, b: Any, c: Any, scratch: Any) -> None:
    for number in range(start, stop):
        matrix, task = divmod(number, grid[0] * grid[1])
        i, j = divmod(matrix, c.shape[1])
        offsets = (i * a.strides[0] + j * a.strides[1], i * b.strides[0] + j * b.strides[1], matrix * c.strides[1])
        _task(task, grid, a, b, c, offsets, (0, 0, 0, 0), address(start_of(scratch) + thread * _SCRATCH))


@functools.partial(parallel, any_layout=True)
def _copy(start: int, stop: int, _thread: int, source: Any, target: Any) -> None:
    top, row, column = start * 16, source.strides[0] // _ITEM, source.strides[1] // _ITEM
    rows, columns = min(stop * 16, len(source)) - top, source.shape[1]
    pack((rows, columns), (start_of(source) + top * row, row, column), (start_of(target) + top * columns, columns))


def dense_copy(matrix: np.ndarray, into: np.ndarray | None = None) -> np.ndarray:
    result = memory.empty(matrix.shape, np.float32) if into is None else into
    _copy(-(-len(matrix) // 16), matrix.size, matrix, result)
    return result


@functools.lru_cache(256)
def _grid(rows: int, columns: int, terms: int, threads: int) -> tuple[int, int]:
    """The rectangles down and across that finish soonest, if packing a column costs as much as 16 more rows."""

    def cost(grid: tuple[int, int]) -> int:
        return (math.ceil(rows / 24 / grid[0]) * 24 + 16) * (
            math.ceil(columns / _WIDEST_PANEL / grid[1]) * _WIDEST_PANEL + 8
        )

    tasks = max(1, min(threads, rows * columns * terms // _SMALLEST_TASK))
    return min(((down, tasks // down) for down in range(1, tasks + 1)), key=cost)


def product(
    a: np.ndarray,
    b: np.ndarray,
    bias: np.ndarray | None = None,
    into: np.ndarray | None = None,
    adds: bool = False,
    epilogue: Epilogue | None = None,
) -> np.ndarray:
    """a @ b + bias, for float32 matrices of any strides whose shapes fit. With `adds`, it is added to `into` instead.

    The bias and the rows of `into` are dense, and `into` shares no memory with the factors.
    """
    (rows, terms), columns = a.shape, b.shape[1]
    c = memory.empty((rows, columns), np.float32) if into is None else into
    work = rows * columns * terms
    if not work:
        if not adds:
            c[...] = bias if bias is not None and bias.size else 0
        return c
    is_skinny = 16 <= rows <= _SKINNY_ROWS and 4 * rows <= min(terms, columns)
    flips = is_skinny and b.strides[0] == _ITEM != b.strides[1] and into is None and bias is None
    routine = sparse.routine_for(a, columns)
    if flips and not routine:
        return dense_copy(product(b.T, a.T).T, c)  # Transposing the small matrices costs less.
    grid = (1, 1) if work < 2 * _SMALLEST_TASK else _grid(rows, columns, terms, thread_count())
    scratch = np.empty(thread_slots() * _SCRATCH, np.float32)
    job = epilogue.over(c, columns) if epilogue and into is None else 0
    extras = ADD if adds else 0, job, routine, int(flips)
    _product(grid[0] * grid[1], work, grid, a, b, _NO_BIAS if bias is None else bias, c, extras, scratch)
    return c


def products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The same for stacks of matrices, with two leading axes of equal lengths. None is empty."""
    (*stack, rows, terms), columns = a.shape, b.shape[-1]
    c, count = memory.empty((*stack, rows, columns), np.float32), math.prod(stack)
    grid = _grid(rows, columns, terms, -(-thread_count() // count))
    scratch = np.empty(thread_slots() * _SCRATCH, np.float32)
    _products(count * grid[0] * grid[1], c.size * terms // 16, grid, a, b, c, scratch)
    return c
