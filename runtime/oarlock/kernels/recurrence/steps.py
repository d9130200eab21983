"""How the steps of a sequence lie in memory, and how they are shared among threads."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import inlined

from .. import memory
from ..native import pointer
from ..threads import thread_count

ROWS = 48  # Sequences in one product, at most.
_ROWS_ALONE = 12  # With so many sequences, a thread has use for all of the weights.
_SMALL_STEP = 1 << 18  # Multiply-adds. Less is not worth a meeting of the threads.


class Course(NamedTuple):
    """A pass over a sequence. The last four are addresses of arrays that are [steps, batch, ...] in memory.

    `states` and `extras` have a slot more than there are steps, for the initial values: the last if it is reversed.
    """

    steps: int
    batch: int
    size: int
    is_reverse: int
    outer_step: int  # How the outputs, or their gradients, lie.
    outer_row: int
    outer: int
    valid: int  # Or 0, if all steps are.
    gates: int
    states: int
    extras: int


class Share(NamedTuple):
    """The turns to take, and into how many parts the batch and the panels of the weights are cut."""

    first: int
    last: int
    batch_parts: int
    panels: int
    panel_parts: int


@inlined
def floats(address: int) -> Any:
    return pointer(address, np.float32(0))


@inlined
def part_of(course: Course, share: Share, task: int) -> tuple[int, int, int, int]:
    """The first and last sequence, and the first and last panel. Neighbouring tasks have the same weights."""
    across, down = divmod(task, share.batch_parts)
    top, bottom = course.batch * down // share.batch_parts, course.batch * (down + 1) // share.batch_parts
    return top, bottom, share.panels * across // share.panel_parts, share.panels * (across + 1) // share.panel_parts


def take_turns(kernel: Any, course: Course, turns: int, panels: int, weights: int, *arguments: Any) -> None:
    """Sequences are independent, so a thread that has enough takes them to the end. Or else all meet at each turn."""
    threads, step = thread_count(), course.batch * weights
    if threads == 1 or step < _SMALL_STEP or course.batch >= threads * _ROWS_ALONE:
        parts = min(threads, -(-course.batch // 4))
        kernel(parts, turns * step // 16, course, Share(0, turns, parts, panels, 1), *arguments)
        return
    across = min(threads, panels)
    down = max(1, min(threads // across, course.batch // 4))
    for turn in range(turns):
        kernel(across * down, step // 16, course, Share(turn, turn + 1, down, panels, across), *arguments)


def rows_by_step(x: np.ndarray, time_major: bool) -> np.ndarray:
    """[steps * batch, features], for a product."""
    by_step = x if time_major else x.swapaxes(0, 1)
    if not (by_step.flags.c_contiguous or 1 in x.shape[:2]):
        copy = memory.empty(by_step.shape, np.float32)
        copy[...] = by_step
        by_step = copy
    return by_step.reshape(-1, x.shape[2])


def course_of(outer: np.ndarray, how: Any, valid: np.ndarray | None, *kept: np.ndarray) -> Course:
    """The caller must keep the arrays alive."""
    by_step = outer if how.time_major else outer.swapaxes(0, 1)
    addresses = [0 if array is None else array.ctypes.data for array in (outer, valid, *kept)]
    steps, batch, size = by_step.shape
    return Course(steps, batch, size, int(how.is_reverse), by_step.strides[0] // 4, by_step.strides[1] // 4, *addresses)
