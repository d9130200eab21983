"""A rectangle of a matrix product that skips the zeros of A, as ReLU and dropout leave them.

Rows have their zeros in different places, so they cannot share a load of B as in a dense tile. Each row is summed by
itself, over a block of B in the first-level cache. The terms keep their order and their passes, so the bits are those
of the dense product, except that a sum which underflows to zero may keep its minus sign.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from oarlock_comm.jit import c_function, inlined, intrinsic

from ..core.memory import LINE
from . import simd
from .epilogues import finish
from .native import pointer, prefetch
from .packing import pack
from .simd import any_lane, lanes, load, load_like, spread, store
from .tiles import ADD, evenly

_VECTORS = 8  # Of a row's sums: enough to hide the latency of two multiply-adds a cycle.
_WIDEST = _VECTORS * 16
_BLOCK_TERMS, _BAND = 64, 128  # A row's terms in a block are the bits of one word.
_STRIP = 1 << 15  # Elements of A that are packed at a time, if its rows are not dense.
_PER_LINE = LINE // 4
_LEAST_ROWS, _LEAST_COLUMNS, _LEAST_TERMS, _LEAST_WORK = 32, 2 * _WIDEST, 32, 1 << 23
_SAMPLES, _GOLDEN_RATIO = 200, (1 + 5**0.5) / 2
_DENSEST = 0.58

SCRATCH = (_BLOCK_TERMS + _BAND) * _WIDEST + _STRIP + LINE


def routine_for(a: np.ndarray, columns: int) -> int:
    """The address of `_rectangle` if a sample of A says that it will be faster, or else 0."""
    rows, terms = a.shape
    if rows < _LEAST_ROWS or columns < _LEAST_COLUMNS or terms < _LEAST_TERMS or a.size * columns < _LEAST_WORK:
        return 0
    share = np.count_nonzero(a[_spots(rows, terms)]) / _SAMPLES
    if share > _DENSEST or (simd.host().vector_bytes < 32 and share > _DENSEST / 2):  # ARM cores load less per sum.
        return 0
    return _routine()


@functools.lru_cache(256)
def _spots(rows: int, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Spread over both axes by irrational steps. A whole step can stay in a few columns, such as padding."""
    turns = np.arange(_SAMPLES)
    return (turns * 2**0.5 % 1 * rows).astype(np.intp), (turns * _GOLDEN_RATIO % 1 * terms).astype(np.intp)


@functools.cache
def _routine() -> int:
    return c_function(_rectangle)


@intrinsic
def _no_sums(_typing: Any, like: Any) -> Any:
    """Zeros in one vector that fills several registers."""
    register = simd.register_of(like.dtype)
    vector = type(register)(like.dtype, _VECTORS * register.lanes)
    return vector(like), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def _as_bits(_typing: Any, mask: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def _lowest_bit(_typing: Any, bits: Any) -> Any:
    from numba.core import cgutils

    return bits(bits), lambda _context, builder, _signature, args: builder.cttz(args[0], cgutils.true_bit)


@inlined
def _nonzero(row: Any, terms: int) -> int:
    bits = 0
    for k in range(0, terms, lanes(row)):
        bits |= _as_bits(load(row + k, terms - k) != 0) << k
    return bits


@inlined
def _unskippable(block: Any, terms: int) -> int:
    """All terms if B's block has NaN or infinity, which a zero must turn into NaN. Otherwise none."""
    sums = _no_sums(block)
    for k in range(terms):
        sums += load_like(block + k * lanes(sums), sums) * 0
    return ~(-2 << (terms - 1)) if any_lane(sums != 0) else 0


@inlined
def _block(shape: Any, a: Any, block: Any, sums_in: Any, sums_out: Any, old: Any, ahead: Any) -> None:
    """Go on from `sums_in`, add `old`, and store in `sums_out`. Each is an address or 0, and a step between rows.

    `ahead` is a pointer, a number of pieces to prefetch, the step between them, and their length.
    """
    (rows, columns, terms), zero = shape, np.float32(0)
    always, following = _unskippable(block, terms), _nonzero(a[0], terms)
    piece, pace = 0, -(-ahead[1] // rows)
    for i in range(rows):
        row, bits, sums = a[0] + i * a[1], following | always, _no_sums(block)
        following = _nonzero(row + a[1] * (i + 1 < rows), terms)  # Early, as the loop's end is seldom predicted.
        target = pointer(sums_out[0], zero) + i * sums_out[1]
        for j in range(0, lanes(sums), _PER_LINE):
            prefetch(target + (2 * sums_out[1] + j))
        for _ in range(min(pace, ahead[1] - piece)):
            for j in range(0, ahead[3], _PER_LINE):
                prefetch(ahead[0] + (piece * ahead[2] + j))
            piece += 1
        if sums_in[0]:
            sums = load_like(pointer(sums_in[0], zero) + i * sums_in[1], sums)
        while bits:
            k = _lowest_bit(bits)
            bits &= bits - 1
            sums = spread(row[k], sums) * load_like(block + k * lanes(sums), sums) + sums
        if old[0]:
            sums = load_like(pointer(old[0], zero) + i * old[1], sums, columns) + sums
        store(target, sums, columns)


def _rectangle(
    rows: int, columns: int, terms: int, depth: int,
    a_start: int, a_row: int, a_term: int,
    b_start: int, b_term: int, b_column: int,
    c_start: int, c_row: int,
    addend: int, scratch: int,
    job: int, c_top: int, c_left: int,
) -> None:  # fmt: skip
    zero = np.float32(0)
    a, b, block = pointer(a_start, zero), pointer(b_start, zero), pointer(scratch + -scratch % LINE, zero)
    width, strip = lanes(_no_sums(block)), block + (_BLOCK_TERMS + _BAND) * _WIDEST
    partial = (scratch + -scratch % LINE + 4 * _BLOCK_TERMS * _WIDEST, width)
    band = evenly(rows, _BAND if a_term == 1 else min(_BAND, _STRIP // depth))
    for j in range(0, (_BLOCK_TERMS + _BAND) * _WIDEST, lanes(block)):  # A narrow panel leaves a part unwritten.
        store(block + j, spread(0, block))

    for first in range(0, terms, depth):
        deep = min(depth, terms - first)
        step = evenly(deep, _BLOCK_TERMS)
        for top in range(0, rows, band):
            high, factor, factor_row = min(band, rows - top), a + (top * a_row + first * a_term), a_row
            if a_term != 1:
                pack((high, deep), (factor, a_row, a_term), (strip, deep))
                factor, factor_row = strip, deep
            for left in range(0, columns, width):
                wide, out = min(width, columns - left), (c_start + 4 * (top * c_row + left), c_row)
                old = out if first or addend == ADD else (addend and addend + 4 * left, 0)
                for k in range(0, deep, step):
                    count, is_last = min(step, deep - k), k + step >= deep
                    source = b + ((first + k) * b_term + left * b_column)
                    pack((count, wide), (source, b_term, b_column), (block, width))
                    if not is_last:
                        source += step * b_term
                    elif left + width < columns:
                        source += width * b_column - k * b_term
                    else:
                        source = b + (first if top + band < rows else first + deep) * b_term
                    ahead = (source, step, b_term, width) if b_column == 1 else (source, width, b_column, step)
                    so_far = partial if k else (0, 0)
                    results = (out, old) if is_last else (partial, (0, 0))
                    _block((high, wide, count), (factor + k, factor_row), block, so_far, results[0], results[1], ahead)
                if first + deep == terms:
                    finish(job, c_row, c_top + top, c_left + left, high, wide)
