"""Where a tensor's data lives, and which array library works on it there."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import memory, slots

Array: TypeAlias = Any
Namespace: TypeAlias = Any


class Place:
    """A kind of memory. `_namespace` is its array library, which reference kernels get as `xp`."""

    _device: str

    @property
    def _namespace(self) -> Namespace:
        raise NotImplementedError

    @property
    def _kernels(self) -> Mapping[str, Callable[..., Any]]:
        """A device's own kernels, by the op's name, or for a gradient by `<op>.<input>`."""
        return {}

    def _require(self) -> None:
        """Raise if this machine has no such place."""

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """For what every step streams through: parameters, their gradients and an optimizer's state."""
        return self._namespace.empty(shape, dtype)

    def _zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        array = self._empty(shape, dtype)
        array.fill(0)
        return array

    def _to_host(self, array: Array) -> np.ndarray:
        """A NumPy copy of an array that lives here."""
        raise NotImplementedError

    def _refuse(self, bad: Array, complaint: str, values: Array, kind: type[Exception]) -> None:
        if bad.any():
            raise kind(complaint.format(np.broadcast_to(values, bad.shape)[bad].ravel()[0]))

    def _synchronize(self) -> None:
        """Wait for the work that has been queued here."""

    def is_cpu_place(self) -> bool:
        """Whether this is the CPU."""
        return self._device == "cpu"

    def is_gpu_place(self) -> bool:
        """Whether this is a GPU."""
        return self._device.startswith("gpu")

    def is_xpu_place(self) -> bool:
        """Whether this is an XPU."""
        return self._device.startswith("xpu")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and other._device == self._device

    def __hash__(self) -> int:
        return hash(self._device)

    def __repr__(self) -> str:
        return f"Place({self._device})"


class CPUPlace(Place):
    """Main memory."""

    _device = "cpu"
    _namespace: Namespace = np

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return memory.empty(shape, dtype)

    def _to_host(self, array: Array) -> np.ndarray:
        return np.array(array, order="C")


CPU = CPUPlace()
PLACE_OF_ARRAY_TYPE: dict[type, Place] = {np.ndarray: CPU}

_current: Place = CPU


def as_place(place: Place | str | None) -> Place:
    """The place that a name stands for, which must exist here. None gives the place for new tensors."""
    if place is None:
        return _current
    if isinstance(place, str):
        place = CPU if place == "cpu" else slots.place_named(place)
    elif not isinstance(place, Place):
        raise TypeError(f"A place is a name such as 'cpu' or 'gpu:0', or a CPUPlace or CUDAPlace, not {place!r}.")
    place._require()
    return place


def place_of(array: Array) -> Place:
    return PLACE_OF_ARRAY_TYPE.get(type(array)) or getattr(array, "place", _current)  # A stand-in knows its own.


def common_place(arrays: Sequence[Array], caller: str) -> Place:
    place = place_of(arrays[0])
    for array in arrays:
        if type(array) is not type(arrays[0]) and place_of(array) != place:
            raise ValueError(
                f"{caller} got tensors on {place} and on {place_of(array)}. Move them to one place, e.g. with to()."
            )
    return place


def moved(array: Array, place: Place) -> Array:
    """`array` itself if it is on `place`, and else a copy there."""
    source = place_of(array)
    if source == place:
        return array
    return place._namespace.asarray(array if source == CPU else source._to_host(array))


def refuse(bad: Array, complaint: str, values: Array, kind: type[Exception] = ValueError) -> None:
    """Raise if the mask `bad` holds anywhere. In `complaint`, {} stands for such a one of `values`.

    References check values through this, because a device must not stop to tell the host.
    """
    (CPU if isinstance(bad, np.generic) else place_of(bad))._refuse(bad, complaint, values, kind)


def namespace_of(array: Array) -> Namespace:
    return place_of(array)._namespace


def set_device(device: Place | str) -> Place:
    """Choose the place for new tensors: "cpu", "gpu" for this rank's GPU, or "gpu:1"."""
    global _current
    place = as_place(device)
    place._namespace  # noqa: B018  Opens a GPU, so that a later "gpu" means this one.
    _current = place
    return _current


def get_device(input: Any = None) -> Any:
    """The name of the place for new tensors. Given a tensor: the number of its GPU, or -1."""
    return _current._device if input is None else int(input.place._device.partition(":")[2] or -1)
