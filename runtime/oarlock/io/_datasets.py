"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..core.random import shared_stream
from ..core.tensor import Tensor


class Dataset:
    """Subclass it, and define `__getitem__` and `__len__`."""

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__ method. Define one.")

    def __len__(self) -> int:
        # A TypeError, as for any object without a length, so that list() still iterates over it.
        raise TypeError(f"{type(self).__name__} has no __len__ method.")


class IterableDataset(Dataset):
    """Subclass it, and define `__iter__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method. Define one.")


class TensorDataset(Dataset):
    """Sample i is row i of each tensor or array."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        if not isinstance(tensors, list | tuple):
            raise TypeError("TensorDataset takes a list of tensors. Write TensorDataset([x]).")
        lengths = [len(tensor) for tensor in tensors]
        if len(set(lengths)) != 1:
            raise ValueError(f"TensorDataset needs tensors with equally many rows, not {lengths}.")
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset):
    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset):
    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = list(datasets)
        self._starts = [0, *itertools.accumulate(map(len, self.datasets))]

    def __getitem__(self, index: int) -> Any:
        position = range(len(self))[index]
        part = bisect.bisect_right(self._starts, position) - 1
        return self.datasets[part][position - self._starts[part]]

    def __len__(self) -> int:
        return self._starts[-1]


def random_split(dataset: Dataset, lengths: Sequence[float]) -> list[Subset]:
    """Disjoint parts, by counts or by shares that add up to 1. Equally seeded ranks get the same parts."""
    total = len(dataset)
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1) and counts != [total]:
        counts = [math.floor(total * share) for share in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
    if sum(counts) != total or min(counts) < 0:
        raise ValueError(
            f"random_split needs lengths that add up to {total}, or shares that add up to 1, not {lengths}."
        )
    order = shared_stream().permutation(total).tolist()
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [Subset(dataset, order[start:stop]) for start, stop in bounds]
