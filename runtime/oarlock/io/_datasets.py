"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..core.random import shared_stream
from ..core.tensor import Tensor


class Dataset:
    """Subclass it, and define `__getitem__` and `__len__`."""

    def __class_getitem__(cls, sample_type: Any) -> types.GenericAlias:
        return types.GenericAlias(cls, sample_type)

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
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


def _parts(whole: Dataset, datasets: Iterable[Any]) -> list[Any]:
    """The datasets that make up `whole`, which must be iterable ones just if it is."""
    parts, name = list(datasets), type(whole).__name__
    if not parts:
        raise ValueError(f"{name} needs at least one dataset.")
    for part in parts:
        if isinstance(part, IterableDataset) != isinstance(whole, IterableDataset):
            raise TypeError(
                f"{name} cannot take a {type(part).__name__}. ChainDataset joins iterable datasets, "
                "and ConcatDataset and ComposeDataset join those with indices."
            )
    return parts


class ConcatDataset(Dataset):
    """The samples of several datasets, one dataset after another."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = _parts(self, datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> Any:
        position = range(len(self))[index]
        part = bisect.bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - self.cumulative_sizes[part - 1] if part else position]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ComposeDataset(Dataset):
    """Sample i holds the fields of every dataset's sample i."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self.datasets = _parts(self, datasets)
        lengths = [len(dataset) for dataset in self.datasets]
        if len(set(lengths)) > 1:
            raise ValueError(f"ComposeDataset needs datasets of one length, not {lengths}.")

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        samples = (dataset[index] for dataset in self.datasets)
        return tuple(field for part in samples for field in (part if isinstance(part, list | tuple) else [part]))

    def __len__(self) -> int:
        return len(self.datasets[0])


class ChainDataset(IterableDataset):
    """The samples of several iterable datasets, one dataset after another."""

    def __init__(self, datasets: Iterable[IterableDataset]) -> None:
        self.datasets = _parts(self, datasets)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


def random_split(dataset: Dataset, lengths: Sequence[float], generator: Any = None) -> list[Subset]:
    """Disjoint parts, by counts or by shares that add up to 1. Equally seeded ranks get the same parts.

    A NumPy `generator` draws the order in place of oarlock's stream.
    """
    if generator is not None and not isinstance(generator, np.random.Generator | np.random.RandomState):
        raise TypeError(f"random_split takes a NumPy generator, not {type(generator).__name__}. Leave it out.")
    total = len(dataset)
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1) and counts != [total]:
        counts = [math.floor(total * share) for share in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
    if sum(counts) != total or min(counts, default=0) < 0:
        raise ValueError(
            f"random_split needs lengths that add up to {total}, or shares that add up to 1, not {lengths}."
        )
    order = (generator or shared_stream()).permutation(total).tolist()
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [Subset(dataset, order[start:stop]) for start, stop in bounds]
