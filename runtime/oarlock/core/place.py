"""Where a tensor's data lives, and which array library works on it there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

Array: TypeAlias = Any
Namespace: TypeAlias = Any


class Place:
    """A kind of memory. `_namespace` is its array library, which reference kernels get as `xp`."""

    _device: ClassVar[str]
    _namespace: ClassVar[Namespace]

    def _to_host(self, array: Array) -> np.ndarray:
        """A NumPy copy of an array that lives here."""
        raise NotImplementedError

    def is_cpu_place(self) -> bool:
        return self._device == "cpu"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and other._device == self._device

    def __hash__(self) -> int:
        return hash(self._device)

    def __repr__(self) -> str:
        return f"Place({self._device})"


class CPUPlace(Place):
    """Main memory."""

    _device = "cpu"
    _namespace: ClassVar[Namespace] = np

    def _to_host(self, array: Array) -> np.ndarray:
        return np.array(array, order="C")


CPU = CPUPlace()
PLACE_OF_ARRAY_TYPE: dict[type, Place] = {np.ndarray: CPU}

_current: Place = CPU


def as_place(place: Place | str | None) -> Place:
    """The place that a name stands for. None gives the place for new tensors."""
    if place is None:
        return _current
    if isinstance(place, Place):
        return place
    known = {candidate._device: candidate for candidate in PLACE_OF_ARRAY_TYPE.values()}
    if place not in known:
        raise ValueError(f"There is no place {place!r} here. Use one of: {', '.join(known)}.")
    return known[place]


def place_of(array: Array) -> Place:
    return PLACE_OF_ARRAY_TYPE.get(type(array), _current)


def common_place(arrays: Sequence[Array], caller: str) -> Place:
    places = list(dict.fromkeys(map(place_of, arrays)))
    if len(places) > 1:
        raise ValueError(
            f"{caller} got tensors on {places[0]} and on {places[1]}. Move them to one place, e.g. with to()."
        )
    return places[0]


def refuse(bad: Array, complaint: str, values: Array, kind: type[Exception] = ValueError) -> None:
    """Raise if the mask `bad` holds anywhere. In `complaint`, {} stands for the first such one of `values`.

    References check values through this, because a device must not stop to tell the host.
    """
    if bad.any():
        raise kind(complaint.format(values[bad].ravel()[0]))


def namespace_of(array: Array) -> Namespace:
    return place_of(array)._namespace


def set_device(device: Place | str) -> Place:
    """Choose the place for new tensors."""
    global _current
    _current = as_place(device)
    return _current


def get_device() -> str:
    """The name of the place for new tensors."""
    return _current._device
