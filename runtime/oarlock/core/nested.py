"""Tensors inside lists, tuples and dicts."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

from .tensor import Tensor


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """A copy of the structure, with `function` applied to its tensors in the order of `tensors_in`."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        value = copy.copy(value)
        for key in value:
            value[key] = map_tensors(function, value[key])
    return value
