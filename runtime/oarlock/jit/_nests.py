"""Arguments and results: tensors and plain values inside lists, tuples, dicts and dataclasses."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
from collections import OrderedDict, UserDict
from collections.abc import Callable, Iterator
from types import MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from ..core.place import Place
from ..core.tensor import Tensor
from ..ops.idioms import Count, Size

# What never changes, and so stands for itself.
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), np.generic, np.dtype, enum.Enum, Place)
_EXACT = {type(None), bool, int, str}  # The commonest, whose equal values are alike.


def is_plain(value: object) -> bool:
    """A member of an enum, or an object of another subclass, has attributes that can change."""
    return isinstance(value, PLAIN) and (not hasattr(value, "__dict__") or isinstance(value, (Place, Count)))


@functools.lru_cache(256)
def _slots_of(kind: type) -> list[str] | None:
    """None unless its objects are nests: tuples, lists, dicts and dataclasses, with whatever attributes they have."""
    is_record = dataclasses.is_dataclass(kind) and not issubclass(kind, Callable)  # type: ignore[arg-type]
    has_no_copy = issubclass(kind, enum.Enum) or hasattr(kind, "n_fields")  # The latter is a named tuple in C.
    if has_no_copy or not (is_record or issubclass(kind, tuple | list | dict | UserDict)):
        return None
    members = [pair for base in kind.__mro__ for pair in vars(base).items()]
    return [name for name, member in members if isinstance(member, MemberDescriptorType) and name != "__dict__"]


def _attributes(nest: Any, slots: list[str]) -> Iterator[tuple[str, Any]]:
    """Without a class's own `__getattr__`, which may answer for any name."""
    if type(nest).__dictoffset__ and (members := vars(nest)) is not nest:
        yield from members.items()
    for name in slots:
        with contextlib.suppress(AttributeError):
            yield name, object.__getattribute__(nest, name)


def _plain_dict(nest: dict[Any, Any]) -> Any:
    """The class whose methods reach its items, whatever a subclass has put in their place."""
    return OrderedDict if isinstance(nest, OrderedDict) else dict


def _is_an_item(nest: Any, name: str, value: object) -> bool:
    """Whether the attribute only repeats one, as in the dicts that models return."""
    return isinstance(nest, dict) and dict.get(nest, name, nest) is value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of the structure, with `function` applied to all else. No constructor runs, as each takes other things."""
    kind: Any = type(value)
    if (slots := _slots_of(kind)) is None:
        return function(value)
    twin: Any
    if isinstance(value, tuple):
        twin = tuple.__new__(kind, [map_leaves(function, item) for item in value])
    elif isinstance(value, list):
        list.extend(twin := list.__new__(kind), [map_leaves(function, item) for item in value])
    elif isinstance(value, dict):
        base = _plain_dict(value)
        twin = base.__new__(kind)
        for key, item in base.items(value):
            base.__setitem__(twin, key, map_leaves(function, item))
        if kind.__dictoffset__ and vars(value) is value:
            object.__setattr__(twin, "__dict__", twin)
    else:
        twin = object.__new__(kind)
    for name, old in _attributes(value, slots) if slots or kind.__dictoffset__ else ():
        new = dict.__getitem__(twin, name) if _is_an_item(value, name, old) else map_leaves(function, old)
        if name in slots:
            object.__setattr__(twin, name, new)
        else:
            vars(twin)[name] = new
    return twin


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(lambda leaf: found.append(leaf) or leaf, value)  # type: ignore[func-returns-value]
    return found


def keyed_leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each with the keys of the dicts that it lies in."""
    if isinstance(value, dict | UserDict):
        for key, item in value.items():
            yield from keyed_leaves(item, (*keys, str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from keyed_leaves(item, keys)
    else:
        yield from ((keys, leaf) for leaf in leaves(value))


def comparable(value: Any) -> Any:
    """Equal only for plain values that code cannot tell apart, as it can 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(value)
    if kind is tuple or kind is Count:
        return kind, *map(comparable, value if kind is tuple else value.shape)
    return kind, repr(value) if isinstance(value, (float, complex, np.generic, range)) else value


def is_same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if type(old) in (tuple, Size) and type(new) is type(old):  # Code often stores a shape anew on each call.
        return len(old) == len(new) and all(map(is_same, old, new))
    return is_plain(old) and is_plain(new) and comparable(old) == comparable(new)


def _marks(value: Any, others: list[object]) -> Any:
    if isinstance(value, dict):
        return tuple([(key, _marks(item, others)) for key, item in value.items() if key != "_name"])
    if is_plain(value):
        return comparable(value)
    others.append([value])  # In a list, so that an array stays one.
    return id(value)


def outline(value: Any, tensors: list[Tensor], others: list[object]) -> Any:
    """What a trace can depend on. Tensors and other objects are collected in the order of `leaves`."""
    if isinstance(value, Tensor):
        tensors.append(value)
        data, marks = value._data, _marks(value.__dict__, others) if value.__dict__ else ()
        return data.shape, data.dtype, type(data), value._stop_gradient, type(value), marks
    kind: Any = type(value)
    if kind is tuple or kind is list:
        return kind, *[outline(item, tensors, others) for item in value]
    if kind in _EXACT:
        return kind, value
    if (slots := _slots_of(kind)) is not None:
        parts: list[Any] = [kind]
        if isinstance(value, dict):
            items = _plain_dict(value).items(value)
            parts += [(comparable(key), outline(item, tensors, others)) for key, item in items]
        elif isinstance(value, (tuple, list)):
            parts += [outline(item, tensors, others) for item in value]
        for name, item in _attributes(value, slots) if slots or kind.__dictoffset__ else ():
            parts.append((name, None if _is_an_item(value, name, item) else outline(item, tensors, others)))
        return tuple(parts)
    if is_plain(value):
        return comparable(value)
    if kind is slice:
        return slice, repr(value)
    others.append(value)
    return (id(value.__self__), id(value.__func__)) if kind is MethodType else id(value)  # Each read makes a new one.
