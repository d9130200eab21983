"""Sharing memory with other array libraries."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

import numpy as np

from ..core.dtypes import as_dtype, is_half
from ..core.place import CPU, Array, Place, as_place
from ..core.tensor import Tensor, add_methods, borrowed
from .layouts import as_it_seems
from .moving import to

__all__ = ["from_dlpack"]

_HOST_KINDS = (1, 3)  # Main memory, and pinned main memory.
_GPU_KIND = 2
_UNSIGNED_CODE, _BFLOAT_CODE = 1, 4


class _Header(ctypes.Structure):
    """How a DLTensor begins."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype_code", ctypes.c_uint8),
    )


class _Capsule:
    """A bare capsule, presented in the way that array libraries expect."""

    def __init__(self, capsule: object) -> None:
        read = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        try:
            self.header = _Header.from_address(read(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))
        except ValueError:
            raise ValueError("from_dlpack takes an array, or a DLPack capsule that has not been used yet.") from None
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.header.device[0], self.header.device[1]

    def on_host(self) -> np.ndarray:
        """NumPy knows no bfloat16, and takes a bare capsule's memory for read-only, which its makers do not mean."""
        is_bfloat = self.header.dtype_code == _BFLOAT_CODE
        if is_bfloat:
            self.header.dtype_code = _UNSIGNED_CODE
        self._array = np.from_dlpack(self)
        self.__array_interface__ = self._array.__array_interface__ | {"data": (self._array.ctypes.data, False)}
        return np.asarray(self).view(as_dtype("bfloat16")) if is_bfloat else np.asarray(self)


def _export(x: Tensor, **options: Any) -> Any:
    """Share the memory with another library. Writes made there escape the version check."""
    if not x._stop_gradient:
        raise BufferError("A tensor that wants a gradient cannot be exported. Export its detach() instead.")
    if x.place != CPU or not is_half(x.dtype) or x.dtype == "float16":
        return x._data.__dlpack__(**options)
    with contextlib.suppress(BufferError):  # NumPy 2.5 exports bfloat16 itself, and would take ours for read-only.
        return x._data.__dlpack__(**options)
    capsule = x._data.view(np.uint16).__dlpack__(**options | {"max_version": None} if options else {})
    _Capsule(capsule).header.dtype_code = _BFLOAT_CODE
    return capsule


def _import(source: Any, place: Place) -> Array:
    if place != CPU:
        return place._namespace.from_dlpack(source)
    if isinstance(source, _Capsule):
        return source.on_host()
    try:
        return np.from_dlpack(source)
    except (BufferError, RuntimeError):  # Perhaps for its dtype.
        return _Capsule(source.__dlpack__()).on_host()


def from_dlpack(dlpack: Any, *, device: Place | str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule.

    It is a copy if `copy` is true, if `device` is another place, or if the memory may only be read.
    """
    source = dlpack if hasattr(dlpack, "__dlpack__") else _Capsule(dlpack)
    kind, number = source.__dlpack_device__()
    if kind not in (*_HOST_KINDS, _GPU_KIND):
        raise ValueError(f"from_dlpack takes memory of a CPU or an NVIDIA GPU, not of DLPack's device type {kind}.")
    place = as_place(f"gpu:{number}" if kind == _GPU_KIND else CPU)
    shared = dlpack.detach() if isinstance(dlpack, Tensor) else borrowed(_import(source, place))
    as_dtype(shared.dtype)
    is_read_only = place == CPU and not shared._data.flags.writeable
    result = to(shared, device=device, copy=bool(copy) or is_read_only)
    if copy is False and result is not shared:
        raise BufferError("from_dlpack must copy this array, which is read-only or elsewhere. Leave out copy=False.")
    return result


def _address(x: Tensor) -> int:
    """Where the first element is, in memory that `strides` describes."""
    if x.place != CPU:
        return x._data.data.ptr
    array = as_it_seems(x)
    if array is not x._data and (layout := x._shared_version().layout):
        layout.pinned = array
    return array.ctypes.data


add_methods(
    {
        "__dlpack__": _export,
        "__dlpack_device__": lambda x: x._data.__dlpack_device__(),
        "data_ptr": _address,
    }
)
