"""A recurrent layer's gradients: those of the gates step by step, and from them all others in large products."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import gemm, memory
from ..native import flush_denormals, pointer, restore_denormals, start_of
from ..packing import pack
from ..simd import lanes, load, spread, store
from ..threads import parallel
from ..tiles import ADD, multiply, panel, panel_width
from .cells import CELLS
from .steps import ROWS, Course, Share, course_of, floats, part_of, rows_by_step, take_turns

_DEPTH = 128  # Rows of a panel that stay in the first-level cache.
_GAP = 16  # After each row of the gates' gradient, so that rows do not compete for one set of that cache.


@parallel
def _pack_panels(start: int, stop: int, _thread: int, rows: int, size: int, weight: Any, packed: Any) -> None:
    """`weight` is an address and two steps."""
    for left in range(start * panel(), stop * panel(), panel()):
        source = (floats(weight[0]) + left * weight[2], weight[1], weight[2])
        pack((rows, min(panel(), size - left)), source, (start_of(packed) + left * rows, panel()))


@functools.cache
def _kernel(kind: str) -> Any:
    gates, states, has_extra, _, _, cell = CELLS[kind]

    @parallel
    def _retreat(start: int, stop: int, _thread: int, course: Course, share: Share, packed: Any, d: Any) -> None:
        """`d` has the addresses of the gradients of both shares of the gates, and of both states at this turn."""
        mode = flush_denormals()
        size, slab, width = course.size, course.batch * course.size, gates * course.size
        d_input, d_hidden, d_state, d_memory = floats(d[0]), floats(d[1]), floats(d[2]), floats(d[3])
        for task in range(start, stop):
            highest, lowest, leftmost, rightmost = part_of(course, share, task)
            for turn in range(share.first, share.last):
                time = turn if course.is_reverse else course.steps - 1 - turn
                later = (time + 1 - 2 * course.is_reverse) * course.batch
                old, new = (time + course.is_reverse) * slab, (time + 1 - course.is_reverse) * slab
                for count in range(rightmost - leftmost):
                    left = (rightmost - 1 - count if turn % 2 else leftmost + count) * panel()
                    end = min(size, left + panel())
                    for top in range(highest, lowest, ROWS):
                        rows, total = min(ROWS, lowest - top), (d_state + (top * size + left), size)
                        for first in range(0, width if turn else 0, _DEPTH):
                            factor = (d_hidden + ((later + top) * (width + _GAP) + first), width + _GAP, 1)
                            weights = (start_of(packed) + (left * width + first * panel()), panel())
                            multiply((rows, end - left, min(_DEPTH, width - first)), factor, weights, total, ADD)
                        # A last turn only finishes the gradient of the initial state.
                        for row in range(top, top + rows if turn < course.steps else 0):
                            counts = not course.valid or pointer(course.valid, np.uint8(0))[time * course.batch + row]
                            dy = floats(course.outer) + (time * course.outer_step + row * course.outer_row)
                            own = floats(course.gates) + (time * slab + row * size) * gates
                            for unit in range(left, end, lanes(dy)):
                                at, rest = row * size + unit, end - unit
                                h, zero = load(floats(course.states) + (old + at), rest), spread(0, dy)
                                c = (
                                    load(floats(course.extras) + (old if states == 2 else new) + at, rest)
                                    if has_extra
                                    else h
                                )
                                dh, dc = load(d_state + at, rest), load(d_memory + at, rest) if states == 2 else zero
                                into = (time * course.batch + row) * (width + _GAP) + unit
                                new_dh, new_dc = (
                                    load(dy + unit, rest) + (dh if counts else zero),
                                    dc if counts else zero,
                                )
                                old_dh, old_dc = cell(
                                    own + unit, size, rest, (h, c), new_dh, new_dc, d_input + into, d_hidden + into
                                )
                                store(d_state + at, old_dh if counts else old_dh + dh, rest)
                                if states == 2:
                                    store(d_memory + at, old_dc if counts else old_dc + dc, rest)
        restore_denormals(mode)

    return _retreat


def gradients(
    wanted: Sequence[bool],
    into: Sequence[Any],
    dy: list[np.ndarray],
    inputs: tuple[np.ndarray, ...],
    how: Any,
    by_products: dict[str, Any],
) -> list[np.ndarray | None] | None:
    x, weight_ih, weight_hh = inputs[:3]
    if any(array.dtype.char != "f" for array in (*dy, *inputs[:3])):
        return None
    cell, states = CELLS[how.kind], by_products["states"]
    steps, (_, batch, size), width = len(states) - 1, states.shape, len(weight_hh)
    outer = dy[0] if dy[0].strides[2] == 4 and dy[0].flags.aligned else dy[0].copy()
    d_states = [each.copy() for each in dy[1:]]
    shares = [memory.empty((steps * batch, width + _GAP), np.float32)[:, :width] for _ in range(1 + cell.shares_differ)]
    d_input, d_hidden = shares[0], shares[-1]

    panels, turns = -(-size // panel_width()), steps + wanted[5]
    packed = memory.empty((panels * panel_width() * width,), np.float32)
    if turns > 1:
        weight = (weight_hh.ctypes.data, weight_hh.strides[0] // 4, weight_hh.strides[1] // 4)
        _pack_panels(panels, packed.size, width, size, weight, packed)
    course = course_of(outer, how, by_products["valid"], by_products["gates"], states, by_products["extras"])
    addresses = tuple([array.ctypes.data for array in (d_input, d_hidden, d_states[0], d_states[-1])])
    take_turns(_kernel(how.kind), course, turns, panels, weight_hh.size, packed, addresses)

    results: list[np.ndarray | None] = [None] * 5
    if wanted[0]:
        dx = gemm.product(d_input, weight_ih).reshape(steps, batch, -1)
        results[0] = dx if how.time_major else dx.swapaxes(0, 1)
    if wanted[1]:
        results[1] = gemm.product(d_input.T, rows_by_step(x, how.time_major), into=into[1])
    if wanted[2]:
        before = states[1:] if how.is_reverse else states[:-1]
        results[2] = gemm.product(d_hidden.T, before.reshape(-1, size), into=into[2])
    if wanted[3] or wanted[4]:
        sums = [gemm.product(np.ones((1, steps * batch), np.float32), share)[0] for share in shares]
        results[3:] = sums[0], sums[-1].copy()
    return [*results, *d_states]
