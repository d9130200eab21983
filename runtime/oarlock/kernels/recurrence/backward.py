"""A recurrent layer's gradients: those of the gates step by step, and from them all others in large products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import gemm, memory
from ..native import call_address, flush_denormals, restore_denormals
from ..records import address_in, floats, on_record
from ..tiles import ADD, multiply, panel, panel_width
from .cells import CELLS, backward_function
from .course import GAP, ROWS, course_at, describe, factors_in, part_of, take_turns

_DEPTH = 256  # Terms in one product.


@on_record
def _retreat(start: int, stop: int, _thread: int, record: int) -> None:
    """A turn finishes the state's gradient from the later step's gates, and then finds that of its own gates."""
    course, mode = course_at(record), flush_denormals()
    size, width = course.size, course.gate_count * course.size
    for task in range(start, stop):
        highest, lowest, leftmost, rightmost = part_of(course, task)
        for turn in range(course.first_turn, course.first_turn + course.turns):
            time = turn if course.is_reverse else course.steps - 1 - turn
            later = floats(course.d_hidden) + (time + 1 - 2 * course.is_reverse) * course.batch * (width + GAP)
            for count in range(rightmost - leftmost):
                left = (rightmost - 1 - count if turn & 1 else leftmost + count) * panel()
                end = min(size, left + panel())
                for top in range(highest, lowest, ROWS):
                    rows, total = min(ROWS, lowest - top), (floats(course.d_state) + (top * size + left), size)
                    for first in range(0, width if turn else 0, _DEPTH):
                        factor = (later + (top * (width + GAP) + first), width + GAP, 1)
                        weights = floats(course.weights) + (left * width + first * panel())
                        ahead = (weights + _DEPTH * panel(), 6 * panel() // (rows + 5) + 1)
                        multiply(
                            (rows, end - left, min(_DEPTH, width - first)),
                            factor,
                            (weights, panel()),
                            total,
                            ADD,
                            ahead,
                        )
                    if turn < course.steps:
                        call_address(
                            course.cell, (record, time, top, top + rows, left, end, -panel() if turn & 1 else panel())
                        )
    restore_denormals(mode)


def _in_panels(weight: np.ndarray) -> np.ndarray:
    (rows, columns), wide = weight.shape, panel_width()
    whole, rest = divmod(columns, wide)
    panels = memory.empty((whole + bool(rest), rows, wide), np.float32)
    panels[:whole] = weight[:, : whole * wide].reshape(rows, whole, wide).swapaxes(0, 1)
    panels[whole:, :, :rest] = weight[:, whole * wide :]
    return panels


def gradients(
    wanted: Sequence[bool],
    into: Sequence[Any],
    dy: list[np.ndarray],
    inputs: tuple[np.ndarray, ...],
    how: Any,
    by_products: dict[str, Any],
) -> list[np.ndarray | None] | None:
    weight_ih, weight_hh = inputs[1:3]
    if any(array.dtype.char != "f" for array in (*dy, weight_ih, weight_hh)):
        return None
    cell, states = CELLS[how.kind], by_products["states"]
    steps, batch, (width, size) = len(states) - 1, states.shape[1], weight_hh.shape
    outer = dy[0] if dy[0].strides[2] == 4 and dy[0].flags.aligned else dy[0].copy()
    d_states = [each.copy() for each in dy[1:]]
    shares = [memory.empty((steps * batch, width + GAP), np.float32)[:, :width] for _ in range(1 + cell.shares_differ)]
    d_input, d_hidden = shares[0], shares[-1]

    # One more turn finishes the gradient of the initial state.
    turns, panels = steps + wanted[5], _in_panels(weight_hh)
    fields = describe(outer, how, by_products, panels, backward_function(how.kind))
    take_turns(
        _retreat, [*fields, 0, *map(address_in, (d_input, d_hidden, d_states[0], d_states[-1]))], turns, len(panels)
    )

    results: list[np.ndarray | None] = [None] * 5
    if wanted[0]:
        dx = gemm.product(d_input, weight_ih).reshape(steps, batch, -1)
        results[0] = dx if how.time_major else dx.swapaxes(0, 1)
    if any(wanted[1:5]):
        factors = factors_in(states, how.is_reverse)[:, : size + 1 + weight_ih.shape[1]].T
        if cell.shares_differ:
            of_hidden, of_input = gemm.product(factors[: size + 1], d_hidden), gemm.product(factors[size:], d_input)
        else:
            of_both = gemm.product(factors, d_input)
            of_hidden, of_input = of_both[: size + 1], of_both[size:]
        results[1:3] = gemm.dense_copy(of_input[1:].T, into[1]), gemm.dense_copy(of_hidden[:-1].T, into[2])
        results[3:] = of_input[0].copy(), of_hidden[-1].copy()
    return [*results, *d_states]
