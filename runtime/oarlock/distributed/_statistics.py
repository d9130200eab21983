"""BatchNorm's running statistics, which travel behind the gradients so that all ranks hold one model."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock_comm.transport import BucketSpec

from ..core.dtypes import float64
from ..core.place import Array, Place
from ..core.tensor import Tensor


class Statistics:
    """One bucket for each place. It is float64, so that the mean of equal values is that value again."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._tensors = [parameter for parameter in parameters if getattr(parameter, "_is_running_statistic", False)]
        self._groups: dict[Place, list[Tensor]] = {}

    def lay_out(self) -> list[BucketSpec]:
        self._groups = {}
        for tensor in self._tensors:
            self._groups.setdefault(tensor.place, []).append(tensor)
        return [(float64, sum(t.size for t in group), place._namespace) for place, group in self._groups.items()]

    def _buckets(self, arrays: Sequence[Array]) -> zip[tuple[tuple[Place, list[Tensor]], Array]]:
        return zip(self._groups.items(), arrays[len(arrays) - len(self._groups) :], strict=True)

    def send(self, arrays: Sequence[Array]) -> int:
        """Copy the statistics into the last of `arrays`, and return how many of those that took."""
        for (place, group), array in self._buckets(arrays):
            array[...] = place._namespace.concatenate([tensor._data.ravel() for tensor in group])
        return len(self._groups)

    def receive(self, arrays: Sequence[Array]) -> None:
        """No version changes: a statistic that differs between ranks has been written since its last use anyway."""
        for (_, group), array in self._buckets(arrays):
            start = 0
            for tensor in group:
                tensor._data[...] = array[start : start + tensor.size].reshape(tensor._data.shape)
                start += tensor.size
