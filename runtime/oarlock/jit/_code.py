"""What can be read off a function's code, and whose code it is."""

from __future__ import annotations

import dis
import functools
import gc
import re
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from ..core.mode import Unrecordable

OURS = {"oarlock", "oarlock_comm", "oarlock_launch"}
# Their code is not searched. What they answer follows from their arguments, unless `_witness` says otherwise.
LIBRARIES = {*sys.stdlib_module_names, *OURS, "numpy", "numba", "llvmlite", "ml_dtypes", "cupy", "cupyx"}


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
    names = {name for each in with_nested(code) for name in (*each.co_names, *_strings_in(each.co_consts))}
    by_position = any(dis.opmap["MATCH_CLASS"] in each.co_code[::2] for each in with_nested(code))
    return names | {"__match_args__"} if by_position else names


def operands(code: types.CodeType, ending: str) -> set[str]:
    """The names that instructions of a kind use."""
    instructions = (instruction for each in with_nested(code) for instruction in dis.get_instructions(each))
    return {each.argval for each in instructions if each.opname.endswith(ending)}


def contents_of(cache: Any) -> tuple[dict[Any, Any], list[object]]:
    """The table of an `lru_cache`, and its results among other things. It has no way to ask for them."""
    held = [each for each in gc.get_referents(cache) if each is not vars(cache)]
    at = max(at for at, each in enumerate(held) if type(each) is dict)  # A bounded one's results come before it.
    return held[at], [*held[:at], *held[at].values()]


def imported_by(function: types.FunctionType) -> Iterator[types.ModuleType]:
    """The loaded modules that its `import` statements can mean, relative ones too."""
    parts = str(function.__globals__.get("__package__") or "").split(".")
    for name in operands(function.__code__, "IMPORT_NAME"):
        relative = (".".join([*parts[:end], name]).strip(".") for end in range(len(parts) + 1))
        yield from filter(None, map(sys.modules.get, (name.partition(".")[0], *relative)))
