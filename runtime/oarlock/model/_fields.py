"""A batch as a flat list of fields."""

from __future__ import annotations

import numbers
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ..ops.creation import to_tensor

_ARRAYS = (Tensor, np.ndarray)


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def flattened(batch: Any) -> list[Any]:
    """A list of strings is one field."""
    if type(batch) is list and set(map(type, batch)) == {Tensor}:
        return batch
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif not isinstance(batch, list | tuple) or (batch and all(isinstance(each, str | bytes) for each in batch)):
        return [batch]
    return [field for part in batch for field in flattened(part)]


def rows_of(fields: list[Any]) -> int:
    for field in fields:
        if isinstance(field, _ARRAYS) and (shape := field.shape):
            return shape[0]
    return len(fields[0]) if fields and isinstance(fields[0], list | tuple) else 1


def as_tensors(fields: Any) -> list[Any]:
    """What is no number, such as text, reaches the network as it is."""
    return [
        field if isinstance(field, Tensor) or not _is_numeric(field) else to_tensor(field) for field in as_list(fields)
    ]


def stacked(batches: Sequence[Any]) -> Any:
    """One output's batches as one array, or as a dict or list of arrays if that is what each batch is."""
    if isinstance(first := batches[0], Mapping):
        return {key: stacked([batch[key] for batch in batches]) for key in first}
    if isinstance(first, list | tuple) and first and all(isinstance(each, np.ndarray) for each in first):
        return [stacked(column) for column in zip(*batches, strict=True)]
    return np.concatenate([*map(np.atleast_1d, batches)])


def _is_numeric(field: Any) -> bool:
    if isinstance(field, list | tuple):
        return bool(field) and _is_numeric(field[0])
    return isinstance(field, np.ndarray | np.generic | numbers.Number)


def digest_of(fields: list[Any], digest: int = 0) -> int:
    """Of numbers, text and paths. Other objects count for nothing, since their addresses differ between ranks."""
    for field in fields:
        if isinstance(field, Tensor | np.ndarray | np.generic | numbers.Number):
            values = np.asarray(field)
            digest = digest if values.dtype.kind == "O" else zlib.crc32(values.tobytes(), digest)
        elif isinstance(field, str | bytes | list | tuple | os.PathLike):
            digest = zlib.crc32(ascii(field).encode(), digest)
    return digest


def length_of(source: Any) -> int | None:
    try:
        return len(source)
    except (TypeError, RuntimeError, NotImplementedError):
        return None
