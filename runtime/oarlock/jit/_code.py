"""What can be read off a function's code, and whose code it is."""

from __future__ import annotations

import dis
import functools
import re
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from ..core.mode import Unrecordable

OURS = {"oarlock", "oarlock_comm", "oarlock_launch"}
# Their code is not searched. What they answer follows from their arguments, unless `_witness` says otherwise.
LIBRARIES = {*sys.stdlib_module_names, *OURS, "numpy", "numba", "llvmlite", "ml_dtypes", "cupy", "cupyx"}

_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
_BY_ANY_NAME = {"vars", "dir", "__dict__", "__getattribute__", "attrgetter", "methodcaller", "getmembers"}
_BY_ANY_NAME |= {"asdict", "astuple", "globals"}
LOOKUPS = _BY_NAME | _BY_ANY_NAME | {"AttributeError"}  # With these, code can tell that an attribute is missing.
# The instructions after `getattr` in `getattr(a.b, "name")` and `getattr(a.b, "name", default)`.
_LITERAL_LOOKUP = re.compile(
    r"LOAD_(FAST|FAST_BORROW|DEREF|GLOBAL):\w+ (LOAD_ATTR:\w+ )*LOAD_CONST:\w+ "
    r"((PRE)?CALL(_FUNCTION)?:2|LOAD_(CONST|FAST|FAST_BORROW|SMALL_INT):\w+ (PRE)?CALL(_FUNCTION)?:3) "
)


class Unfollowable(Unrecordable):
    """The function reaches Python state in a way that no guard can follow."""


def package_of(thing: object) -> str:
    return str(getattr(thing, "__module__", None) or "").partition(".")[0]


def package_of_scope(scope: Mapping[str, Any]) -> str:
    name = str(scope.get("__name__"))
    return "collections" if name.startswith("namedtuple_") else name.partition(".")[0]


def is_library(thing: object) -> bool:
    """Whether it is a library's module or class."""
    if isinstance(thing, types.ModuleType):
        return package_of_scope(vars(thing)) in LIBRARIES
    return isinstance(thing, type) and package_of(thing) in LIBRARIES


def users_code_of(thing: object) -> types.CodeType | None:
    """That of a function or a method, unless it is a library's."""
    if isinstance(thing, property | functools.cached_property):
        thing = thing.fget if isinstance(thing, property) else thing.func
    elif isinstance(thing, staticmethod | classmethod):
        thing = thing.__func__
    if isinstance(thing, types.FunctionType) and package_of_scope(thing.__globals__) not in LIBRARIES:
        return thing.__code__
    return None


def users_codes_in(member: object) -> Iterator[types.CodeType]:
    """As `users_code_of`, and then the code of all that a decorator has wrapped."""
    seen: set[int] = set()
    while member is not None and id(member) not in seen:
        seen.add(id(member))
        if code := users_code_of(member):
            yield code
        member = getattr(member, "__dict__", {}).get("__wrapped__") if is_library(type(member)) else None


def with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from with_nested(constant)


def dotted_names(text: str) -> list[str]:
    return re.findall(r"\.(\w+)", text)


def _strings_in(constants: Any) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield from (constant, *dotted_names(constant))
        elif isinstance(constant, tuple | frozenset):
            yield from _strings_in(constant)


def names_in(code: types.CodeType) -> set[str]:
    """Strings count too, for `getattr` and for `format`."""
    return {name for each in with_nested(code) for name in (*each.co_names, *_strings_in(each.co_consts))}


def operands(code: types.CodeType, ending: str) -> set[str]:
    """The names that instructions of a kind use."""
    instructions = (instruction for each in with_nested(code) for instruction in dis.get_instructions(each))
    return {each.argval for each in instructions if each.opname.endswith(ending)}


def computes_names(code: types.CodeType) -> bool:
    """Whether it may use an attribute whose name it does not spell out."""
    for each in with_nested(code):
        if not _BY_ANY_NAME.isdisjoint(each.co_names):
            return True
        instructions = [] if _BY_NAME.isdisjoint(each.co_names) else list(dis.get_instructions(each))
        words = [f"{instruction.opname}:{instruction.arg} " for instruction in instructions]
        for at, instruction in enumerate(instructions):
            is_lookup = instruction.opname.startswith("LOAD_") and str(instruction.argval) in _BY_NAME
            if is_lookup and not _LITERAL_LOOKUP.match("".join(words[at + 1 : at + 12])):
                return True
    return False


def imported_by(function: types.FunctionType) -> Iterator[types.ModuleType]:
    """The loaded modules that its `import` statements can mean, relative ones too."""
    parts = str(function.__globals__.get("__package__") or "").split(".")
    for name in operands(function.__code__, "IMPORT_NAME"):
        relative = (".".join([*parts[:end], name]).strip(".") for end in range(len(parts) + 1))
        yield from filter(None, map(sys.modules.get, (name.partition(".")[0], *relative)))
