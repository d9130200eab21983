"""Reading bytes without trusting a declared length, and making arrays and tensors of them."""

from __future__ import annotations

import math
import os
import sys
from typing import IO, Any

import numpy as np

from ..core.dtypes import DType, as_dtype
from ..core.place import as_place, moved
from ..core.tensor import Tensor, wrap
from ._walk import Refusal

_MOST_AXES = 64


class Source:
    """A stream that knows how much it has left, so that nothing is allocated for bytes that are not there."""

    def __init__(self, stream: IO[bytes]) -> None:
        start = stream.tell()
        self._stream = stream
        stream.seek(0, os.SEEK_END)
        self.size = self.left = stream.tell() - start
        stream.seek(start)
        self.head = stream.read(24)
        stream.seek(start)

    def take(self, count: int) -> bytes:
        data = self._stream.read(count) if 0 <= count <= self.left else b""
        if len(data) != count:
            raise self._cut(count)
        self.left -= count
        return data

    def take_buffer(self, count: int) -> np.ndarray:
        """The same in writable memory, which an array can keep."""
        if not 0 <= count <= self.left:
            raise self._cut(count)
        buffer, filled = np.empty(count, np.uint8), 0
        while filled < count:
            piece = self.take(min(count - filled, 1 << 20))
            buffer[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
            filled += len(piece)
        return buffer

    def take_line(self) -> str:
        line = self._stream.readline(256)
        self.left -= len(line)
        if not line.endswith(b"\n"):
            raise self._cut(len(line) + 1)
        return line[:-1].decode("latin1")

    def _cut(self, count: int) -> Refusal:
        return Refusal(
            f"it is cut short or damaged: at byte {self.size - self.left:,} of {self.size:,} it needs {count:,} more. "
            "Copy or download it again."
        )


def checked_shape(shape: Any) -> tuple[int, ...]:
    is_short = type(shape) in (list, tuple) and len(shape) <= _MOST_AXES
    if not (is_short and all(type(size) is int and 0 <= size <= sys.maxsize for size in shape)):
        raise Refusal("it is damaged: an array's shape is not a list of sizes.")
    return tuple(shape)


def is_storable(dtype: DType) -> bool:
    """Whether its bytes are plain values. Those of objects are pointers, and those of long doubles vary by machine."""
    return dtype.kind in "biufcSU" and dtype.itemsize > 0 and dtype.char not in "gG"


def array_over(buffer: np.ndarray, dtype: DType, shape: Any, is_fortran: bool = False) -> np.ndarray:
    """The bytes in `buffer` as a C-ordered array in this machine's byte order, in the same memory if possible."""
    shape = checked_shape(shape)
    if math.prod(shape) * dtype.itemsize != buffer.size:
        raise Refusal(f"it is damaged: an array of {dtype}{list(shape)} comes with {buffer.size:,} bytes.")
    array = buffer != 0 if dtype.kind == "b" else buffer.view(dtype)
    if not dtype.isnative:
        array = array.astype(dtype.newbyteorder("="))
    if dtype.kind == "U" and array.view(np.uint32).max(initial=0) > sys.maxunicode:
        raise Refusal("it is damaged: an array of text holds characters that do not exist.")
    return np.asarray(array.reshape(shape, order="F" if is_fortran else "C"), order="C")


def is_bfloat16(array: np.ndarray) -> bool:
    return array.dtype.name == "bfloat16"


def raw_bytes(array: np.ndarray) -> Any:
    """Its elements in C order, little-endian."""
    if not is_bfloat16(array):
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def as_result(array: np.ndarray, name: str | None, return_numpy: bool) -> Tensor | np.ndarray:
    """A tensor on the current place, if one is wanted and can hold this dtype."""
    if return_numpy:
        return array
    try:
        dtype = as_dtype(array.dtype.name)
    except TypeError:
        return array
    tensor = wrap(moved(array.view(dtype), as_place(None)))
    if name:
        tensor.name = name
    return tensor
