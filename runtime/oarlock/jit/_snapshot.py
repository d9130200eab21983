"""Undoes what a trace has done to the Python state."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ._code import is_library
from ._nests import is_same
from ._survey import UNREAD_BY_CALLS, Survey

_MISSING = object()


def _draws(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    return generator.get_state(legacy=False) if hasattr(generator, "get_state") else _bits(generator).state


def _bits(generator: Any) -> Any:
    return getattr(generator, "bit_generator", generator)


def _flattened(state: Any) -> Any:
    if isinstance(state, dict):
        return [_flattened(part) for part in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _differ(old: Iterable[object], new: Iterable[object]) -> bool:
    old, new = list(old), list(new)
    return len(old) != len(new) or not all(map(is_same, old, new))


def _restore(owner: object, name: str, value: object) -> None:
    if value is _MISSING:
        object.__delattr__(owner, name)
    else:
        object.__setattr__(owner, name, value)


def _comes_by_itself(owner: object, name: str, value: object) -> bool:
    """Whether it is a new attribute that Python or oarlock has made on first use."""
    is_special = name in UNREAD_BY_CALLS or (name.startswith("__") and name.endswith("__"))
    return is_special or isinstance(value, ModuleType) or (name == "_name" and isinstance(owner, Tensor))


class Snapshot:
    """Taken before a trace, whose side effects it undoes. The function can then run eagerly, for the first time."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._items = [mapping[key] for mapping, key in survey.items]
        self._attributes = [getattr(owner, name, _MISSING) for owner, name in survey.attributes]
        self._members = [list(each.items() if isinstance(each, dict) else each) for each in survey.containers]
        self._keys = [set(namespace) for _, namespace, _ in survey.by_name]
        self._flags = [(tensor._stop_gradient, tensor._edge) for tensor in survey.tensors]
        self._arrays = [array.copy() for array in survey.arrays]
        self._cached = [cache.cache_info().misses for cache in survey.caches]
        shared = [random, *([np.random] if "numpy.random" in sys.modules else [])]
        self._draws = [(each, _draws(each)) for each in (*shared, *survey.generators) if not hasattr(each, "entropy")]

    def undo(self) -> str | None:
        """Returns what had changed, if anything."""
        changes = [*self._undo_containers(), *self._undo_names(), *self._undo_others()]
        return changes[0] if changes else None

    def _undo_names(self) -> Iterable[str]:
        survey = self._survey
        owners = {id(namespace): owner for owner, namespace, _ in survey.by_name}
        for (mapping, key), old in zip(survey.items, self._items, strict=True):
            if key not in mapping or not is_same(old, mapping[key]):
                if isinstance(mapping, dict):
                    mapping[key] = old
                else:
                    setattr(owners[id(mapping)], key, old)
                yield f"assigns to {key}"
        for (owner, name), old in zip(survey.attributes, self._attributes, strict=True):
            if not is_same(old, getattr(owner, name, _MISSING)):
                _restore(owner, name, old)
                yield (
                    "assigns to a variable of an enclosing function"
                    if name == "cell_contents"
                    else f"assigns to {name}"
                )
        for (owner, namespace, _), keys in zip(survey.by_name, self._keys, strict=True):
            for key in sorted(namespace.keys() - keys) if not is_library(owner) else ():
                if _comes_by_itself(owner, key, namespace[key]):
                    continue
                if isinstance(namespace, dict):
                    del namespace[key]
                else:
                    delattr(owner, key)
                yield f"assigns to {key}"

    def _undo_containers(self) -> Iterable[str]:
        container: Any
        for container, old in zip(self._survey.containers, self._members, strict=True):
            if isinstance(container, dict):
                keys = [key for key, _ in old]
                if _differ(keys, container) or _differ([value for _, value in old], container.values()):
                    changed = [key for key, value in old if not is_same(value, container.get(key))]
                    changed += [key for key in container if key not in keys]
                    container.clear()
                    for key, value in old:
                        container[key] = value
                    yield f"assigns to {changed[0]}" if changed else "reorders a dict"
            elif _differ(old, container):
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(old)
                yield f"changes a {type(container).__name__} that outlives the call"

    def _undo_others(self) -> Iterable[str]:
        survey = self._survey
        for tensor, (flag, edge) in zip(survey.tensors, self._flags, strict=True):
            if tensor._stop_gradient != flag:
                tensor._stop_gradient, tensor._edge = flag, edge
                yield "changes a tensor's stop_gradient"
        for array, old in zip(survey.arrays, self._arrays, strict=True):
            if array.tobytes() != old.tobytes():
                array[...] = old
                yield "changes a NumPy array"
        for cache, misses in zip(survey.caches, self._cached, strict=True):
            if cache.cache_info().misses != misses:
                cache.cache_clear()  # It may now hold tensors without values.
                yield f"fills the cache of {cache.__name__}"
        for generator, old in self._draws:
            if _flattened(_draws(generator)) != _flattened(old):
                if setter := getattr(generator, "setstate", None) or getattr(generator, "set_state", None):
                    setter(old)
                else:
                    _bits(generator).state = old
                yield "draws Python's or NumPy's random numbers"
