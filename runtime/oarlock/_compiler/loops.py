"""Run a fused loop on arrays of any strides, by itself on all threads or as a kernel's epilogue.

The loop's axes are put in the order of memory and merged, and the last two are cut into tiles. Tiles depend on the
shapes alone, and each has its own partial sums, so the bits of a result do not depend on the threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import bool_, float32
from ..core.graph import Shape
from ..core.ir import Value
from ..core.layout import order_of_result
from ..core.memory import empty
from ..kernels.arithmetic import copy_into
from ..kernels.epilogues import JOB_OFFSET, array_in
from ..kernels.native import address, call_address, on_stack
from ..kernels.sweeps import merged_axes
from ..kernels.tapes import Instruction, entry_of
from ..kernels.threads import parallel
from .formulas import SHORT_ROW, Body, Lane, Total
from .routines import DENSE, SPREAD, SUM_OF_COLUMN, SUM_OF_ROW, Access, routine_for

_TILE = 1 << 13  # Elements.
_SUMMED_ROWS = 64  # The rows of a tile that has sums of columns, so that partial sums are small beside their terms.
_SUMMED_COLUMNS = 1 << 11  # Their sums fit the first cache. Rows that are cut within a page defeat the prefetcher.
_KEPT_PLANS = 16
MOST_ARRAYS = 256
# A plan's first words. From STEPS on, each array's bytes between rows, then its bytes between columns, then the grid.
FINISHER, ROUTINE, ARRAYS, NUMBERS, IS_FLAT, STEPS = range(6)

_one_list = on_stack(MOST_ARRAYS)


def _rectangle(job: int, columns: int, top: int, left: int, height: int, width: int) -> bool:
    """See `epilogues.finish`."""
    words, starts, steps = array_in(job, 0), _one_list(0), _one_list(0)
    count = words[ARRAYS]
    for k in range(count):
        across = words[STEPS + count + k]
        steps[k] = columns * across if words[IS_FLAT] else words[STEPS + k]
        starts[k] = address(array_in(job, k + 1)) + top * steps[k] + left * across
    if words[IS_FLAT] and width == columns:
        height, width = 1, height * width
    call_address(words[ROUTINE], (height, width, address(starts), address(steps), words[NUMBERS]))
    return True


@parallel
def _tiles(start: int, stop: int, _thread: int, job: int) -> None:
    words, starts = array_in(job, 0), _one_list(0)
    count = words[ARRAYS]
    grid = words + (STEPS + 2 * count)
    for task in range(start, stop):
        for k in range(count):
            starts[k] = address(array_in(job, k + 1))
        rest, left, top = task, 0, 0
        for axis in range(grid[0]):  # From the innermost: each has its length, and then a step for each array.
            entry = grid + (5 + axis * (count + 1))
            rest, index = divmod(rest, entry[0])
            left, top = index * grid[4] if axis == 0 else left, index * grid[3] if axis == 1 else top
            for k in range(count):
                starts[k] += index * entry[k + 1]
        height, width = min(grid[3], grid[1] - top), min(grid[4], grid[2] - left)
        call_address(words[ROUTINE], (height, width, address(starts), address(words + STEPS), words[NUMBERS]))


def _strides(shape: Sequence[int], item: int) -> list[int]:
    return [item * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _steps(array: np.ndarray, ndim: int) -> list[int]:
    """As if it were broadcast to so many axes."""
    return [0] * (ndim - array.ndim) + [s * (n > 1) for n, s in zip(array.shape, array.strides, strict=True)]


class _Room(NamedTuple):
    """Dense memory, with its axes in some order."""

    stored: Shape
    back: Shape | None  # The transposition into the order of the shape.
    strides: Shape
    dtype: np.dtype

    @classmethod
    def of(cls, shape: Shape, order: list[int], dtype: np.dtype) -> _Room:
        stored, back = tuple(shape[axis] for axis in order), tuple(map(order.index, range(len(order))))
        strides = _strides(stored, dtype.itemsize)
        return cls(stored, None if order == sorted(order) else back, tuple(strides[place] for place in back), dtype)

    def new(self) -> np.ndarray:
        array = empty(self.stored, self.dtype)
        return array if self.back is None else array.transpose(self.back)


class _Sum(NamedTuple):
    partial: Shape
    parts: Shape  # The axes of that shape which are still to be summed.
    kept: _Room
    divisor: float
    shape: Shape

    def of(self, partial: np.ndarray) -> np.ndarray:
        total = np.add.reduce(partial, self.parts, keepdims=True) if self.parts else partial
        result = (total if self.divisor == 1 else total / self.divisor).astype(float32).reshape(self.kept.stored)
        return (result if self.kept.back is None else result.transpose(self.kept.back)).reshape(self.shape)


class _Plan:
    """For inputs with certain strides."""

    def __init__(self, loop: Loop, arrays: Sequence[np.ndarray]) -> None:
        self._shape, self._totals = loop.shape, loop.totals
        steps = [_steps(array, len(loop.shape)) for array in arrays]
        order = order_of_result(self._shape, steps)
        self.rooms = [_Room.of(loop.shape, order, value.dtype) for value in loop.outputs[: len(loop.lanes)]]
        self.copies: list[tuple[int, _Room]] = []  # The inputs that the routine cannot read as they lie.
        lengths, by_axis = self._merged(order, steps)
        # What is broadcast over short rows is copied out, so that they merge, unless a sum parts them anyway.
        is_short = lengths[-1] < SHORT_ROW and all(value.size == 1 for value in loop.outputs[len(loop.lanes) :])
        for k, array in enumerate(arrays):
            if by_axis[-1][k] not in (0, array.itemsize) or (is_short and self._is_ragged(steps[k], order, array)):
                shape = loop.shape if is_short else (1,) * (len(loop.shape) - array.ndim) + array.shape
                room = _Room.of(shape, order, array.dtype)
                self.copies.append((k, room))
                steps[k] = [stride * (length > 1) for length, stride in zip(shape, room.strides, strict=True)]
        lengths, by_axis = self._merged(order, steps)

        *outer, rows, columns = lengths
        dense = len(arrays) + len(self.rooms)
        has_column_sums = any(by_axis[-1][dense:]) and rows > 1
        width = min(columns, _SUMMED_COLUMNS if has_column_sums else _TILE)
        height = max(_TILE // width, _SUMMED_ROWS if has_column_sums else 1)
        grid, spans = [*outer, -(-rows // height), -(-columns // width)], [1] * len(outer) + [height, width]
        inside = [[step[k] for step in by_axis] for k in range(dense)]
        between = [[step * span for step, span in zip(own, spans, strict=True)] for own in inside]
        accesses = [
            Access(DENSE if own[-1] else SPREAD, array.dtype == bool_, None)
            for array, own in zip(arrays, inside, strict=False)
        ]
        accesses += [Access(DENSE, lane.dtype == bool_, lane.index) for lane in loop.lanes]

        self.sums = []
        for k, total in enumerate(loop.totals):
            is_kept = [bool(step[dense + k]) for step in by_axis]
            partial = tuple(lengths[axis] if kept else grid[axis] for axis, kept in enumerate(is_kept))
            strides = _strides(partial, 8)
            inside.append([stride * kept for stride, kept in zip(strides, is_kept, strict=True)])
            between.append(
                [step * span or stride for step, span, stride in zip(inside[-1], spans, strides, strict=True)]
            )
            accesses.append(Access(SUM_OF_COLUMN if is_kept[-1] else SUM_OF_ROW, False, total.lane.index))
            parts = tuple(axis for axis, kept in enumerate(is_kept) if not kept and partial[axis] > 1)
            shape = loop.outputs[len(loop.lanes) + k].shape
            self.sums.append(_Sum(partial, parts, self._kept(total, order), total.divisor, shape))

        is_flat = rows == 1 and not outer
        words = [
            entry_of(_rectangle),
            routine_for(loop.statements, tuple(accesses)),
            len(accesses),
            loop.numbers.ctypes.data,
            is_flat,
        ]
        words += [own[axis] for axis in (-2, -1) for own in inside] + [len(grid), rows, columns, height, width]
        for axis in reversed(range(len(grid))):
            words += [grid[axis], *(own[axis] for own in between)]
        self.words, self.tasks = np.array(words, np.int64), math.prod(grid)
        # As an epilogue it needs rows of this length, or of any if that is 0.
        self.columns = None if outer or self.copies or self.sums else 0 if is_flat else columns

    def _kept(self, total: Total, order: list[int]) -> _Room:
        return _Room.of(tuple(1 if axis in total.axes else n for axis, n in enumerate(self._shape)), order, float32)

    def _is_ragged(self, steps: list[int], order: list[int], array: np.ndarray) -> bool:
        dense = _Room.of(self._shape, order, array.dtype).strides
        return any(steps) and any(n > 1 and a != b for n, a, b in zip(self._shape, steps, dense, strict=True))

    def _merged(self, order: list[int], inputs: list[list[int]]) -> tuple[list[int], list[tuple[int, ...]]]:
        """At least two lengths, and for each the steps of all arrays. Those of a sum are 0 along its axes."""
        sums = [
            [stride * (axis not in total.axes) for axis, stride in enumerate(self._kept(total, order).strides)]
            for total in self._totals
        ]
        steps = [*inputs, *(room.strides for room in self.rooms), *sums]
        lengths, by_axis = merged_axes([self._shape[a] for a in order], [tuple(own[a] for own in steps) for a in order])
        missing = max(2 - len(lengths), 0)
        return [1] * missing + lengths, [(0,) * len(steps)] * missing + by_axis


class Loop:
    """The first of `outputs` are the values of `lanes`, and the others those of `totals`."""

    def __init__(
        self, shape: Shape, body: Body, inputs: list[Value], outputs: list[Value], results: list[Lane | Total]
    ) -> None:
        self.shape, self.inputs, self.outputs = shape, inputs, outputs
        self.lanes = [result for result in results if isinstance(result, Lane)]
        self.totals = [result for result in results if isinstance(result, Total)]
        self.statements = tuple(body.statements)
        with np.errstate(over="ignore"):
            self.numbers = np.array([*body.numbers, 0], float32)
        self._work = math.prod(shape) * (1 + len(self.statements) // 4)
        self._plans: dict[Any, _Plan] = {}
        if len(inputs) + len(outputs) > MOST_ARRAYS or any(
            np.broadcast_shapes(v.shape, shape) != shape for v in inputs
        ):
            raise ValueError(f"A loop over {list(shape)} cannot read {inputs}.")

    def plan_for(self, arrays: Sequence[np.ndarray]) -> _Plan:
        key = tuple([(array.strides, array.shape, array.dtype, type(array)) for array in arrays])
        if (plan := self._plans.get(key)) is None:
            for value, (_, shape, dtype, kind) in zip(self.inputs, key, strict=True):
                if (shape, dtype) != value.spec or kind is not np.ndarray:
                    raise ValueError(
                        f"The program expects {value.spec} on the CPU here, but an op gave {dtype}{list(shape)} "
                        f"({kind.__name__}). If that op is your own, correct its shape rule."
                    )
            if len(self._plans) >= _KEPT_PLANS:
                self._plans.clear()
            plan = self._plans[key] = _Plan(self, arrays)
        return plan

    def instruction(self, outputs: Sequence[Value], inputs: Sequence[Value]) -> Instruction | None:
        plan = None if self.totals else self.plan_for([np.empty(*value.spec) for value in inputs])
        if plan is None or plan.columns is None:
            return None
        columns = plan.columns or outputs[0].size
        return Instruction(
            _rectangle, ([plan.words, *inputs, *outputs], columns, 0, 0, outputs[0].size // columns, columns)
        )

    def __call__(self, *arrays: np.ndarray, into: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """`into` has an entry for each output: None, or memory that it may take if the layout suits."""
        plan, inputs = self.plan_for(arrays), list(arrays)
        for position, room in plan.copies:
            inputs[position] = room.new()
            copy_into(inputs[position], np.broadcast_to(arrays[position], inputs[position].shape))
        outputs = _outputs(plan, into)
        partials = [np.zeros(each.partial) for each in plan.sums] if plan.sums else ()
        job = (plan.words, *inputs, *outputs, *partials)
        _tiles(plan.tasks, self._work, id(job) + JOB_OFFSET)
        return outputs + list(map(_Sum.of, plan.sums, partials)) if partials else outputs


def _outputs(plan: _Plan, into: Sequence[Any]) -> list[np.ndarray]:
    outputs = []
    for room, offer in zip(plan.rooms, into):  # noqa: B905
        is_fit = offer is not None and offer.strides == room.strides and offer.dtype == room.dtype
        is_fit = is_fit and offer.flags.writeable and offer.shape == plan._shape
        outputs.append(offer if is_fit else room.new())
    return outputs


class Pending:
    """One run of a loop whose first input a kernel is about to compute. See `kernels.epilogues`."""

    __slots__ = ("_job", "_loop", "_others", "_overwrites", "_result")

    def __init__(self, loop: Loop, others: Sequence[np.ndarray], overwrites: Sequence[bool]) -> None:
        self._loop, self._others, self._overwrites = loop, others, overwrites
        self._result: np.ndarray | None = None

    def over(self, result: np.ndarray, columns: int) -> int:
        if result.shape != self._loop.shape:
            result = result.reshape(self._loop.shape)
        plan = self._loop.plan_for((result, *self._others))
        if plan.columns not in (0, columns):
            return 0
        outputs = _outputs(plan, [result if overwrites else None for overwrites in self._overwrites])
        self._result, self._job = result, (plan.words, result, *self._others, *outputs)
        return id(self._job) + JOB_OFFSET

    def outputs(self, result: np.ndarray) -> Sequence[np.ndarray]:
        """Given what the kernel returned."""
        if self._result is not None:
            return self._job[2 + len(self._others) :]
        return self._loop(result, *self._others, into=[result if each else None for each in self._overwrites])
