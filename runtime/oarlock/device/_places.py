"""Which places there are, and their names."""

from __future__ import annotations

from typing import NoReturn

from ..core import slots
from ..core.place import CPU, Place, as_place
from ._gpu import CUDAPlace, available_places, gpu_count, gpu_in_use, own_gpu


def _absent(name: str) -> NoReturn:
    raise ValueError(f"There is no place {name!r} here. Use one of: {', '.join(available_places())}.")


def _place_named(name: str) -> Place:
    kind, colon, number = name.lower().partition(":")
    if kind in ("gpu", "cuda") and (number.isdecimal() or not colon):
        return CUDAPlace(int(number)) if colon else own_gpu()
    return CPU if kind == "cpu" and number in ("", "0") else _absent(name)


slots.place_named = _place_named


class XPUPlace(Place):
    """A Kunlun accelerator. oarlock does not run on them, so asking for one raises."""

    def __init__(self, dev_id: int = 0) -> None:
        _absent(f"xpu:{dev_id}")


def get_available_device() -> list[str]:
    """The names of the places that `set_device` can choose."""
    return available_places()


def device_count() -> int:
    """How many GPUs can be used."""
    return gpu_count()


def is_compiled_with_cuda() -> bool:
    """Whether `set_device("gpu")` would work: CuPy, a driver and a GPU are all there."""
    return gpu_count() > 0


def is_compiled_with_xpu() -> bool:
    """Always false."""
    return False


def is_compiled_with_rocm() -> bool:
    """Always false."""
    return False


def is_compiled_with_custom_device(device_type: str) -> bool:  # noqa: ARG001  The answer is the same for all.
    """Always false."""
    return False


def synchronize(device: Place | str | None = None) -> None:
    """Wait for the work that has been queued on a place, by default the GPU in use. Do so before reading a clock."""
    (as_place(device) if device is not None else gpu_in_use() or CPU)._synchronize()
