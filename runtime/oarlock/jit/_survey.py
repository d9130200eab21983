"""Finds the Python state that a function can read, without running it.

It starts from the function and follows the names in its code: through globals, closures, classes and the attributes of
objects, and into each function that it meets on the way. So it finds more than one call reads. It misses state
that libraries keep to themselves, and what is reached by `eval` or through a library's registry.
"""

from __future__ import annotations

import builtins
import collections
import dis
import functools
import gc
import io
import os
import random
import sys
import threading
import types
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from ..core.mode import Unrecordable
from ..core.op import Op
from ..core.tensor import Tensor
from ..nn import Layer
from ._nests import PLAIN

_MOST_ITEMS, _MOST_BYTES = 50_000, 1 << 20
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "numba", "oarlock", "oarlock_comm", "oarlock_launch"}
_LOOKUPS = {"getattr", "vars", "__dict__", "attrgetter"}
_OPAQUE = {"_contextvars", "_queue", "array", "multiprocessing", "queue"}  # Their objects change out of sight.
_VIEWS_OF_DICTS: tuple[type, ...] = (types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_UNREAD_BY_CALLS = {"_state_dict_hooks", "_non_persistable_buffer_names_set", "_full_name", "_static_functions"}
_OF_EVERY_LAYER = {"training", "forward", "_parameters", "_sub_layers", "_buffers"}
_OF_EVERY_LAYER |= {"_forward_pre_hooks", "_forward_post_hooks"}
_NOT_BY_CALLS = {
    "__init__",
    "__post_init__",
    "__new__",
    "__repr__",
    "__str__",
    "__init_subclass__",
    "__annotate_func__",
}
# What gives another answer each time, by module.
_FICKLE = {
    "time": {
        "time",
        "time_ns",
        "monotonic",
        "monotonic_ns",
        "perf_counter",
        "perf_counter_ns",
        "process_time",
        "sleep",
    },
    "os": {"urandom"},
    "numpy.random": {"default_rng", "RandomState", "SeedSequence"},
    "random": {"Random", "SystemRandom"},
    "datetime": {"datetime", "date"},
    "uuid": {"uuid1", "uuid4"},
    "builtins": {"open", "input"},
}


def _package(thing: object) -> str:
    return str(getattr(thing, "__module__", None) or "").partition(".")[0]


def _is_library(thing: object) -> TypeGuard[types.ModuleType]:
    return isinstance(thing, types.ModuleType) and thing.__name__.partition(".")[0] in _LIBRARIES


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # For `getattr`.
            yield constant


def _operands(code: types.CodeType, ending: str) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname.endswith(ending))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _operands(constant, ending)


class Survey:
    """Raises Unrecordable if there is state that cannot be watched."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.items: list[tuple[Any, Any]] = []  # A mapping and a key.
        self.attributes: list[tuple[object, str]] = []
        self.containers: list[Collection[Any]] = []  # All members count, and their order.
        self.namespaces: list[Mapping[str, Any]] = []  # Of objects and classes, which may gain attributes.
        self.tensors: list[Tensor] = []
        self.arrays: list[np.ndarray] = []
        self.generators: list[Any] = []
        self.caches: list[Any] = []
        self.by_name: list[tuple[object, Mapping[str, Any], set[str]]] = []  # Each with the names not followed yet.
        self.names: set[str] = set()
        self._seen: dict[int, object] = {}
        self._classes: set[type] = set()
        self._waiting = list(roots)
        self._size = 0
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.pop())
            self._follow_names()
        if not self.names.isdisjoint(("hasattr", *_LOOKUPS)):  # It can tell that these have gained an attribute.
            owners = [owner for owner, *_ in self.by_name if isinstance(owner, types.ModuleType | Tensor)]
            self.namespaces += [vars(owner) for owner in owners if not _is_library(owner)]

    def _follow_names(self) -> None:
        computes_names = not _LOOKUPS.isdisjoint(self.names)
        for owner, namespace, left in self.by_name:
            names = left & self.names
            if computes_names and not _is_library(owner) and _package(type(owner)) != "logging":
                # Such a name could be any of an object's. Following all of a class or a module would reach too much.
                is_code = isinstance(owner, types.ModuleType | type)
                names |= {name for name in left if not is_code or isinstance(namespace[name], PLAIN)}
            for name in sorted(names):
                left.remove(name)
                if not _is_library(owner):
                    self._watch(namespace, [name])
                elif isinstance(namespace[name], types.ModuleType) or name in (
                    "environ",
                    *_FICKLE.get(owner.__name__, ()),
                ):
                    self._waiting.append(namespace[name])

    def _watch(self, mapping: Any, keys: Iterable[Any]) -> None:
        for key in keys:
            self.items.append((mapping, key))
            self._waiting.append(mapping[key])

    def _watch_attributes(self, owner: object, names: Iterable[str]) -> None:
        for name in names:
            try:
                self._waiting.append(getattr(owner, name))
            except (AttributeError, ValueError):  # An empty slot or cell.
                continue
            self.attributes.append((owner, name))

    def _visit(self, thing: Any) -> None:
        self._size += 1
        if self._size > _MOST_ITEMS:
            raise Unrecordable("it can reach too much Python state to check on each call.")
        if isinstance(thing, (*PLAIN, Op)) or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        if isinstance(thing, Tensor):
            self.tensors.append(thing)
            self.by_name.append((thing, vars(thing), set(vars(thing))))
        elif isinstance(thing, _VIEWS_OF_DICTS):
            self._waiting += gc.get_referents(thing)
        elif isinstance(thing, np.ndarray):
            if thing.nbytes > _MOST_BYTES or thing.dtype.hasobject:
                raise Unrecordable("it reads a NumPy array that is too large to check on each call. Make it a tensor.")
            self.arrays.append(thing)
        elif isinstance(thing, types.ModuleType):
            if thing is os and "getenv" in self.names:
                self._waiting.append(os.environ)
            if thing is np and "random" in self.names:
                self._waiting.append(np.random)
            self.by_name.append((thing, vars(thing), set(vars(thing))))
        elif not self._visit_callable(thing):
            self._visit_object(thing)

    def _visit_callable(self, thing: Any) -> bool:
        name = getattr(thing, "__name__", None) if callable(thing) and _package(thing) in _LIBRARIES else None
        for module, names in _FICKLE.items() if isinstance(name, str) else ():
            if name in names and getattr(sys.modules.get(module), name, None) is thing:
                raise Unrecordable(f"it uses {module}.{name}, whose answer a graph cannot follow.")
        if isinstance(thing, types.FunctionType):
            self._visit_function(thing)
        elif isinstance(thing, types.MethodType | types.BuiltinMethodType):
            self._waiting += [getattr(thing, "__func__", None), thing.__self__]
        elif isinstance(thing, staticmethod | classmethod):
            self._waiting.append(thing.__func__)
        elif isinstance(thing, property | functools.cached_property):
            self._waiting.append(thing.fget if isinstance(thing, property) else thing.func)
        elif isinstance(thing, functools.partial):
            self._waiting += [thing.func, thing.args, thing.keywords]
        elif isinstance(thing, weakref.ref):
            self._waiting.append(thing())
        elif isinstance(thing, type):
            self._visit_class(thing)
            if _package(thing) not in _LIBRARIES:
                self._waiting += [getattr(thing, each, None) for each in ("__init__", "__post_init__")]
        elif _package(type(thing)) in _LIBRARIES and "__wrapped__" in getattr(thing, "__dict__", ()):
            self._waiting.append(thing.__wrapped__)
            self.caches += [thing] if hasattr(thing, "cache_info") else []
        else:
            return False
        return True

    def _visit_function(self, function: types.FunctionType) -> None:
        scope = function.__globals__
        if str(scope.get("__name__")).partition(".")[0] in _LIBRARIES:  # It may wrap one that is not.
            self._waiting.append(getattr(function, "__wrapped__", None))
            return
        names, used = set(_names_in(function.__code__)), set(_operands(function.__code__, "_GLOBAL"))
        self.names |= names
        self.by_name.append((None, scope, set()))
        self._watch(scope, sorted(scope.keys() & (names if "globals" in used else used)))
        self._waiting += [vars(builtins)[name] for name in used & _FICKLE["builtins"] if name not in scope]
        self._waiting += [sys.modules.get(name) for name in _operands(function.__code__, "IMPORT_NAME")]
        for cell in function.__closure__ or ():
            self._watch_attributes(cell, ["cell_contents"])
        # An editor that reloads a module replaces the code of its functions.
        parts = ("__code__", "__defaults__", "__kwdefaults__")
        self._watch_attributes(function, [name for name in parts if getattr(function, name)])
        self.by_name.append((function, vars(function), set(vars(function))))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if base not in self._classes and _package(base) not in _LIBRARIES:
                self._classes.add(base)
                self.namespaces.append(members := vars(base))
                special = {name for name in members if name.startswith("__") and callable(members[name])}
                self._watch(members, sorted((special | {"forward"} & members.keys()) - _NOT_BY_CALLS))
                self.by_name.append((base, members, {n for n in members if not n.startswith("__") and n != "forward"}))

    def _visit_object(self, thing: Any) -> None:
        kind = type(thing)
        if isinstance(thing, random.Random) or kind.__module__.startswith("numpy.random"):
            self.generators.append(thing)
            return
        if isinstance(thing, Iterator | io.IOBase | threading.Event) or _package(kind) in _OPAQUE:
            raise Unrecordable(f"it uses a {kind.__name__}, whose state a graph cannot follow.")
        if isinstance(thing, dict | list | set | collections.deque | bytearray):
            self.containers.append(thing)
        if isinstance(thing, dict):
            self._watch(thing, list(thing))
        elif isinstance(thing, list | set | collections.deque | tuple | frozenset):
            self._waiting += thing
        self._visit_class(kind)
        for base in kind.__mro__ if _package(kind) not in _LIBRARIES else ():
            slots = [name for name, member in vars(base).items() if isinstance(member, types.MemberDescriptorType)]
            self._watch_attributes(thing, slots)
        members = getattr(thing, "__dict__", None)
        if not isinstance(members, dict) or (not members and isinstance(thing, dict)):
            return
        self.namespaces.append(members)
        # A library's code is not searched for names, so all that it may read counts.
        bases = [base for base in kind.__mro__ if base not in Layer.__mro__]
        is_library_read = isinstance(thing, Collection) or any(_package(base) == "oarlock" for base in bases)
        keys = set(members).difference(_UNREAD_BY_CALLS, getattr(kind, "_unwatched", ()))
        certain = keys if is_library_read else keys & _OF_EVERY_LAYER if isinstance(thing, Layer) else set()
        self._watch(members, sorted(certain))
        self.by_name.append((thing, members, keys - certain))
