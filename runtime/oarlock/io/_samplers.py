"""The order of samples, and their split into batches and among ranks."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from ..collectives.world import get_rank, get_world_size
from ..core.random import shared_stream


def require_batch_size(batch_size: object) -> int:
    if not isinstance(batch_size, numbers.Integral) or int(batch_size) < 1:
        raise ValueError(f"batch_size is a whole number of at least 1, not {batch_size!r}.")
    return int(batch_size)


def batched(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    remaining = iter(items)
    while (batch := list(itertools.islice(remaining, size))) and (len(batch) == size or not drop_last):
        yield batch


def _batch_count(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)


class Sampler:
    """Subclass it, and define `__iter__` to yield indices."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method. Define one.")

    def __len__(self) -> int:
        return len(self.data_source)


class SequenceSampler(Sampler):
    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class RandomSampler(Sampler):
    """A new order in each pass, the same on equally seeded ranks."""

    def __init__(self, data_source: Sized, replacement: bool = False, num_samples: int | None = None) -> None:
        super().__init__(data_source)
        if num_samples is not None and (num_samples < 1 or (num_samples > len(data_source) and not replacement)):
            raise ValueError(f"Cannot draw {num_samples} of {len(data_source)} samples with replacement={replacement}.")
        self.replacement, self._num_samples = replacement, num_samples

    def __iter__(self) -> Iterator[int]:
        stream, total = shared_stream(), len(self.data_source)
        order = stream.integers(total, size=len(self)) if self.replacement else stream.permutation(total)[: len(self)]
        return iter(order.tolist())

    def __len__(self) -> int:
        return self._num_samples or len(self.data_source)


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
        if dataset is not None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        self.sampler, self.batch_size, self.drop_last = sampler, require_batch_size(batch_size), drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batched(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return _batch_count(len(self.sampler), self.batch_size, self.drop_last)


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

    @property
    def num_samples(self) -> int:
        """How many samples each rank gets."""
        return -(-len(self.dataset) // self.nranks)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.num_samples * self.nranks)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        whole = self.batch_size * self.nranks
        for start in range(0, len(self) * whole, whole):
            yield order[start : start + whole].reshape(self.nranks, -1)[self.local_rank].tolist()

    def __len__(self) -> int:
        return _batch_count(self.num_samples, self.batch_size, self.drop_last)
