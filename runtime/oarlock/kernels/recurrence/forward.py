"""A recurrent layer's outputs and final states."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .. import gemm, memory
from ..native import address, call_address, flush_denormals, restore_denormals
from ..packing import pack
from ..records import address_in, floats, on_record, reader
from ..threads import thread_slots
from ..tiles import multiply, panel
from .cells import BAND, CELLS, UNITS, forward_function
from .course import ROWS, course_at, describe, factors_in, part_of, take_turns


class _Packing(NamedTuple):
    gates: int
    size: int
    weight: int
    row: int
    column: int
    bias: int
    target: int


_packing_at = reader(_Packing)


@on_record
def _pack_bands(start: int, stop: int, _thread: int, record: int) -> None:
    """Transpose each band into panels, with the bias as one more row. Past the last unit they hold anything."""
    gates, size, weight, row, column, bias, packed = _packing_at(record)
    piece, groups = min(UNITS, panel()), BAND // UNITS // gates
    for band in range(start, stop):
        for left in range(0, groups * gates * UNITS, piece):
            unit = (band * groups + left // UNITS // gates) * UNITS + left % UNITS
            count, first = min(piece, size - unit), left // UNITS % gates * size + unit
            target = floats(packed) + ((band * BAND + left - left % panel()) * (size + 1) + left % panel())
            if count > 0:
                pack((size, count), (floats(weight) + first * row, column, row), (target, panel()))
                pack((1, count), (floats(bias) + first, 0, 1), (target + size * panel(), panel()))


@on_record
def _advance(start: int, stop: int, thread: int, record: int) -> None:
    course, mode = course_at(record), flush_denormals()
    size, gates, hidden = course.size, course.gate_count, floats(course.scratch) + thread * ROWS * BAND
    units, band_size = BAND // UNITS // gates * UNITS, BAND * (size + 1)
    for task in range(start, stop):
        highest, lowest, leftmost, rightmost = part_of(course, task)
        for turn in range(course.first_turn, course.first_turn + course.turns):
            time = course.steps - 1 - turn if course.is_reverse else turn
            way = 1 - 2 * (turn & 1)  # Back and forth, so a turn starts with the weights that are still in the cache.
            for count in range(rightmost - leftmost):
                band = leftmost + count if way > 0 else rightmost - 1 - count
                first, end = band * units, min(size, (band + 1) * units)
                columns = (end - first + UNITS - 1) // UNITS * UNITS * gates
                for top in range(highest, lowest, ROWS):
                    rows = min(ROWS, lowest - top)
                    slot = (time + course.is_reverse) * course.batch + top
                    state = (floats(course.states) + slot * course.state_row, course.state_row, 1)
                    for left in range(0, columns, panel()):
                        weights = floats(course.weights) + (band * band_size + left * (size + 1))
                        shape, bias = (rows, min(panel(), columns - left), size), weights + size * panel()
                        ahead = (weights + way * band_size, 6 * panel() // (rows + 5) + 1)
                        multiply(shape, state, (weights, panel()), (hidden + left, BAND), bias, ahead)
                    call_address(course.cell, (record, time, top, top + rows, first, end, address(hidden), way * units))
    restore_denormals(mode)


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
    by_step, size = x if how.time_major else x.swapaxes(0, 1), weight_hh.shape[1]
    steps, batch, width = by_step.shape
    states = memory.empty((steps + 1, batch, -(-(size + 1 + width) // UNITS) * UNITS), np.float32)
    extras = memory.empty((steps + 1, batch, size), np.float32) if cell.has_extra else None
    histories: list[Any] = [states[..., :size], extras]
    for history, start in zip(histories, starts, strict=False):
        history[-1 if how.is_reverse else 0] = start
    factors = factors_in(states, how.is_reverse)
    factors[:, size] = 1
    factors.reshape(steps, batch, -1)[..., size + 1 : size + 1 + width] = by_step
    gates = gemm.product(factors[:, size + 1 : size + 1 + width], weight_ih.T, np.ascontiguousarray(bias_ih))

    bands, bias = -(-size // (BAND // UNITS // cell.gates * UNITS)), np.ascontiguousarray(bias_hh)
    packed = memory.empty((bands * BAND * (size + 1),), np.float32)
    weight = address_in(weight_hh), weight_hh.strides[0] // 4, weight_hh.strides[1] // 4
    _pack_bands(bands, packed.size, _Packing(cell.gates, size, *weight, address_in(bias), address_in(packed)))

    out = memory.empty((*x.shape[:2], size), np.float32)
    scratch = memory.empty((thread_slots() * ROWS * BAND,), np.float32)
    kept = {"valid": valid, "gates": gates, "states": states, "extras": extras}
    fields = describe(out, how, kept, packed, forward_function(how.kind))
    take_turns(_advance, [*fields, address_in(scratch), 0, 0, 0, 0], steps, bands)
    if by_products is not None:
        by_products.update(kept)
    return [out, *[history[0 if how.is_reverse else -1].copy() for history in histories[: cell.states]]]
