"""What decides the batches to come, beside the data: random generators, and what samplers and datasets remember.

All of it is given as plain data, for a checkpoint to hold.
"""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard

import numpy as np

from ..core.random import get_rng_state, set_rng_state
from ._datasets import IterableDataset

State = dict[str, Any]

# The attributes through which one dataset, sampler or transform is known to hold others.
_LINKS = ("dataset", "sampler", "batch_sampler", "transform")
_LINKS_TO_SEVERAL = ("datasets", "transforms")
_MOST_LINKS = 8
_LONGEST_ORDER = 1 << 24  # A longer array is data, which is not worth a copy.


def global_generators() -> State:
    return {"oarlock": get_rng_state(), "numpy": np.random.get_state(legacy=False), "python": _state_of(random)}


def set_global_generators(state: State) -> None:
    """Those that `state` has."""
    if "oarlock" in state:
        set_rng_state(state["oarlock"])
    if "numpy" in state:
        np.random.set_state(state["numpy"])
    if "python" in state:
        _set_state(random, state["python"])


def _is_generator(value: object) -> bool:
    return isinstance(value, np.random.Generator | np.random.RandomState) or type(value) is random.Random


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    version, words, gauss = generator.getstate()
    return {"version": version, "words": np.array(words, np.uint32), "gauss": gauss}


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.setstate((state["version"], tuple(state["words"].tolist()), state["gauss"]))


def _is_number(value: Any) -> TypeGuard[int]:
    return type(value) is int or isinstance(value, np.integer)


def _is_order(value: Any) -> bool:
    """Whether it could be indices or file names that are shuffled in place."""
    if type(value) is np.ndarray:
        return value.ndim == 1 and value.dtype.kind in "iu" and value.size <= _LONGEST_ORDER
    return type(value) is list and len(value) <= _LONGEST_ORDER and set(map(type, value)) in ({int}, {str})


def _packed(order: Any) -> Any:
    """A copy, as an array if it holds numbers that fit one."""
    if len(order) and type(order[0]) is str:
        return list(order)
    return array if (array := np.array(order)).dtype.kind in "iu" else list(order)


def _is_same(value: Any, other: Any) -> bool:
    return type(value) is type(other) and (
        np.array_equal(value, other) if type(value) is np.ndarray else value == other
    )


def _holders(path: str, holder: Any, links: int = _MOST_LINKS) -> Iterator[tuple[str, Any]]:
    if not links or not isinstance(getattr(holder, "__dict__", None), dict):
        return
    yield path, holder
    for link in _LINKS:
        yield from _holders(f"{path}.{link}", vars(holder).get(link), links - 1)
    for link in _LINKS_TO_SEVERAL:
        members = vars(holder).get(link)
        for position, member in enumerate(members if isinstance(members, list | tuple) else [members]):
            yield from _holders(f"{path}.{link}.{position}", member, links - 1)


def generators_in(roots: Iterable[Any]) -> list[Any]:
    """The attributes of `roots`, and of all that those are known to hold."""
    holders = (holder for root in roots for _, holder in _holders("", root))
    return [value for holder in holders for value in vars(holder).values() if _is_generator(value)]


@contextlib.contextmanager
def keeping_generators(*roots: Any) -> Iterator[None]:
    """Those in `roots` leave the block as they entered it."""
    states = [(generator, _state_of(generator)) for generator in generators_in(roots)]
    try:
        yield
    finally:
        for generator, state in states:
            _set_state(generator, state)


class Memory:
    """The attributes that change as a loader is used, by paths such as `sampler.epoch`.

    Those are every generator and `epoch`, and in samplers and iterable datasets also the whole numbers and, with
    `orders`, the lists and vectors that are no longer as they were when this was made.
    """

    def __init__(self, dataset: Any, sampler: Any = None, collate: Any = None, orders: bool = True) -> None:
        roots = {"dataset": dataset, "sampler": sampler, "collate": collate}
        self._generators: dict[str, tuple[Any, str]] = {}
        self._attributes: dict[str, tuple[Any, str, Any]] = {}
        seen = set()
        for path, holder in (found for root in roots.items() for found in _holders(*root)):
            if id(holder) in seen:
                continue
            seen.add(id(holder))
            sets_order = path.startswith("sampler") or isinstance(holder, IterableDataset)
            for name, value in vars(holder).items():
                if _is_generator(value):
                    self._generators[f"{path}.{name}"] = holder, name
                elif _is_number(value) and (sets_order or name == "epoch"):
                    self._attributes[f"{path}.{name}"] = holder, name, int(value)
                elif orders and sets_order and _is_order(value):
                    self._attributes[f"{path}.{name}"] = holder, name, copy.copy(value)

    def take(self) -> State:
        """With the global generators as they are now."""
        state: State = {"global": global_generators(), "generators": {}, "numbers": {}, "orders": {}}
        for path, (holder, name) in self._generators.items():
            if _is_generator(generator := getattr(holder, name, None)):
                state["generators"][path] = _state_of(generator)
        for path, (holder, name, first) in self._attributes.items():
            value = getattr(holder, name, None)
            if type(first) is int:
                if _is_number(value) and (name == "epoch" or value != first):
                    state["numbers"][path] = int(value)
            elif not _is_same(value, first) and _is_order(value):
                state["orders"][path] = _packed(value)
        return state

    def put(self, state: State) -> None:
        set_global_generators(state["global"])
        for path, (holder, name) in self._generators.items():
            if path in state["generators"]:
                with contextlib.suppress(KeyError, TypeError, ValueError):  # The script now uses another kind.
                    _set_state(getattr(holder, name), state["generators"][path])
        for path, (holder, name, first) in self._attributes.items():
            value = state["numbers" if type(first) is int else "orders"].get(path, first)
            if type(first) is list and type(value) is np.ndarray:
                value = value.tolist()
            present = getattr(holder, name, None)
            if value is first and not (_is_number(present) or _is_order(present)):  # `take` could not hold it.
                continue
            if not _is_same(int(present) if _is_number(present) else present, value):
                vars(holder)[name] = copy.copy(value)


def only_numbers(state: State) -> State:
    """The part of a memory that means the same to a loader with another share of the data."""
    return state | {"generators": {}, "orders": {}}


def epochs_in(state: State) -> dict[str, int]:
    return {path: number for path, number in state["numbers"].items() if path.endswith(".epoch")}


def with_numbers(state: State, numbers: dict[str, int]) -> State:
    return state | {"numbers": state["numbers"] | numbers}


def with_sampler_of(state: State, other: State) -> State:
    mixed = dict(state)
    for kind in ("generators", "numbers", "orders"):
        mixed[kind] = {path: value for path, value in state[kind].items() if not path.startswith("sampler")}
        mixed[kind] |= {path: value for path, value in other[kind].items() if path.startswith("sampler")}
    return mixed
