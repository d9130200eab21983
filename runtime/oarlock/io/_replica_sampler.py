"""The rows of logical replicas.

An order lists a whole step: its key, and then the rows of all replicas. So it is the same on every rank, and a
checkpoint of its place suits any number of them. Each rank picks out its own rows only when it loads them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from ._datasets import IterableDataset
from ._keyed import key_of, keyed
from ._samplers import Sampler, batch_count, padded_order, require_count


class ReplicaSampler(Sampler):
    """Each replica gets what DistributedBatchSampler gives the rank of that number."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        sampler: Any,
        replicas: int,
        own: range,
        seed: Callable[[], int],
    ) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise TypeError(
                f"Replicas get their rows by index, which a {type(dataset).__name__} does not allow. Pass a Dataset "
                "with __getitem__ and __len__."
            )
        if shuffle and sampler is not None:
            raise ValueError("A sampler decides the order of the rows. Leave out either it or shuffle.")
        super().__init__(dataset)
        self.batch_size, self.drop_last = require_count("batch_size", batch_size), drop_last
        self.sampler, self.shuffle, self.epoch = sampler, shuffle, 0
        self.replicas, self._own, self._seed = replicas, own, seed

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    @property
    def size(self) -> int:
        """The samples of an epoch, without its padding."""
        return len(self.data_source if self.sampler is None else self.sampler)

    def _rows_each(self) -> int:
        return -(-self.size // self.replicas)

    def __len__(self) -> int:
        return batch_count(self._rows_each(), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        key, total = key_of(self._seed(), "epoch", self.epoch), self._rows_each() * self.replicas
        if self.sampler is None:
            order = padded_order(len(self.data_source), total, self.shuffle, self.epoch)
        else:
            order = np.resize(self._sampled(key), total)
        self.epoch += 1
        whole = self.batch_size * self.replicas
        for step in range(len(self)):
            yield [key_of(key, step), *order[step * whole : (step + 1) * whole].tolist()]

    def _sampled(self, key: int) -> np.ndarray:
        with keyed(key, self.sampler):
            indices = list(self.sampler)
        if not all(isinstance(index, int | np.integer) for index in indices):
            raise TypeError("The sampler of replicas must give single indices into the whole dataset, not batches.")
        return np.array(indices, np.int64)

    def own_rows(self, order: Sequence[int]) -> list[tuple[int, Sequence[int]]]:
        """For each replica of this rank, the key of its augmentation and its rows."""
        size = (len(order) - 1) // self.replicas
        return [(key_of(order[0], each), order[1 + each * size : 1 + (each + 1) * size]) for each in self._own]
