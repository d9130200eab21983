"""The file through which a worker hands its batches to the parent.

It is a memfd, so the size of /dev/shm does not limit it and nothing is left behind. The worker writes a tensor's
memory straight into it, and the parent reads that straight into the new tensor. Its pages are used again and
again: mapping fresh ones for each batch would cost more than the copy.
"""

from __future__ import annotations

import collections
import copyreg
import io
import os
import pickle
import tempfile
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm import memfd

from ..core.dtypes import DType
from ..core.tensor import Tensor, wrap


class Parcel(NamedTuple):
    """Where a batch lies in the spool: its pickle, and then the memory of each tensor."""

    start: int
    sizes: list[int]


def _taken_apart(tensor: Tensor) -> tuple[Any, ...]:
    memory = np.require(tensor._data, requirements=["C", "W"]).reshape(-1).view(np.uint8)
    return _put_together, (pickle.PickleBuffer(memory), tensor.dtype, tensor.shape)


def _put_together(memory: np.ndarray, dtype: DType, shape: list[int]) -> Tensor:
    return wrap(memory.view(dtype).reshape(shape))


class Spool:
    """Holds up to `capacity` batches: the parent asks for one more only when it has read the oldest."""

    def __init__(self, capacity: int, in_memory: bool) -> None:
        self._file: io.FileIO
        if in_memory and (descriptor := memfd.create("batches")) is not None:
            self._file = io.FileIO(descriptor, "r+")
        else:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._maybe_unread: collections.deque[tuple[int, int]] = collections.deque(maxlen=capacity - 1)

    def write(self, batch: Any) -> Parcel:
        buffers: list[pickle.PickleBuffer] = []
        head = io.BytesIO()
        pickler = pickle.Pickler(head, 5, buffer_callback=buffers.append)
        pickler.dispatch_table = {**copyreg.dispatch_table, Tensor: _taken_apart}
        try:
            pickler.dump(batch)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(
                f"A batch leaves its worker by pickle, and this one cannot: {error}. "
                "Return arrays, lists and dicts, or define the class at the top of a module."
            ) from None
        pieces = [head.getbuffer(), *(buffer.raw() for buffer in buffers)]
        sizes = [len(piece) for piece in pieces]
        start = offset = self._reserve(sum(sizes))
        for piece in pieces:
            while piece:
                count = os.pwrite(self._file.fileno(), piece, offset)
                piece, offset = piece[count:], offset + count
        return Parcel(start, sizes)

    def _reserve(self, size: int) -> int:
        """The first gap that is wide enough."""
        start = 0
        for low, high in sorted(self._maybe_unread):
            if start + size <= low:
                break
            start = high
        self._maybe_unread.append((start, start + size))
        return start

    def read(self, parcel: Parcel) -> Any:
        pieces = [np.empty(size, np.uint8) for size in parcel.sizes]
        self._file.seek(parcel.start)
        for piece in pieces:
            rest = piece.data
            while rest:
                rest = rest[self._file.readinto(rest) :]
        return pickle.loads(pieces[0].data, buffers=pieces[1:])

    def close(self) -> None:
        self._file.close()
