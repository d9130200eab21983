"""BatchNorm's running statistics, which travel behind the gradients so that all ranks hold one model."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from oarlock_comm.transport import Buckets, BucketSpec

from ..core.dtypes import float64
from ..core.place import Array, Place
from ..core.tensor import Tensor


class Statistics:
    """One bucket for each place. It is float64, so that the mean of equal values is that value again."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._tensors = [parameter for parameter in parameters if getattr(parameter, "_is_running_statistic", False)]
        self._groups: dict[Place, list[Tensor]] = {}
        self._seats: list[tuple[Tensor, Array]] = []  # Each statistic, and its part of a bucket.

    def lay_out(self) -> list[BucketSpec]:
        self._groups = {}
        for tensor in self._tensors:
            self._groups.setdefault(tensor.place, []).append(tensor)
        return [(float64, sum(t.size for t in group), place._namespace) for place, group in self._groups.items()]

    def take_memory(self, arrays: Sequence[Array]) -> None:
        """`arrays` are the buckets that `lay_out` asked for."""
        self._seats = []
        for group, array in zip(self._groups.values(), arrays, strict=True):
            starts = itertools.accumulate((tensor.size for tensor in group), initial=0)
            for tensor, start in zip(group, starts, strict=False):
                self._seats.append((tensor, array[start : start + tensor.size].reshape(tensor._data.shape)))

    def send(self, buckets: Buckets, counts: bool = True) -> None:
        """Start the last of `buckets`, which are these. A rank that does not count sends zeros."""
        for tensor, seat in self._seats:
            seat[...] = tensor._data if counts else 0
        for _ in self._groups:
            buckets.start_next()

    def receive(self) -> None:
        """No version changes: a statistic that differs between ranks has been written since its last use anyway."""
        for tensor, seat in self._seats:
            tensor._data[...] = seat
