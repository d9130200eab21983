"""Datasets and loaders for the tests of resuming."""

import itertools
import random

import numpy as np

import oarlock as ol
import oarlock.distributed as dist
from oarlock import io

SIZE = 11


def noise():
    return [random.random(), np.random.rand(), ol.rand([1], "float64").item()]


class Numbers(io.Dataset):
    def __init__(self, size=SIZE):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return int(index)


class Augmented(Numbers):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(1)

    def __getitem__(self, index):
        return np.array([index, self.generator.random(), *noise()])


class Stream(io.IterableDataset):
    """Shuffles by a count of its own passes. Its workers' shares are uneven."""

    def __init__(self):
        self.passes = 0

    def __iter__(self):
        order, info = np.random.default_rng(self.passes).permutation(SIZE), io.get_worker_info()
        for index in order if info is None else np.split(order, [2])[info.id]:
            yield np.array([index, random.random()])
        self.passes += 1


def batches_of(sampler):
    return {"batch_sampler": io.BatchSampler(sampler=sampler, batch_size=3)}


def indices(batches):
    return [index for batch in batches for index in batch.tolist()]


def resumed(folder, loader, batches=None):
    """Restore, take some batches or the whole pass, and save."""
    keeper = dist.Checkpointer(folder, loader=loader)
    step = keeper.restore()
    seen = indices(itertools.islice(loader, batches))
    keeper.save(step + 1)
    return seen


def distributed(size=SIZE, batch_size=3, *place, **options):
    data = Numbers(size)
    return io.DataLoader(
        data, batch_sampler=io.DistributedBatchSampler(data, batch_size, *place, shuffle=True, **options)
    )
