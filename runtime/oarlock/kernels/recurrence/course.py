"""One pass over a sequence: how its steps lie in memory, and how they are shared among threads."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import inlined

from ..records import address_in, reader
from ..threads import thread_count

ROWS = 48  # Sequences in one product, at most.
GAP = 16  # After each row of the gates' gradient, so that the rows do not compete for one set of the cache.
_ROWS_ALONE = 12  # With so many sequences, a thread has use for all of the weights.
_SMALL_STEP = 1 << 18  # Multiply-adds. Less is not worth a meeting of the threads.


class Course(NamedTuple):
    steps: int
    batch: int
    size: int
    gate_count: int
    is_reverse: int
    state_row: int  # See `factors_in`.
    outer_step: int  # How the outputs lie, or in backward their gradient.
    outer_row: int
    # Addresses. Sequences are [steps, batch, ...] in memory.
    outer: int
    valid: int  # Or 0, if all steps are.
    gates: int
    states: int  # This and the next have one more step, for the initial values: the last one if it is reversed.
    extras: int
    weights: int  # The recurrent ones, packed.
    cell: int  # A function from `cells`.
    scratch: int  # Forward only.
    d_input: int  # Backward only: the gradients of both shares of the gates, and of the states at this turn.
    d_hidden: int
    d_state: int
    d_memory: int
    # The tasks.
    batch_parts: int
    panels: int
    panel_parts: int
    turns: int
    first_turn: int


course_at = reader(Course)


@inlined
def part_of(course: Course, task: int) -> tuple[int, int, int, int]:
    """Where its sequences begin and end, and its panels. Neighbouring tasks have the same weights."""
    across, down = task // course.batch_parts, task % course.batch_parts
    top, bottom = course.batch * down // course.batch_parts, course.batch * (down + 1) // course.batch_parts
    return top, bottom, course.panels * across // course.panel_parts, course.panels * (across + 1) // course.panel_parts


def describe(outer: np.ndarray, how: Any, kept: dict[str, Any], weights: np.ndarray, cell: int) -> list[int]:
    """The fields up to `cell`."""
    by_step = outer if how.time_major else outer.swapaxes(0, 1)
    sizes = *by_step.shape, kept["gates"].shape[1] // outer.shape[2], how.is_reverse, kept["states"].shape[2]
    addresses = map(address_in, (outer, kept["valid"], kept["gates"], kept["states"], kept["extras"], weights))
    return [*sizes, by_step.strides[0] // 4, by_step.strides[1] // 4, *addresses, cell]


def take_turns(kernel: Any, fields: list[int], turns: int, panels: int) -> None:
    """Sequences are independent, so a thread that has enough takes them to the end. Or else all meet at each turn."""
    _, batch, size, gates = fields[:4]
    threads, step = thread_count(), batch * size * size * gates
    if threads == 1 or step < _SMALL_STEP or batch >= threads * _ROWS_ALONE:
        parts = min(threads, -(-batch // 4))
        kernel(parts, turns * step // 16, Course._make([*fields, parts, panels, 1, turns, 0]))
    else:
        across = min(threads, panels)
        down = max(1, min(threads // across, batch // 4))
        kernel(across * down, step // 16, Course._make([*fields, down, panels, across, 1, 0]), turns)


def factors_in(states: np.ndarray, is_reverse: bool) -> np.ndarray:
    """A matrix with a row for each step of each sequence: its state before, a 1 for the bias, and its input."""
    return (states[1:] if is_reverse else states[:-1]).reshape(-1, states.shape[2])
