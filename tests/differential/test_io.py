"""Datasets, samplers and the loader."""

import collections

import numpy as np
import pytest

from .support import integers, normal

Pair = collections.namedtuple("Pair", "left right")

SAMPLES = {
    "array": lambda fw, i: normal(2, 3, seed=i),
    "numbers": lambda fw, i: (i, i / 2, i > 1, np.float32(i), np.array(i, "int32")),
    "tensors": lambda fw, i: [fw.to_tensor(normal(2, seed=i)), fw.to_tensor(i)],
    "nested": lambda fw, i: {"x": Pair(normal(2, seed=i, dtype="float64"), [i, i]), "name": f"n{i}"},
}


def dataset(fw, sample=lambda fw, i: np.array([i]), size=5):
    class Samples(fw.io.Dataset[object]):
        def __getitem__(self, index):
            return sample(fw, index)

        def __len__(self):
            return size

    return Samples()


def stream(fw, size=5):
    class Stream(fw.io.IterableDataset):
        def __iter__(self):
            return (np.array([i]) for i in range(size))

    return Stream()


@pytest.mark.parametrize("batch_size", [2, None])
@pytest.mark.parametrize("kind", SAMPLES)
def test_collation(compare, kind, batch_size):
    def case(fw):
        loader = fw.io.DataLoader(dataset(fw, SAMPLES[kind]), batch_size=batch_size)
        return len(loader), loader.batch_size, [batch for batch in loader]  # noqa: C416

    compare(case)


@pytest.mark.parametrize(
    "call",
    [
        "DataLoader(data, None, fw.CPUPlace(), True, None, 2, False, True)",
        "DataLoader(data, places=['cpu'], return_list=False, use_buffer_reader=False, timeout=9)",
        "DataLoader(data, batch_size=2, collate_fn=lambda rows: {'n': len(rows), 'x': (np.hstack(rows), None)})",
        "DataLoader(data, batch_size=None, collate_fn=lambda row: row * 2)()",
        "DataLoader(data, batch_sampler=[[4, 0], [1]])",
        "DataLoader(data, batch_sampler=BatchSampler(sampler=[3, 2, 1], batch_size=2))",
        "DataLoader(data, batch_size=2, num_workers=2, use_shared_memory=False)",
        "DataLoader(stream, batch_size=2)",
        "DataLoader(stream, batch_size=2, drop_last=True)",
        "DataLoader(ChainDataset([stream, stream]), batch_size=None)",
        "DataLoader(ComposeDataset([data, TensorDataset([x, y])]), batch_size=3)",
        "DataLoader(ConcatDataset([data, Subset(data, []), Subset(data, [4, 1])]), batch_size=4)",
        "DataLoader(TensorDataset([x, y, y.numpy()]), batch_size=2)",
        "DataLoader(Subset(Subset(TensorDataset([x, y]), [4, -2, 0]), [2, 1]), batch_size=2)",
        "SequenceSampler(data)",
        "RandomSampler(data, num_samples=3, generator=iter([4, 4, 1, 0]))",
        "WeightedRandomSampler([0, 3, 0], 4)",
        "WeightedRandomSampler(np.array([0.0, 0.5]), 1, replacement=False)",
        "SubsetRandomSampler([3])",
        "BatchSampler(data, batch_size=2, drop_last=True)",
        "DistributedBatchSampler(data, 2, 3, 2, shuffle=True)",
        "DistributedBatchSampler(data, 2, num_replicas=2, rank=1, drop_last=True)",
    ],
)
def test_iteration(compare, call):
    def case(fw, x, y):
        names = {"fw": fw, "np": np, "data": dataset(fw), "stream": stream(fw), "x": x, "y": y}
        return [item for item in eval(call, vars(fw.io) | names)]  # noqa: C416

    compare(case, normal(5, 2), integers(0, 9, 5))


def test_attributes(compare):
    def case(fw):
        io, data = fw.io, dataset(fw)
        ranks, joined = io.DistributedBatchSampler(data, 2, 3, 1), io.ConcatDataset([data, data])
        loader = io.DataLoader(data, batch_sampler=ranks)
        return (
            [ranks.num_samples, ranks.total_size, ranks.nranks, ranks.local_rank, ranks.epoch, ranks.shuffle],
            [loader.batch_size, loader.num_workers, loader.auto_collate_batch, len(iter(loader)), len(loader.places)],
            [joined.cumulative_sizes, joined[-1], io.RandomSampler(data).num_samples, io.get_worker_info()],
            [len(part) for shares in ([0.5, 0.3, 0.2], [2, 3], [1]) for part in io.random_split(data, shares)],
        )

    compare(case)
