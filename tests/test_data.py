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


def test_a_tensor_dataset_is_batched_without_indexing_each_row(monkeypatch):
    x = ol.arange(12.0).reshape([6, 2])
    x.stop_gradient = False
    data = io.Subset(io.TensorDataset([x, np.arange(6)]), [5, 0, -2])
    monkeypatch.setattr(ol.Tensor, "__getitem__", None)
    ((rows, labels),) = io.DataLoader(data, batch_size=3)
    assert rows.tolist() == [[10, 11], [0, 1], [8, 9]] and labels.tolist() == [5, 0, 4] and rows.stop_gradient
    with pytest.raises(IndexError, match="6 samples, so it has no index 6"):
        list(io.DataLoader(data.dataset, batch_sampler=[[0, 6]]))


def test_other_tensor_datasets_are_indexed_by_row():
    class Doubled(io.TensorDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)[0]

    assert next(iter(io.DataLoader(Doubled([ol.arange(3)]), batch_size=3))).tolist() == [0, 2, 4]
    assert list(io.DataLoader(io.TensorDataset([np.array(["a", "b"])]), batch_size=2)) == [[["a", "b"]]]


@pytest.mark.parametrize("options", [{}, {"batch_size": None}, {"collate_fn": lambda rows: rows[0]}], ids=",".join)
def test_a_batch_does_not_share_memory_with_the_dataset(options):
    data = np.zeros((2, 3), "float32")
    for batch in io.DataLoader(data, **options):
        batch.add_(ol.ones_like(batch))
    assert not data.any()


def test_a_feed_list_names_the_fields():
    x, y = ol.zeros([1]), ol.zeros([1])
    x.name, y.name = "x", "y"
    (feed,) = io.DataLoader([(1, 2)], [x, y], return_list=False)
    assert {name: field.tolist() for name, field in feed.items()} == {"x": [1], "y": [2]}


def test_weighted_and_subset_samplers_follow_the_seed():
    def draws():
        ol.seed(1)
        weighted = io.WeightedRandomSampler(ol.to_tensor([1.0, 0.0, 3.0]), 4000)
        return list(weighted), list(io.SubsetRandomSampler(range(10, 30)))

    weighted, subset = draws()
    assert (weighted, subset) == draws() and subset != sorted(subset) == list(range(10, 30))
    np.testing.assert_allclose(np.bincount(weighted) / 4000, [0.25, 0, 0.75], atol=0.03)
    rows = io.WeightedRandomSampler([[1, 1, 0], [0, 5, 5]], 2, replacement=False)
    assert len(rows) == 4 and sorted(rows) == [0, 1, 1, 2]


def test_random_split_takes_a_generator():
    parts = io.random_split(range(9), [4, 5], np.random.default_rng(2))
    assert [*parts[0], *parts[1]] == np.random.default_rng(2).permutation(9).tolist()


def test_a_distributed_sampler_follows_its_dataset_unless_told():
    data = [0] * 4
    sampler = io.DistributedBatchSampler(data, 1, 2, 0)
    data += [0] * 4
    assert len(sampler) == len(list(sampler)) == 4
    sampler.num_samples = 3
    assert (len(sampler), sampler.total_size) == (3, 6)


@pytest.mark.parametrize(
    "call, kind, words",
    [
        ("DataLoader([1], 32)", TypeError, "batch_size by name"),
        ("DataLoader([1], num_workers=-1)", ValueError, "num_workers is a whole number of at least 0"),
        ("DataLoader([1], prefetch_factor=0)", ValueError, "prefetch_factor"),
        ("DataLoader([1], batch_size=2.0)", ValueError, "batch_size"),
        ("DataLoader([1], timeout=-1)", ValueError, "timeout"),
        ("DataLoader([1], places=[])", ValueError, "one place"),
        ("DataLoader([1], batch_sampler=[[0]], shuffle=True)", ValueError, "batch_sampler decides"),
        ("DataLoader(IterableDataset(), shuffle=True)", ValueError, "no indices"),
        ("list(DataLoader([None]))", TypeError, "NoneType cannot be batched"),
        ("list(DataLoader([np.array(['a'])]))", TypeError, "strings and objects in a list"),
        ("BatchSampler(IterableDataset())", TypeError, "no indices"),
        ("RandomSampler([1], num_samples=2)", ValueError, "replacement=True"),
        ("RandomSampler([1], generator=np.random.default_rng())", TypeError, "iterator of indices"),
        ("WeightedRandomSampler([1, np.nan], 1)", ValueError, "not nan"),
        ("WeightedRandomSampler([1, 0], 2, False)", ValueError, "needs 2 weight"),
        ("SubsetRandomSampler([])", ValueError, "at least one"),
        ("ConcatDataset([])", ValueError, "at least one"),
        ("ConcatDataset([IterableDataset()])", TypeError, "ChainDataset joins"),
        ("ComposeDataset([[1], [1, 2]])", ValueError, "one length"),
        ("random_split([1], [1], 7)", TypeError, "NumPy generator"),
    ],
)
def test_mistakes_name_the_cure(call, kind, words):
    with pytest.raises(kind, match=words):
        eval(call, vars(io) | {"np": np})
