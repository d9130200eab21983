"""Datasets, samplers and the loader, beyond the conformance suite."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import io
from oarlock.vision.datasets import Digits


def test_digits_are_the_whole_uci_table():
    train, test = Digits(), Digits("test", transform=lambda image: image.reshape(8, 8))
    assert (len(train), len(test)) == (1438, 359)
    counts = np.bincount(np.concatenate([train.labels, test.labels]))
    assert counts.tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]
    image, label = train[0]
    assert (image[:8] * 16).tolist() == [0, 0, 5, 13, 9, 1, 0, 0] and label == 0
    images, labels = next(iter(io.DataLoader(test, batch_size=5)))
    assert (images.shape, images.dtype, labels.shape, labels.dtype) == ([5, 8, 8], ol.float32, [5], ol.int64)
    with pytest.raises(ValueError, match="'train' or 'test'"):
        Digits("valid")


@pytest.mark.parametrize("size, ranks", [(24, 3), (10, 4), (2, 5), (0, 2)])
def test_the_ranks_batches_make_up_the_whole_batch(size, ranks):
    data = range(size)
    samplers = [io.DistributedBatchSampler(data, 2, ranks, rank, shuffle=True) for rank in range(ranks)]
    shares = [list(sampler) for sampler in samplers]
    assert {len(share) for share in shares} == {len(samplers[0])}
    steps = [[index for batch in step for index in batch] for step in zip(*shares)]
    assert {index for step in steps for index in step} == set(data)
    if size % ranks == 0:
        assert steps == list(io.DistributedBatchSampler(data, 2 * ranks, 1, 0, shuffle=True))


def test_nested_samples_and_iterable_datasets():
    class Stream(io.IterableDataset):
        def __iter__(self):
            return ({"x": (np.float32([i]), "name"), "y": ol.to_tensor(i)} for i in range(5))

    batches = list(io.DataLoader(Stream(), batch_size=2, drop_last=True))
    assert len(batches) == 2 and batches[1]["y"].tolist() == [2, 3]
    assert batches[1]["x"][0].tolist() == [[2], [3]] and batches[1]["x"][1] == ["name", "name"]


def test_splitting_and_joining_keep_every_sample():
    data = io.TensorDataset([ol.arange(10)])
    parts = io.random_split(data, [0.75, 0.25])
    assert [len(part) for part in parts] == [8, 2]
    assert sorted(int(row[0]) for row in io.ConcatDataset(parts)) == list(range(10))
    with pytest.raises(ValueError, match="add up to 10"):
        io.random_split(data, [3, 3])


def test_ragged_samples_name_the_cure():
    with pytest.raises(ValueError, match=r"\(1,\), \(2,\).*collate_fn"):
        list(io.DataLoader([np.ones(1), np.ones(2)], batch_size=2))
