"""The limits on a checkpoint's structure, and the one walk that both saving and loading enforce them with."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

ATOMS = frozenset({type(None), bool, int, float, str})
CONTAINERS = frozenset({list, tuple, dict, OrderedDict, set, frozenset})

MOST_OBJECTS = 1_000_000  # Containers and arrays in a file, and items in a tuple.
LARGE_OBJECT = 12  # What a set counts for, and the most that a pickle spends on an array or any other value.
MOST_DEPTH = 50
MOST_INTEGER_BYTES = 1024
_MOST_REPEATS = 2_000_000
_MOST_EQUAL_HASHES = 64


class Refusal(ValueError):
    """Why an object or a file will not do, as the end of a sentence that `save` or `load` begins."""

    position = 0  # Of the refused part, among those that `Walk.each` was given.
    keys: tuple[Any, ...] = ()  # The way to it from the top.


class Walk:
    """Rebuilds a structure through `convert`, which goes on with `inside` or `each`.

    Shared parts stay shared. A structure is refused if it is cyclic or too deep, or if sharing makes it stand for
    so much that hashing, comparing or printing it would never end.
    """

    def __init__(self, convert: Callable[[Walk, Any], Any], is_loading: bool) -> None:
        self._convert = convert
        # A pickle spells some containers in two levels, so loading has to allow more than saving does.
        self._slack = 3 if is_loading else 1
        # By id: the original, which keeps the id taken, its result, and that one's height and number of items.
        self._done: dict[int, tuple[Any, Any, int, int]] = {}
        self._open: set[int] = set()
        self._height = self._items = self._repeats = 0

    def visit(self, value: Any) -> Any:
        return self.each([value])[0]

    def each(self, values: Sequence[Any]) -> list[Any]:
        self._items += len(values)
        results = list(values)
        for position, value in enumerate(results):
            try:
                if type(value) not in ATOMS:
                    results[position] = self._converted(value)
                elif type(value) is int and value.bit_length() >= 8 * MOST_INTEGER_BYTES:
                    raise Refusal(f"it holds an integer of more than {MOST_INTEGER_BYTES} bytes.")
            except Refusal as refusal:
                refusal.position = position
                raise
        return results

    def _converted(self, value: Any) -> Any:
        key = id(value)
        if key in self._done:
            _, result, height, items = self._done[key]
            self._repeats += items
        elif key in self._open:
            raise Refusal("it holds a container that contains itself.")
        else:
            self._require_depth(0)
            outer, self._height, self._items = (self._height, self._items), 0, 0
            self._open.add(key)
            result = self._convert(self, value)
            self._open.remove(key)
            height, items = (self._height + 1, self._items) if type(result) in CONTAINERS else (0, 0)
            self._done[key] = value, result, height, items
            self._height, self._items = outer
        self._require_depth(height)
        if self._repeats > self._slack * _MOST_REPEATS:
            raise Refusal(f"it uses the same containers again for more than {_MOST_REPEATS:,} items.")
        self._height, self._items = max(self._height, height), self._items + items
        return result

    def inside(self, value: Any) -> Any:
        """A container with its parts converted. Anything else stays as it is."""
        if type(value) not in CONTAINERS:
            return value
        parts = [part for item in value.items() for part in item] if isinstance(value, dict) else list(value)
        try:
            converted = self.each(parts)
        except Refusal as refusal:
            key = parts[refusal.position // 2 * 2] if isinstance(value, dict) else refusal.position
            refusal.keys = key, *refusal.keys
            raise
        return assemble(type(value), converted)

    def _require_depth(self, below: int) -> None:
        if len(self._open) + below > self._slack * MOST_DEPTH:
            raise Refusal(f"it is nested more than {MOST_DEPTH} levels deep.")


def assemble(kind: Any, parts: list[Any]) -> Any:
    """A container of `parts`, in which a dict's keys and values take turns."""
    if issubclass(kind, dict):
        _require_spread(parts[::2])
        return kind(zip(parts[::2], parts[1::2], strict=True))
    if kind in (set, frozenset):
        _require_spread(parts)
    return kind(parts)


def _require_spread(keys: Sequence[Any]) -> None:
    """Numbers can be chosen to hash alike, and a table of them then takes quadratic time to fill."""
    if len(keys) > _MOST_EQUAL_HASHES and max(Counter(map(hash, keys)).values()) > _MOST_EQUAL_HASHES:
        raise Refusal("it holds a dict or a set whose keys hash alike.")
