"""Paddle's binary format for one tensor: 16 zero bytes, a length, a protobuf of dtype and shape, and the values."""

from __future__ import annotations

import math
from typing import IO, Any

import numpy as np

from ..core.dtypes import as_dtype
from ..core.tensor import Tensor
from ._arrays import Source, array_over, as_result, checked_shape, raw_bytes
from ._walk import Refusal

_PREFIX = bytes(16)
_DTYPE_FIELD, _SIZE_FIELD = 0x08, 0x10
_DTYPES = dict(enumerate(["bool", "int16", "int32", "int64", "float16", "float32", "float64"]))
_DTYPES |= {20: "uint8", 21: "int8", 22: "bfloat16"}
_CODES = {name: code for code, name in _DTYPES.items()}


def is_binary(head: bytes) -> bool:
    return head.startswith(_PREFIX) and head[20:21] == bytes([_DTYPE_FIELD])


def write(obj: Any, stream: IO[bytes]) -> None:
    if not isinstance(obj, Tensor):
        raise Refusal(f"use_binary_format is for one tensor, not a {type(obj).__name__}. Leave it out.")
    description = bytearray([_DTYPE_FIELD, _CODES[obj.dtype.name]])
    for size in obj.shape:
        description.append(_SIZE_FIELD)
        while size > 0x7F:
            description.append(size & 0x7F | 0x80)
            size >>= 7
        description.append(size)
    stream.write(_PREFIX + len(description).to_bytes(4, "little") + description)
    stream.write(raw_bytes(obj.numpy()))


def read(source: Source, return_numpy: bool) -> Tensor | np.ndarray:
    length = int.from_bytes(source.take(20)[16:], "little")
    numbers, number, shift = [], 0, 0
    for byte in source.take(min(length, 1024)):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    if length > 1024 or len(numbers) % 2 or set(numbers[2::2]) - {_SIZE_FIELD} or numbers[1] not in _DTYPES:
        raise Refusal("it is damaged, or holds a kind of binary tensor that is not supported.")
    dtype, shape = as_dtype(_DTYPES[numbers[1]]), checked_shape(numbers[3::2])
    array = array_over(source.take_buffer(math.prod(shape) * dtype.itemsize), dtype, shape)
    return as_result(array, None, return_numpy)
