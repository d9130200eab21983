"""Whether the Python state that a trace was made in still stands.

It is checked on each call, so the checks are written out as one straight function. Its text holds only fixed words and
numbered names.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import is_
from typing import Any

from ..core.tensor import Tensor
from ._code import contents_of
from ._identities import Identities
from ._nests import is_same
from ._survey import UNREAD_BY_CALLS, Survey

_MISSING = object()


def _has_members(container: Collection[object], old: list[object]) -> bool:
    return len(container) == len(old) and (all(map(is_, container, old)) or all(map(is_same, container, old)))


def _starts_with(container: Collection[object], old: list[object]) -> bool:
    return len(container) >= len(old) and all(map(is_, container, old))


class Guards:
    """`hold` takes a call's distinct tensors. An alarm is a function that answers True once the trace is stale."""

    def __init__(
        self,
        survey: Survey,
        captured: Iterable[Tensor],
        arguments: Sequence[Tensor],
        others: Sequence[object],
        alarms: Iterable[Callable[[], bool]],
    ) -> None:
        self._others = others  # Signatures have their ids, which must not pass to other objects.
        self._items = [(mapping, key, mapping[key]) for mapping, key in survey.items]
        self._scope: dict[str, Any] = {"is_same": is_same, "has_members": _has_members, "MISSING": _MISSING}
        self._names: dict[int, str] = {}
        self._conditions: dict[str, None] = {}
        self._counted: list[Collection[Any]] = []
        self._guard_members(survey)
        self._guard_values(survey)
        self._guard_tensors([*survey.tensors, *captured])
        self._guard_aliases(survey.ids, arguments)
        for alarm in alarms:
            self._require("not {}()", alarm)
        checks = "".join(f"  if not ({condition}): return False\n" for condition in self._conditions)
        text = f"def hold(arguments):\n try:\n{checks}  return True\n except GONE: return False"
        self._scope["GONE"] = LookupError, ReferenceError, ValueError
        exec(compile(text, "<guards>", "exec"), self._scope)
        self.hold: Callable[[Sequence[Tensor]], bool] = self._scope.pop("hold")

    def changed_name(self) -> object:
        """That of a value which is no longer the same, if it has one."""
        return next((key for owner, key, old in self._items if key in owner and not is_same(old, owner[key])), None)

    def _require(self, condition: str, *operands: object) -> None:
        names = [self._names.setdefault(id(operand), f"g{len(self._names)}") for operand in operands]
        self._scope.update(zip(names, operands, strict=True))
        self._conditions[condition.format(*names)] = None

    def _guard_members(self, survey: Survey) -> None:
        watched = {(id(mapping), key) for mapping, key in survey.items}

        def has_only_watched(mapping: Mapping[str, Any]) -> bool:
            return all(key in UNREAD_BY_CALLS or (id(mapping), key) in watched for key in mapping)

        for namespace in survey.namespaces:
            if has_only_watched(namespace):  # So none can make room for another unnoticed.
                self._guard_length(namespace)
            else:
                self._require("[*{}] == {}", namespace, list(namespace))
        for mapping, name in survey.missing:
            self._require("{} not in {}", name, mapping)
        for container in survey.containers:
            if not container:
                self._guard_length(container)
            elif all(type(member) is str for member in container) and isinstance(container, dict):
                self._require("[*{}] == {}", container, list(container))
            else:
                self._require("has_members({}, {})", container, list(container))

    def _guard_length(self, container: Collection[Any]) -> None:
        if type(container) in (dict, OrderedDict, list, set):
            self._counted.append(container)
        else:
            self._require("len({}) == {}", container, len(container))

    def _guard_values(self, survey: Survey) -> None:
        plain = {(id(mapping), key): (mapping, key) for mapping, key in survey.items if Identities.serves(mapping, key)}
        self._require("{}()", Identities(list(plain.values()), self._counted).hold)
        for item in self._items:
            if not Identities.serves(*item[:2]):
                self._require("{0}[{1}] is {2} or is_same({0}[{1}], {2})", *item)
        for owner, name in survey.attributes:
            condition = "(now := getattr({0}, {1}, MISSING)) is {2} or is_same(now, {2})"
            condition = f"{{0}}.{name} is {{2}}" if name in ("__class__", "__code__") else condition
            self._require(condition, owner, name, getattr(owner, name, _MISSING))
        for array in survey.arrays:
            condition = "{0}.shape == {1} and {0}.dtype == {2} and {0}.tobytes() == {3}"
            self._require(condition, array, array.shape, array.dtype, array.tobytes())
        for cache in survey.caches:  # Once it is cleared, its function is asked again.
            entries = contents_of(cache)[0].values()
            self._require("{}({}, {})", _starts_with, entries, list(entries))

    def _guard_tensors(self, tensors: Iterable[Tensor]) -> None:
        for tensor in {id(tensor): tensor for tensor in tensors}.values():
            data = tensor._data
            self._require("{}._stop_gradient is {}", tensor, tensor._stop_gradient)
            condition = "type(now := {0}._data) is {1} and now.shape == {2} and (now.dtype is {3} or now.dtype == {3})"
            self._require(condition, tensor, type(data), data.shape, data.dtype)

    def _guard_aliases(self, ids: Collection[int], arguments: Sequence[Tensor]) -> None:
        """The function can tell an argument that it also finds by itself from any other."""
        for position, tensor in enumerate(arguments) if ids else ():
            if id(tensor) in ids:
                self._require("arguments[{}] is {}", position, tensor)
            else:
                self._require("id(arguments[{}]) not in {}", position, ids)
