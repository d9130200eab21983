"""Which attributes a piece of code can use without spelling out their names."""

from __future__ import annotations

import dis
import re
import types
from collections.abc import Callable, Iterator, Sequence

BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
_BY_ANY_NAME = {"vars", "dir", "__dict__", "__getattribute__", "attrgetter", "methodcaller", "getmembers"}
_BY_ANY_NAME |= {"asdict", "astuple", "globals", "__getstate__", "pickle"}
LOOKUPS = BY_NAME | _BY_ANY_NAME | {"AttributeError"}  # With these, code can tell that an attribute is missing.
_CALLS = ("PRECALL", "CALL", "CALL_FUNCTION")


def _arguments(instructions: Sequence[dis.Instruction]) -> list[list[dis.Instruction]]:
    """The instructions of each argument, from those after the load of a function. Empty unless that is a plain call."""
    starts: list[int] = []  # For each value on the stack, the first of the instructions that made it.
    for at, instruction in enumerate(instructions):
        if instruction.opcode in (*dis.hasjrel, *dis.hasjabs) or instruction.is_jump_target:
            break
        depth = len(starts) + dis.stack_effect(instruction.opcode, instruction.arg)
        if instruction.opname in _CALLS and depth <= 0 and instruction.arg == len(starts):
            return [list(instructions[start:end]) for start, end in zip(starts, [*starts[1:], at], strict=True)]
        if depth <= 0:
            break
        starts = [*starts, *[at] * (depth - len(starts))][:depth]
    return []


def _start_of(name: Sequence[dis.Instruction]) -> str | None:
    """What a computed name is sure to start with. None for a name that is spelt out."""
    if not name or name[0].opname != "LOAD_CONST" or not isinstance(text := name[0].argval, str):
        return ""
    if len(name) == 1:
        return None
    is_joined = name[-1].opname in ("BUILD_STRING", "BINARY_ADD", "BINARY_MODULO") or name[-1].argrepr in ("+", "%")
    is_format = name[1].argval == "format" and name[-1].opname.startswith("CALL")
    depth = 1
    for instruction in name[1:-1]:  # Only the last may use the text.
        depth += dis.stack_effect(instruction.opcode, instruction.arg)
        if depth < 2:
            return ""
    return re.split(r"\W", text)[0] if is_joined or is_format else ""


def computed_names(code: types.CodeType, is_library: Callable[[str], bool]) -> Iterator[str]:
    """How each can start. "" stands for any name. Those asked of a global that `is_library` do not count."""
    if not _BY_ANY_NAME.isdisjoint(code.co_names):
        yield ""
    if BY_NAME.isdisjoint(code.co_names):
        return
    instructions = [each for each in dis.get_instructions(code) if each.opname not in ("EXTENDED_ARG", "NOP")]
    for at, instruction in enumerate(instructions):
        if instruction.opcode in dis.hasname and instruction.argval in BY_NAME:
            given = _arguments(instructions[at + 1 :])
            owner, name = given[:2] if len(given) > 1 else ([], [])
            is_global = [each.opname for each in owner] == ["LOAD_GLOBAL", *["LOAD_ATTR"] * (len(owner) - 1)]
            if not (is_global and is_library(owner[0].argval)) and (start := _start_of(name)) is not None:
                yield start
