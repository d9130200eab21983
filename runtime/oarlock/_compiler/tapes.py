"""Play a stretch of small steps from one native call. See `kernels.tapes`.

A tape starts by checking each array that it is given, and writes to none that an earlier step made. So whenever it
declines, the steps can still run one by one, and raise their own errors.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock_comm.jit import compiled

from ..core.graph import Spec
from ..core.ir import Value
from ..core.place import CPU
from ..kernels.epilogues import JOB_OFFSET
from ..kernels.native import address, call_address, data_of, on_stack, pointer
from ..kernels.tapes import SMALL, Instruction, entry_of
from .loops import MOST_ARRAYS
from .steps import Step

_FEWEST_STEPS, _MOST_STEPS = 3, 32  # A stretch holds all its arrays, and its deliveries, until its end.
_NUMBER, _ARRAY, _JOB = range(3)
_ARGUMENTS = 12  # Every function is called with so many. C lets it ignore the last ones.
# The words of an array object, by NumPy's ABI.
_TYPE, _FIELDS = object.__basicsize__ // 8 - 1, object.__basicsize__ // 8
_NDIM, _LENGTHS, _DTYPE, _FLAGS = (_FIELDS + offset for offset in (1, 2, 5, 6))
_DENSE_AND_ALIGNED = 0x101

_one_list = on_stack(_ARGUMENTS + 1 + MOST_ARRAYS)


@compiled()
def play(tape: int, given: int) -> bool:
    """Both are ids, and `given` is that of a tuple."""
    words, arrays, row = data_of(tape, 0), pointer(given + JOB_OFFSET, 0), _one_list(0)
    kind, checks, instructions, at = words[0], words[1], words[2], 3
    for k in range(checks):
        array, size = pointer(arrays[k], 0), 1
        if array[_TYPE] != kind or array[_DTYPE] != words[at]:
            return False
        for axis in range(np.int32(array[_NDIM])):
            size *= pointer(array[_LENGTHS], 0)[axis]
        if size != words[at + 1] or array[_FLAGS] & _DENSE_AND_ALIGNED != _DENSE_AND_ALIGNED:
            return False
        at += 2
    for _ in range(instructions):
        function, count, at = words[at], words[at + 1], at + 2
        for k in range(count):
            role, number, at = words[at], words[at + 1], at + 2
            row[k] = arrays[number] if role == _ARRAY else address(row + number) if role == _JOB else number
        arguments = (row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10], row[11])
        if not call_address(function, arguments) & 1:
            return False
    return True


class Tape:
    """`arrays` are those that `play` must be given, and `scratch` those of them that belong to no step."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self._instructions = instructions  # They hold the arrays whose ids are among the words.
        self._slots: dict[Value, int] = {}
        self.scratch: list[Value] = []
        program = []
        for function, arguments in instructions:
            jobs = [item for argument in arguments if isinstance(argument, list) for item in argument]
            operands = [*arguments, *[0] * (_ARGUMENTS - len(arguments)), *jobs] if jobs else arguments
            program += [entry_of(function), len(operands), *(word for each in operands for word in self._words(each))]
        self.arrays = list(self._slots)
        checks = [word for value in self.arrays for word in (id(value.dtype), value.size)]
        self.words = np.array([id(np.ndarray), len(self.arrays), len(instructions), *checks, *program], np.int64)

    def _words(self, operand: Any) -> tuple[int, int]:
        if isinstance(operand, Spec):
            self.scratch.append(operand := Value(operand, CPU))
        if isinstance(operand, Value):
            return _ARRAY, self._slots.setdefault(operand, len(self._slots))
        if isinstance(operand, list):
            return _JOB, _ARGUMENTS
        return _NUMBER, id(operand) if isinstance(operand, np.ndarray) else int(operand or 0)


def _instruction(step: Step) -> Instruction | None:
    is_small = all(0 < value.size <= SMALL for value in (*step.inputs, *step.outputs))
    return step.instruction(step.outputs, step.inputs) if step.instruction and is_small else None


def stretches(steps: Sequence[Step]) -> Iterator[tuple[range, Tape | None]]:
    """The positions of the steps, in pieces. No piece parts a kernel from its epilogue."""
    start = 0
    while start < len(steps):
        end = start
        instructions: list[Instruction] = []
        while end < len(steps) and len(instructions) < _MOST_STEPS:
            unit = steps[end : end + 1 + (end + 1 < len(steps) and steps[end + 1].is_epilogue)]
            if unit[0].delivers is None or not instructions:
                found = [instruction for step in unit if (instruction := _instruction(step))]
                if len(found) < len(unit):
                    break
                instructions += found
            end += len(unit)
        end = end if instructions else start + len(unit)
        yield range(start, end), Tape(instructions) if len(instructions) >= _FEWEST_STEPS else None
        start = end
