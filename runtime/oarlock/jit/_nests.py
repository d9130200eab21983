"""Arguments and results: tensors and plain values inside lists, tuples, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.place import Place
from ..core.tensor import Tensor

# What never changes, and so stands for itself.
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), np.generic, np.dtype, enum.Enum, Place)


def is_plain(value: object) -> bool:
    """A member of an enum, or an object of another subclass, has attributes that can change."""
    return isinstance(value, PLAIN) and (not hasattr(value, "__dict__") or isinstance(value, Place))


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and hasattr(value, "__dict__") and not callable(value)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of the structure, with `function` applied to all else."""
    if isinstance(value, list | tuple):
        items = [map_leaves(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict) or _is_record(value):
        twin = copy.copy(value)
        members = twin if isinstance(twin, dict) else vars(twin)
        for key in list(members):
            members[key] = map_leaves(function, members[key])
        return twin
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(lambda leaf: found.append(leaf) or leaf, value)  # type: ignore[func-returns-value]
    return found


def comparable(value: Any) -> Any:
    """Equal only for plain values that code cannot tell apart, as it can 1, 1.0 and True, or 0.0 and -0.0."""
    return type(value), repr(value) if isinstance(value, float | complex | np.generic) else value


def is_same(old: object, new: object) -> bool:
    return old is new or (is_plain(old) and is_plain(new) and comparable(old) == comparable(new))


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
    if isinstance(value, (tuple, list)):
        return type(value), *[outline(item, tensors, others) for item in value]
    if is_plain(value):
        return comparable(value)
    if isinstance(value, dict) or _is_record(value):
        members = value if isinstance(value, dict) else vars(value)
        return type(value), *[(comparable(key), outline(item, tensors, others)) for key, item in members.items()]
    if isinstance(value, slice):
        return slice, repr(value)
    others.append(value)
    return id(value)
