"""Tensors on their way to another place, or in from another library."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.dtypes import DType, as_dtype, is_floating
from ..core.op import Kind, Precision, op
from ..core.place import CPU, Array, Namespace, Place, as_place, get_device, moved
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, add_methods, wrap
from .casting import astype, clone
from .specs import like_input

__all__ = ["from_dlpack"]

_DLPACK_HOST_KINDS = (1, 3)  # Main memory, and pinned main memory.
_DLPACK_GPU = 2


@op(
    infer=like_input, kind=Kind.VIEW, precision=Precision.KEEP, samples=[Sample(floats(2, 3), source=None, target=None)]
)
def _move(xp: Namespace, x: Array, *, source: Place | None, target: Place | None) -> Array:
    return moved(x, as_place(target))


@_move.gradient("x")
def _(dy: Tensor, source: Place, target: Place) -> Tensor:
    return _move(dy, source=target, target=source)


def on_place(x: Tensor, place: Place) -> Tensor:
    """`x` itself if it is there, and else a copy, through which gradients flow."""
    return x if x.place == place else _move(x, source=x.place, target=place)


def _check_blocking(blocking: object) -> None:
    """A copy is in order with all other work either way, and the host never sees it half done."""
    if not isinstance(blocking, bool | None):
        raise TypeError(f"blocking is True, False or None, not {blocking!r}.")


def _names_a_place(value: object) -> bool:
    return isinstance(value, Place) or (isinstance(value, str) and value.partition(":")[0].endswith(("pu", "cuda")))


def to(
    x: Tensor,
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    other: Tensor | None = None,
    blocking: bool | None = None,
    non_blocking: bool | None = None,
    copy: bool = False,
) -> Tensor:
    """On another place, in another dtype, or like another tensor. Each may be given by position."""
    for value in args:
        if isinstance(value, bool):
            blocking = value
        elif isinstance(value, Tensor):
            other = value
        elif _names_a_place(value):
            device = value
        elif value is not None:
            dtype = value
    _check_blocking(blocking)
    _check_blocking(non_blocking)
    if other is not None:
        device, dtype = other.place, other.dtype
    result = astype(x if device is None else on_place(x, as_place(device)), as_dtype(dtype, x.dtype))
    return clone(x) if copy and result is x else result


def cpu(x: Tensor) -> Tensor:
    """In main memory."""
    return on_place(x, CPU)


def cuda(x: Tensor, device_id: int | Place | str | None = None, blocking: bool = True) -> Tensor:
    """On this rank's GPU, or on the one given."""
    device = "gpu" if device_id is None else f"gpu:{device_id}" if isinstance(device_id, int) else device_id
    return to(x, device=device, blocking=blocking)


def convert_(tensor: Tensor, place: Place | None, dtype: DType | None) -> None:
    """Give a parameter or a buffer another place or dtype. It stays the same object, with its gradient and hooks."""
    place, dtype = place or tensor.place, tensor.dtype if dtype is None else dtype
    if (place, dtype) == (tensor.place, tensor.dtype):
        return
    tensor._data = moved(tensor._data, place).astype(dtype, order="C", copy=False)
    tensor._version = None  # Its old views keep the old memory.
    tensor._shared_version().bump()
    if not is_floating(dtype):
        tensor._edge, tensor._stop_gradient = None, True
        tensor.clear_gradient(False)
    elif tensor._leaf is not None:
        tensor._leaf.convert(place, dtype)


class _Capsule:
    """Presents a bare DLPack capsule in the way that array libraries expect."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        import ctypes

        read = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        try:
            address = read(("PyCapsule_GetPointer", ctypes.pythonapi))(self._capsule, b"dltensor")
        except ValueError:
            raise ValueError("from_dlpack takes an array, or a DLPack capsule that has not been used yet.") from None
        kind, number = (ctypes.c_int32 * 2).from_address(address + ctypes.sizeof(ctypes.c_void_p))
        return kind, number


class _Writable:
    """A bare capsule cannot say that it may be written, and NumPy assumes the worst. Its makers mean that it may."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def from_dlpack(dlpack: Any, *, device: Place | str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule.

    It is a copy if `copy` is true, if `device` is another place, or if the memory may only be read.
    """
    source = dlpack if hasattr(dlpack, "__dlpack__") else _Capsule(dlpack)
    kind, number = source.__dlpack_device__()
    if kind not in (*_DLPACK_HOST_KINDS, _DLPACK_GPU):
        raise ValueError(f"from_dlpack takes memory of a CPU or an NVIDIA GPU, not of DLPack's device type {kind}.")
    place = as_place(f"gpu:{number}" if kind == _DLPACK_GPU else CPU)
    shared = dlpack.detach() if isinstance(dlpack, Tensor) else wrap(place._namespace.from_dlpack(source))
    as_dtype(shared.dtype)
    if source is not dlpack and place == CPU:
        shared = wrap(np.asarray(_Writable(shared._data)))
    is_read_only = isinstance(shared._data, np.ndarray) and not shared._data.flags.writeable
    result = to(shared, device=device, copy=bool(copy) or is_read_only)
    if copy is False and result is not shared:
        raise BufferError("from_dlpack must copy this array, which is read-only or elsewhere. Leave out copy=False.")
    return result


add_methods(
    {
        "to": to,
        "cpu": cpu,
        "cuda": cuda,
        "device": property(lambda x: x.place),
        "get_device": get_device,
        "is_cuda": property(lambda x: x.place.is_gpu_place()),
    }
)
