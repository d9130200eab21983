"""A recurrent layer's outputs and final states."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .. import gemm, memory
from ..native import flush_denormals, pointer, restore_denormals, start_of
from ..packing import pack
from ..simd import lanes, load, store
from ..threads import parallel
from ..tiles import multiply, panel
from .cells import CELLS, UNITS
from .steps import ROWS, Course, Share, course_of, floats, part_of, rows_by_step, take_turns

_BAND = 4 * UNITS  # The most columns that are multiplied before the cell takes them: all gates of some units.


@parallel
def _pack_bands(
    start: int, stop: int, _thread: int, gates: int, size: int, weight: Any, bias: Any, packed: Any
) -> None:
    """Transpose each band into panels, with the bias as one more row. `weight` is an address and two steps."""
    piece, groups = min(UNITS, panel()), _BAND // UNITS // gates
    for band in range(start, stop):
        for column in range(0, groups * gates * UNITS, piece):
            group, gate = divmod(column // UNITS, gates)
            unit = (band * groups + group) * UNITS + column % UNITS
            count, row = max(0, min(piece, size - unit)), gate * size + unit
            target = start_of(packed) + (band * _BAND + column - column % panel()) * (size + 1) + column % panel()
            for i in range(size + 1 if count < piece else 0):
                for j in range(piece):
                    target[i * panel() + j] = 0
            pack((size, count), (floats(weight[0]) + row * weight[1], weight[2], weight[1]), (target, panel()))
            for j in range(count):
                target[size * panel() + j] = floats(bias[0])[(row + j) * bias[1]]


@functools.cache
def _kernel(kind: str) -> Any:
    gates, states, has_extra, _, cell, _ = CELLS[kind]
    units = _BAND // UNITS // gates * UNITS

    @parallel
    def _advance(start: int, stop: int, thread: int, course: Course, share: Share, packed: Any, work: Any) -> None:
        mode = flush_denormals()
        size, slab, hidden = course.size, course.batch * course.size, start_of(work) + thread * work.shape[1]
        for task in range(start, stop):
            highest, lowest, leftmost, rightmost = part_of(course, share, task)
            for turn in range(share.first, share.last):
                time = course.steps - 1 - turn if course.is_reverse else turn
                old, new = (time + course.is_reverse) * slab, (time + 1 - course.is_reverse) * slab
                for count in range(rightmost - leftmost):
                    # Back and forth, so that each turn starts with the weights that are still in the cache.
                    band = rightmost - 1 - count if turn % 2 else leftmost + count
                    end = min(size, (band + 1) * units)
                    columns = -((band * units - end) // UNITS) * UNITS * gates
                    for top in range(highest, lowest, ROWS):
                        rows, state = min(ROWS, lowest - top), floats(course.states) + (old + top * size)
                        for left in range(0, columns, panel()):
                            weights = start_of(packed) + (band * _BAND + left) * (size + 1)
                            shape, bias = (rows, min(panel(), columns - left), size), weights + size * panel()
                            multiply(shape, (state, size, 1), (weights, panel()), (hidden + left, _BAND), bias)
                        for row in range(top, top + rows):
                            counts = not course.valid or pointer(course.valid, np.uint8(0))[time * course.batch + row]
                            out = floats(course.outer) + (time * course.outer_step + row * course.outer_row)
                            own = floats(course.gates) + (time * slab + row * size) * gates
                            for unit in range(band * units, end, lanes(out)):
                                at, left = row * size + unit, end - unit
                                h = load(floats(course.states) + (old + at), left)
                                c = load(floats(course.extras) + (old + at), left) if states == 2 else h
                                share_of_state = hidden + ((row - top) * _BAND + unit - band * units)
                                new_h, new_c = cell(own + unit, size, left, share_of_state, h, c)
                                store(out + unit, new_h, left)
                                store(floats(course.states) + (new + at), new_h if counts else h, left)
                                if has_extra:
                                    store(
                                        floats(course.extras) + (new + at), new_c if counts or states == 1 else c, left
                                    )
        restore_denormals(mode)

    return _advance


def _serves(inputs: tuple[np.ndarray, ...], how: Any) -> bool:
    gates, states = CELLS[how.kind][:2]
    x, size = inputs[0], inputs[2].shape[-1]
    if x.ndim != 3 or not x.size or not size:
        return False
    rows, batch = gates * size, x.shape[1 if how.time_major else 0]
    shapes = [x.shape, (rows, x.shape[2]), (rows, size), (rows,), (rows,), *[(batch, size)] * states]
    for array, shape in zip(inputs, shapes, strict=False):
        if array.shape != shape or array.dtype.char != "f" or not array.flags.aligned:
            return False
    return all(valid.shape == (*x.shape[:2], 1) and valid.dtype == bool for valid in inputs[len(shapes) :])


def recurrence(*inputs: np.ndarray, how: Any, by_products: Any = None) -> list[np.ndarray] | None:
    if not _serves(inputs, how):
        return None
    cell = CELLS[how.kind]
    x, weight_ih, weight_hh, bias_ih, bias_hh, *starts = inputs
    valid = None
    if len(starts) > cell.states:
        valid = np.array(starts.pop() if how.time_major else starts.pop().swapaxes(0, 1), order="C")
    (batch, size), steps = starts[0].shape, x.shape[0 if how.time_major else 1]
    gates = gemm.product(rows_by_step(x, how.time_major), weight_ih.T, np.ascontiguousarray(bias_ih))
    kept = [memory.empty((steps + 1, batch, size), np.float32) for _ in range(1 + cell.has_extra)]
    for history, start in zip(kept, starts, strict=False):
        history[-1 if how.is_reverse else 0] = start

    bands = -(-size // (_BAND // UNITS // cell.gates * UNITS))
    packed = memory.empty((bands * _BAND * (size + 1),), np.float32)
    weight, bias = ((array.ctypes.data, *[step // 4 for step in array.strides]) for array in (weight_hh, bias_hh))
    _pack_bands(bands, packed.size, cell.gates, size, weight, bias, packed)
    out = memory.empty((*x.shape[:2], size), np.float32)
    course = course_of(out, how, valid, gates, kept[0], kept[-1])
    take_turns(
        _kernel(how.kind), course, steps, bands, weight_hh.size, packed, memory.scratch(ROWS * _BAND, np.float32)
    )
    if by_products is not None:
        by_products.update(valid=valid, gates=gates, states=kept[0], extras=kept[-1])
    return [out, *[history[0 if how.is_reverse else -1].copy() for history in kept[: cell.states]]]
