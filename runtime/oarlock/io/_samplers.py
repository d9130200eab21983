"""The order of samples, and their split into batches and among ranks."""

from __future__ import annotations

import dataclasses
import itertools
import numbers
import types
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from ..collectives.world import get_rank, get_world_size
from ..core.random import shared_stream
from ._datasets import IterableDataset


def require_count(name: str, count: object, least: int = 1) -> int:
    if not isinstance(count, numbers.Integral) or int(count) < least:
        raise ValueError(f"{name} is a whole number of at least {least}, not {count!r}.")
    return int(count)


def batched(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    remaining = itertools.chain(items)  # It calls `__iter__` once, whereas `islice` would for every batch.
    while (batch := list(itertools.islice(remaining, size))) and (len(batch) == size or not drop_last):
        yield batch


def batch_count(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)


def padded_order(size: int, padded_size: int, shuffle: bool, epoch: int) -> np.ndarray:
    """The indices of all ranks in one epoch. Checkpoints count on this order, so it must never change."""
    order = np.resize(np.arange(size), padded_size)
    if shuffle:
        np.random.RandomState(epoch).shuffle(order)
    return order


class _Derived:
    """An attribute that is computed on each read, unless a subclass has assigned to it."""

    def __init__(self, compute: Callable[[Any], int]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, _owner: type | None = None) -> Any:
        return self if instance is None else self._compute(instance)


class Sampler:
    """Subclass it, and define `__iter__` to yield indices."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __class_getitem__(cls, index_type: Any) -> types.GenericAlias:
        return types.GenericAlias(cls, index_type)

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method. Define one.")

    def __len__(self) -> int:
        return len(self.data_source)


class SequenceSampler(Sampler):
    """The indices in order."""

    def __init__(self, data_source: Sized) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))


@dataclasses.dataclass
class _Tally:
    count: int = 0


class RandomSampler(Sampler):
    """A new order in each pass, the same on equally seeded ranks.

    `generator`, an iterator of indices, takes the place of the random draws.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        if num_samples is not None and require_count("num_samples", num_samples) > len(data_source) and not replacement:
            raise ValueError(f"Cannot draw {num_samples} of {len(data_source)} samples. Pass replacement=True.")
        if generator is not None and not isinstance(generator, Iterator):
            raise TypeError(f"RandomSampler's generator is an iterator of indices, not {type(generator).__name__}.")
        self.replacement, self._num_samples, self.generator = replacement, num_samples, generator
        # How many indices `generator` should have given, which a checkpoint restores, and how many it has.
        self._drawn, self._given = 0, _Tally()

    @_Derived
    def num_samples(self) -> int:
        """How many indices a pass gives."""
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return itertools.islice(self._generated(self.generator), len(self))
        stream, total = shared_stream(), len(self.data_source)
        order = stream.integers(total, size=len(self)) if self.replacement else stream.permutation(total)[: len(self)]
        return iter(order.tolist())

    def _generated(self, generator: Iterator[int]) -> Iterator[int]:
        for index in generator:
            self._given.count += 1
            if self._given.count > self._drawn:
                self._drawn += 1
                yield index

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler):
    """The given indices, in a new order in each pass."""

    def __init__(self, indices: Sequence[int]) -> None:
        if len(indices) == 0:
            raise ValueError("SubsetRandomSampler needs at least one index.")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return iter([self.indices[position] for position in RandomSampler(self.indices)])

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler):
    """Indices drawn in proportion to `weights`. Each row of a matrix of weights gives `num_samples` of them."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        self.weights, self.replacement = weights, replacement
        self.num_samples = require_count("num_samples", num_samples)
        self._rows()

    def _rows(self) -> np.ndarray:
        rows = np.asarray(self.weights, np.float64)
        if rows.ndim not in (1, 2):
            raise ValueError(f"WeightedRandomSampler takes a vector or a matrix of weights, not {list(rows.shape)}.")
        if (bad := rows[~np.isfinite(rows) | (rows < 0)]).size:
            raise ValueError(f"WeightedRandomSampler takes finite weights of 0 or more, not {bad[0]}.")
        rows = np.atleast_2d(rows)
        needed, positive = 1 if self.replacement else self.num_samples, np.count_nonzero(rows, axis=1).min()
        if positive < needed:
            raise ValueError(
                f"WeightedRandomSampler needs {needed} weight(s) above 0 with replacement={self.replacement}, "
                f"but got {positive}."
            )
        return rows

    def __iter__(self) -> Iterator[int]:
        choice = shared_stream().choice
        draws = [choice(row.size, self.num_samples, self.replacement, row / row.sum()) for row in self._rows()]
        return iter(np.concatenate(draws).tolist())

    def __len__(self) -> int:
        return self.num_samples * len(np.atleast_2d(self.weights))


class BatchSampler(Sampler):
    """Lists of indices, from a dataset or from a sampler."""

    def __init__(
        self,
        dataset: Sized | None = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset)
        if (dataset is None) == (sampler is None) or (shuffle and dataset is None):
            raise ValueError("BatchSampler takes either a dataset, which it may shuffle, or a sampler.")
        if isinstance(dataset, IterableDataset):
            raise TypeError("An IterableDataset has no indices to sample. Pass batch_size to the DataLoader instead.")
        if dataset is not None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        self.sampler, self.shuffle, self.drop_last = sampler, shuffle, drop_last
        self.batch_size = require_count("batch_size", batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        return batched(iter(self.sampler), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)


class DistributedBatchSampler(BatchSampler):
    """This rank's batches. Each step's batches together are one batch of `num_replicas * batch_size` samples.

    The first samples are repeated until all ranks get equally many. As in Paddle, the shuffled order depends
    on the epoch alone, which advances with each pass.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, batch_size=batch_size, drop_last=drop_last)
        self.dataset, self.shuffle, self.epoch = dataset, shuffle, 0
        self.nranks = get_world_size() if num_replicas is None else num_replicas
        self.local_rank = get_rank() if rank is None else rank
        if not 0 <= self.local_rank < self.nranks:
            raise ValueError(
                f"rank must be from 0 to num_replicas - 1, but they are {self.local_rank} and {self.nranks}."
            )

    @_Derived
    def num_samples(self) -> int:
        """How many samples each rank gets."""
        return -(-len(self.dataset) // self.nranks)

    @_Derived
    def total_size(self) -> int:
        """How many samples all ranks get together."""
        return self.num_samples * self.nranks

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's shuffle. Without this call, each pass moves on to the next epoch's."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = padded_order(len(self.dataset), self.total_size, self.shuffle, self.epoch)
        if self.shuffle:
            self.epoch += 1
        whole = self.batch_size * self.nranks
        for start in range(0, len(self) * whole, whole):
            yield order[start : start + whole].reshape(self.nranks, -1)[self.local_rank].tolist()

    def __len__(self) -> int:
        return batch_count(self.num_samples, self.batch_size, self.drop_last)


class DistributedEvalSampler(DistributedBatchSampler):
    """This rank's batches, in order, with every sample on exactly one rank.

    Ranks may get different numbers of batches, or none, so the loop over them must not communicate.
    """

    def __init__(
        self, dataset: Sized, batch_size: int, num_replicas: int | None = None, rank: int | None = None
    ) -> None:
        super().__init__(dataset, batch_size, num_replicas, rank)

    def _share(self) -> range:
        return range(self.local_rank, len(self.dataset), self.nranks)

    @_Derived
    def num_samples(self) -> int:
        """How many samples this rank gets."""
        return len(self._share())

    @_Derived
    def total_size(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[list[int]]:
        return batched(self._share(), self.batch_size, drop_last=False)
