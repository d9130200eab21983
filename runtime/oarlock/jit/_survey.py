"""Finds the Python state that a function can read, without running it.

It starts from the function and follows the names in its code: through globals, closures, classes and the attributes of
objects, and into each function that it meets on the way. So it finds more than one call reads. A computed name could be
that of any function, and a library could call any method. Following all would reach too much, so those lie `dormant`
until a trace runs one.
"""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import gc
import io
import logging
import operator
import os
import random
import sys
import threading
import types
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..core.mode import Unrecordable
from ..core.op import Op
from ..core.tensor import Tensor
from ..nn import Layer
from . import _code
from ._code import is_library, package_of, users_code_of
from ._lookups import BY_NAME, LOOKUPS, computed_names
from ._nests import is_plain
from ._witness import forbidden_action

_MOST_ITEMS, _MOST_BYTES = 50_000, 1 << 20
_ITEMS_OF_A_LAYER = 64  # They are allowed for, since checking a layer is cheaper than running it.
# Their objects change out of sight.
_OPAQUE = {"_contextvars", "_ctypes", "_queue", "array", "ctypes", "mmap", "multiprocessing", "queue"}
_MADE_AT_RUN_TIME = 1 << 9  # A flag of all classes that are written in Python.
# Their methods read no attribute, or only those that are followed anyway.
_PASSIVE = {"object", "ABC", "Generic", "Protocol", "SimpleNamespace", "Namespace", "_AttributeHolder", "_local"}
_DATA = (list, dict, set, Tensor, np.ndarray, type(os.environ))
_VIEWS_OF_DICTS: tuple[type, ...] = (types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
UNREAD_BY_CALLS = {"_state_dict_hooks", "_non_persistable_buffer_names_set", "_full_name", "_static_functions"}
_OF_EVERY_LAYER = {"training", "forward", "_parameters", "_sub_layers", "_buffers"}
_OF_EVERY_LAYER |= {"_forward_pre_hooks", "_forward_post_hooks"}
_SELDOM_CALLED = {"__init__", "__post_init__", "__new__", "__repr__", "__str__", "__init_subclass__"}
_SELDOM_CALLED |= {"__annotate_func__"}


def _is_only_written(file: Any) -> bool:
    """As a log is. It answers nothing, and the witness sees each write."""
    is_file = isinstance(file, io.IOBase) and package_of(type(file)) == "_io"
    return is_file and (file.closed or not file.readable())


class Survey:
    """Raises Unrecordable if there is state that cannot be watched. `awake` has the ids of code that must not sleep."""

    def __init__(self, roots: Iterable[object], awake: Collection[int] = ()) -> None:
        self.items: list[tuple[Any, Any]] = []  # A mapping and a key.
        self.missing: list[tuple[Mapping[str, Any], str]] = []  # Names that would hide others, were they there.
        self.attributes: list[tuple[object, str]] = []  # They may be missing.
        self.containers: list[Collection[Any]] = []  # All members count, and their order.
        self.namespaces: list[Mapping[str, Any]] = []  # Of objects and classes, which may gain attributes.
        self.tensors: list[Tensor] = []
        self.ids: set[int] = set()  # By which it can know a tensor: those of `tensors`, and any integer.
        self.arrays: list[np.ndarray] = []
        self.generators: list[Any] = []
        self.caches: list[Any] = []
        self.by_name: list[tuple[object, Mapping[str, Any], set[str]]] = []  # Each with the names not followed yet.
        self.names: set[str] = set()
        self.codes: set[int] = set()  # The ids of the code that it has read,
        self.dormant: set[int] = set()  # and of that which it has put off.
        self._awake = awake
        self._computed: set[str] = set()  # How the names can start that the code does not spell out.
        self._reads_defaults = False  # Of tensors, such as `need_clip`.
        self._seen: dict[int, object] = {}
        self._classes: set[type] = set()
        self._waiting = [*roots, Tensor]
        self._size = 0
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.pop())
            self._follow_names()
        if self._reads_defaults or not self.names.isdisjoint(LOOKUPS):  # These may gain an attribute.
            owners = [owner for owner, *_ in self.by_name if isinstance(owner, types.ModuleType | types.FunctionType)]
            self.namespaces += [vars(owner) for owner in (*owners, *self.tensors) if not is_library(owner)]

    def _follow_names(self) -> None:
        if "name" in self.names:  # A tensor's.
            self.names.add("_name")
        starts = tuple(self._computed)
        for owner, namespace, left in self.by_name:
            for name in sorted(left & self.names):
                left.remove(name)
                self._follow(owner, namespace, name)
            if starts and not is_library(owner):
                for name in sorted(name for name in left if name.startswith(starts)):
                    self._guess(owner, namespace, name, left)

    def _follow(self, owner: Any, namespace: Mapping[str, Any], name: str) -> None:
        value = namespace[name]
        self.items.append((namespace, name))
        if name in ("seed", "set_state") and namespace.get("__name__") == "numpy.random":  # It may leave no change.
            raise Unrecordable("it seeds NumPy's random numbers, which a graph cannot do.")
        self._reads_defaults |= isinstance(owner, type) and issubclass(owner, Tensor) and is_plain(value)
        self.names.update(value if name == "__match_args__" else ())
        is_own = not (isinstance(owner, types.ModuleType) and is_library(owner))
        is_own = is_own or not (owner is sys or is_library(type(value)))
        is_public_data = isinstance(value, _DATA) and not name.startswith("_") and value is not sys.modules
        if is_own or is_public_data or isinstance(value, types.ModuleType | types.FunctionType | type):
            self._waiting.append(value)

    def _guess(self, owner: Any, namespace: Mapping[str, Any], name: str, left: set[str]) -> None:
        """For a name that may be computed. It stays among those `left` for as long as it is not followed."""
        value = namespace[name]
        is_code = owner is None or isinstance(owner, types.ModuleType | type)
        if is_code and name.startswith("__"):
            return
        is_foreign = isinstance(value, types.ModuleType) and value.__name__ != f"{namespace.get('__name__')}.{name}"
        if not (is_code and (is_foreign or self._sleeps(value))):
            left.remove(name)
            self._watch(namespace, [name])
        else:
            self.items.append((namespace, name))

    def _sleeps(self, function: object) -> bool:
        codes = set(map(id, _code.users_codes_in(function)))
        self.dormant |= codes
        return bool(codes) and codes.isdisjoint(self._awake)

    def _watch(self, mapping: Any, keys: Iterable[Any]) -> None:
        for key in keys:
            self.items.append((mapping, key))
            self._waiting.append(mapping[key])

    def _watch_attributes(self, owner: object, names: Iterable[str]) -> None:
        for name in names:
            try:
                self._waiting.append(getattr(owner, name, None))
            except ValueError:  # An empty cell.
                continue
            self.attributes.append((owner, name))

    def _holder_of(self, thing: object) -> str:
        return next((f" in {key!r}" for mapping, key in self.items if mapping[key] is thing), "")

    def _visit(self, thing: Any) -> None:
        self._size += 1
        if self._size > _MOST_ITEMS:
            largest = self._holder_of(max(self.containers, key=len, default=None))
            raise Unrecordable(f"it can reach too much Python state{largest} to check on each call.")
        if type(thing) is int:
            self.ids.add(thing)
        elif type(thing) is str and "{" in thing:  # A pattern for `format`.
            self.names.update(_code.dotted_names(thing))
        if is_plain(thing) or isinstance(thing, Op) or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        if isinstance(thing, Tensor):
            self.tensors.append(thing)
            self.ids.add(id(thing))
            self.by_name.append((thing, vars(thing), set(vars(thing))))
            self._visit_class(type(thing))
        elif isinstance(thing, logging.Logger):  # The witness sees what its methods do.
            self.by_name.append((thing, vars(thing), {"level", "disabled"}))
        elif isinstance(thing, _VIEWS_OF_DICTS):
            self._waiting += gc.get_referents(thing)
        elif isinstance(thing, np.ndarray):
            if thing.nbytes > _MOST_BYTES or thing.dtype.hasobject:
                what = f"a NumPy array{self._holder_of(thing)} that is too large to check on each call"
                raise Unrecordable(f"it can reach {what}. Make it a tensor.")
            self.arrays.append(thing)
            if type(thing) is not np.ndarray:
                self._visit_object(thing)
        elif isinstance(thing, types.ModuleType):
            if thing is np and "random" in self.names:
                self._waiting.append(np.random)
            self.by_name.append((thing, vars(thing), set(vars(thing))))
        elif not self._visit_callable(thing):
            self._visit_object(thing)

    def _visit_callable(self, thing: Any) -> bool:
        if isinstance(thing, types.FunctionType):
            self._visit_function(thing)
        elif isinstance(thing, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
            owner = thing.__self__
            self._waiting += [getattr(thing, "__func__", None), None if is_library(owner) else owner]
        elif isinstance(thing, staticmethod | classmethod):
            self._waiting.append(thing.__func__)
        elif isinstance(thing, property | functools.cached_property):
            self._waiting += [thing.fget, thing.fset] if isinstance(thing, property) else [thing.func]
        elif isinstance(thing, functools.partial):
            if isinstance(thing.func, types.BuiltinFunctionType) and (action := forbidden_action(thing.func)):
                raise Unrecordable(f"it {action}, which a graph cannot do.")  # No witness sees a call from C.
            self._computed.update([""] if getattr(thing.func, "__name__", None) in BY_NAME else ())
            self._waiting += [thing.func, thing.args, thing.keywords]
        elif isinstance(thing, operator.attrgetter | operator.methodcaller):
            self._computed.add("")
        elif isinstance(thing, weakref.ref):
            self._waiting.append(thing())
        elif isinstance(thing, type):
            self._visit_class(thing)
        elif is_library(type(thing)) and "__wrapped__" in getattr(thing, "__dict__", ()):
            self._waiting.append(thing.__wrapped__)
            self._visit_marks(thing)
            if hasattr(thing, "cache_info"):
                self._visit_cache(thing)
        else:
            return False
        return True

    def _visit_marks(self, wrapper: object) -> None:
        """The attributes of a library's function, which a decorator has put in the place of a user's."""
        if names := {name for name in vars(wrapper) if not name.startswith("__")} - {"cache_parameters"}:
            self.by_name.append((wrapper, vars(wrapper), names))

    def _visit_cache(self, cache: Any) -> None:
        """What it hands out can be changed, as settings are. Tensors and arrays are there to be read."""
        self.caches.append(cache)
        for result in _code.contents_of(cache)[1]:
            if isinstance(result, dict | list | set) or (
                hasattr(result, "__dict__") and not isinstance(result, Tensor)
            ):
                self._waiting.append(result)

    def _visit_function(self, function: types.FunctionType) -> None:
        scope, code = function.__globals__, users_code_of(function)
        if code is None:  # It may wrap one that is not a library's, or choose among some, as `singledispatch` does.
            self._waiting += map(vars(function).get, ("__wrapped__", "registry"))
            self._waiting.append(os.environ if function is os.getenv else None)
            if users_code_of(vars(function).get("__wrapped__")):
                self._visit_marks(function)
            return
        used = _code.operands(code, "_GLOBAL")
        self.names |= _code.names_in(code)
        self.codes.update(map(id, _code.with_nested(code)))
        for each in _code.with_nested(code):
            self._computed.update(computed_names(each, lambda name: is_library(scope.get(name))))
        self._watch(scope, sorted(scope.keys() & used))
        built_in = sorted(vars(builtins).keys() & used - scope.keys())
        self._watch(vars(builtins), built_in)
        self.missing += [(scope, name) for name in built_in]
        self.by_name.append((None, scope, scope.keys() - used if "globals" in used else set()))
        self.namespaces += [scope] if used & {"globals", "NameError"} else []
        self._waiting += _code.imported_by(function)
        for cell in function.__closure__ or ():
            self._watch_attributes(cell, ["cell_contents"])
        # An editor that reloads a module replaces the code of its functions.
        parts = ("__code__", "__defaults__", "__kwdefaults__")
        self._watch_attributes(function, [name for name in parts if getattr(function, name)])
        self.by_name.append((function, vars(function), set(vars(function))))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            is_ours = package_of(base) == "oarlock" and issubclass(base, Tensor | Layer)  # Scripts patch these.
            if base in self._classes or (is_library(base) and not is_ours):
                continue
            self._classes.add(base)
            members = vars(base)
            is_followed = users_code_of if is_ours else lambda member: hasattr(member, "__func__") or callable(member)
            special = {name for name in members if name.startswith("__") and is_followed(members[name])}
            # A library may call any method, as a recurrent layer does those of its cell.
            methods = {name for name in members if any(_code.users_codes_in(members[name]))}
            asleep = {name for name in methods if self._sleeps(members[name])}
            certain = (special - _SELDOM_CALLED) | ({"forward"} & members.keys())
            self._watch(members, sorted(certain | (methods - asleep)))
            self.by_name.append((base, members, members.keys() - {"forward", *special}))
            if is_ours:
                self.missing += [(members, "forward")] * (issubclass(base, Layer) and "forward" not in members)
            else:
                self.namespaces.append(members)
                self._waiting += [type(base), *(base.__members__.values() if issubclass(base, enum.Enum) else ())]

    def _visit_object(self, thing: Any) -> None:
        kind = type(thing)
        if isinstance(thing, random.Random) or kind.__module__.startswith("numpy.random"):
            self.generators.append(thing)
            return
        if _is_only_written(thing):
            return
        is_in_c = not (callable(thing) or all(is_library(b) or b.__flags__ & _MADE_AT_RUN_TIME for b in kind.__mro__))
        is_shared = isinstance(thing, Iterator | io.IOBase | threading.Event | memoryview)
        if is_in_c or is_shared or package_of(kind) in _OPAQUE:
            raise Unrecordable(
                f"it can reach a {kind.__name__}{self._holder_of(thing)}, whose state a graph cannot follow."
            )
        self._size -= _ITEMS_OF_A_LAYER * isinstance(thing, Layer)
        if isinstance(thing, dict | list | set | collections.deque | bytearray):
            self.containers.append(thing)
        if isinstance(thing, dict):
            self._watch(thing, list(thing))
            self._waiting.append(thing.default_factory if isinstance(thing, collections.defaultdict) else None)
        if isinstance(thing, dict | list | set | collections.deque | tuple | frozenset):
            self._waiting += thing
        self._visit_class(thing.__class__)
        for base in kind.__mro__ if not is_library(kind) else ():
            slots = [name for name, member in vars(base).items() if isinstance(member, types.MemberDescriptorType)]
            self._watch_attributes(thing, slots)
        members = getattr(thing, "__dict__", None)
        if not isinstance(members, dict) or (not members and isinstance(thing, dict) and is_library(kind)):
            return
        self.namespaces.append(members)
        # A script may give it another class, and each thread sees other attributes of a `local`.
        self.attributes += [(thing, "__class__"), (thing, "__dict__")]
        # A library's code is not searched for names, so all that it may read counts.
        active = {base.__name__ for base in kind.__mro__ if is_library(base) and base not in Layer.__mro__} - _PASSIVE
        is_library_read = isinstance(thing, Collection) or bool(active)
        keys = set(members).difference(UNREAD_BY_CALLS, getattr(kind, "_unwatched", ()))
        certain = keys if is_library_read else keys & _OF_EVERY_LAYER if isinstance(thing, Layer) else set()
        self._watch(members, sorted(certain))
        self.by_name.append((thing, members, keys - certain))
