"""Nests: the lists, tuples and dicts of tensors that a cell may take and give."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

Nest = Any


def _is_leaf(nest: Nest) -> bool:
    return not isinstance(nest, list | tuple | dict)


def map_nest(
    function: Callable[..., Any], nest: Nest, *others: Nest, is_leaf: Callable[[Nest], bool] = _is_leaf
) -> Nest:
    """A nest like the first, of `function` applied to the leaves that stand at the same position in all."""
    if is_leaf(nest):
        return function(nest, *others)
    if any(_is_leaf(other) or len(other) != len(nest) for other in others):
        raise ValueError(
            f"A cell's states and outputs must keep one structure, but {_outline(nest)} stands beside "
            f"{_outline(others[-1])}. Pass initial states in the form that the cell returns."
        )
    if isinstance(nest, dict):
        return {key: map_nest(function, nest[key], *(o[key] for o in others), is_leaf=is_leaf) for key in nest}
    parts = [map_nest(function, *group, is_leaf=is_leaf) for group in zip(nest, *others, strict=True)]
    return nest._make(parts) if hasattr(nest, "_make") else type(nest)(parts)


def _outline(nest: Nest) -> str:
    return str(map_nest(lambda leaf: getattr(leaf, "shape", leaf), nest))


def leaves(nest: Nest) -> list[Any]:
    found: list[Any] = []
    map_nest(found.append, nest)
    return found


def refill(nest: Nest, values: Iterable[Any]) -> Nest:
    """A nest like the given one, with `values` as its leaves."""
    remaining = iter(values)
    return map_nest(lambda _: next(remaining), nest)
