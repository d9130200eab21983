"""Model on all ranks, beside a loop by hand over the whole batch."""

import itertools
import os
import time
import warnings

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
from oarlock.io import DataLoader, DistributedBatchSampler
from oarlock.model import _weights

from ..fitting import Census, Epochs, Mishap, Noisy, Stream, digest, prepared, restless_network, samples
from ..support import assert_close, mlp
from .support import RANK, SIZE, assert_same_bits, assert_same_weights, several_ranks


@pytest.fixture
def folder(tmp_path):
    paths = [tmp_path]
    dist.broadcast_object_list(paths, 0)
    return paths[0]


def gathered(value):
    values = []
    dist.all_gather_object(values, value)
    return values


def by_hand(data, steps, accumulate=1, epochs=2):
    """`steps` lists the rows of each step of an epoch."""
    network = mlp(6, 5, 3)
    optimizer = ol.optimizer.Momentum(0.1, parameters=network.parameters())
    for _ in range(epochs):
        for number, rows in enumerate(steps, 1):
            x, y = (ol.to_tensor(field[list(rows)]) for field in data.tensors)
            nn.functional.cross_entropy(network(x), y).backward()
            if number % accumulate == 0 or number == len(steps):
                optimizer.step()
                optimizer.clear_grad()
    return network


def cut(count, size):
    return [range(count)[start : start + size] for start in range(0, count, size)]


SOURCES = {
    "dataset": lambda data: data,
    "loader": lambda data: DataLoader(data, batch_size=2),
    "stream": Stream,
    "list": lambda data: list(DataLoader(data, batch_size=2)),
}


@pytest.mark.parametrize(
    "source, count",
    [*itertools.product(["dataset", "stream"], [1, 4 * SIZE + 1]), ("loader", 6 * SIZE - 1), ("list", 6 * SIZE - 1)],
)
def test_uneven_data_counts_once(source, count):
    data, epochs = samples(count), Epochs()
    metrics = [ol.metric.Accuracy(), Census()] if source != "loader" else ol.metric.Accuracy()
    model, given = prepared(mlp(6, 5, 3, seed=RANK), metrics=metrics), SOURCES[source](data)
    model.fit(given, given, 2, 2, verbose=0, shuffle=False, callbacks=epochs, accumulate_grad_batches=2)
    truth = by_hand(data, cut(count, 2 * SIZE), 2)
    assert_same_weights(model.network, truth)

    x, y = map(ol.to_tensor, data.tensors)
    scores = model.evaluate(given, 2, verbose=0)
    assert_close(scores["loss"], [float(nn.functional.cross_entropy(truth(x), y))])
    assert scores["acc"] == np.mean(truth(x).numpy().argmax(1) == data.tensors[1])
    assert scores.get("seen", count) == epochs.trained[1].get("seen", count) == count
    assert gathered([epochs.trained, epochs.evaluated]) == [[epochs.trained, epochs.evaluated]] * SIZE
    assert_close(model.predict(given, 2, stack_outputs=True, verbose=0)[0], truth(x))


def test_an_epochs_scores_are_the_whole_jobs():
    class Counted(ol.metric.Accuracy):
        def reset(self):
            self.rows = 0

        def update(self, correct):
            self.rows += len(correct)

        def accumulate(self):
            return self.rows

    data = samples(4 * SIZE + 1)
    for metric in (ol.metric.Accuracy(), Counted()):
        model, epochs = prepared(rate=0.0, metrics=metric), Epochs()
        model.fit(data, data, 2, verbose=0, callbacks=epochs)
        assert epochs.trained[0]["acc"] == epochs.evaluated[0]["acc"]
        assert_close(epochs.trained[0]["mean_loss"], epochs.evaluated[0]["loss"])
    assert epochs.trained[0]["acc"] == len(data)


def test_loaders_that_are_sharded_already():
    data, model = samples(4 * SIZE + 1), prepared()
    loader = DataLoader(data, batch_sampler=DistributedBatchSampler(data, 2))
    model.fit(loader, epochs=2, verbose=0, accumulate_grad_batches=2)
    padded = [[row % len(data) for row in rows] for rows in cut(5 * SIZE, 2 * SIZE)]
    assert_same_weights(model.network, by_hand(data, padded, 2))
    assert model.evaluate(loader, verbose=0) == model.evaluate(data, 2, verbose=0)

    parts = [range(3 * rank, 3 * rank + 3 * (rank > 0) + 2 * (rank == SIZE - 1)) for rank in range(SIZE)]
    steps = [[row for part in parts for row in part[start : start + 2]] for start in range(0, len(parts[-1]), 2)]
    data = samples(3 * SIZE + 2)
    for own in (Stream(data, parts[RANK]), DataLoader(ol.io.Subset(data, parts[RANK]), batch_size=2)):
        model = prepared(metrics=Census())
        model.fit(own, batch_size=2, epochs=2, verbose=0)
        assert_same_weights(model.network, by_hand(data, steps))
        assert model.evaluate(own, 2, verbose=0)["seen"] == sum(map(len, parts))


def seen_in(data, **options):
    model = prepared(metrics=Census())
    np.random.seed(RANK)
    return model.evaluate(data, verbose=0, **options)["seen"]


class Lazy(ol.io.Dataset):
    """Nothing that it holds shows which samples it gives."""

    def __init__(self, start, noise=lambda: 0):
        data = samples(4 * SIZE)
        self.read = lambda index: (data[start + index][0] + np.float32(noise()), data[start + index][1])

    def __getitem__(self, index):
        return self.read(index)

    def __len__(self):
        return 4


@pytest.mark.filterwarnings("error")
def test_parts_of_equal_length_are_not_taken_for_the_whole():
    class Part(Lazy):
        def __init__(self):
            self.pairs = [samples(4 * SIZE)[row] for row in range(RANK, 4 * SIZE, SIZE)]
            self.read = self.pairs.__getitem__

    joined = ol.io.ConcatDataset([ol.io.Subset(samples(4 * SIZE), range(RANK, 4 * SIZE, SIZE))])
    for part, workers in [(Part(), 0), (joined, 0), (Lazy(4 * RANK), 0), (Lazy(4 * RANK), 1)]:
        assert seen_in(DataLoader(part, batch_size=3, num_workers=workers)) == 4 * SIZE

    steps = [[4 * rank + row for rank in range(SIZE) for row in rows] for rows in cut(4, 3)]
    model = prepared()
    model.fit(Lazy(4 * RANK), samples(5), 3, 2, verbose=0, shuffle=False, presharded=(True, False))
    assert_same_weights(model.network, by_hand(samples(4 * SIZE), steps))


@pytest.mark.filterwarnings("error")
def test_augmentation_does_not_make_the_whole_look_like_parts():
    unseeded = Lazy(0, lambda: np.random.default_rng().random())
    seeded = Lazy(0, lambda: seeded.generator.random())
    seeded.generator = np.random.default_rng(RANK)
    for whole in (Noisy(4), unseeded, seeded):
        assert seen_in(DataLoader(whole, batch_size=3)) == 4
    drawn = np.random.default_rng(RANK).random(5)
    assert seeded.generator.random() in drawn, "finding out must not move the dataset's generator"
    chosen = ol.io.BatchSampler(sampler=ol.io.SubsetRandomSampler([0, 2, 3, 7, 8]), batch_size=2)
    assert seen_in(DataLoader(Noisy(9), batch_sampler=chosen)) == 5


@several_ranks
def test_a_doubtful_stream_is_told_and_can_be_declared():
    same_start = Stream(samples(4 * SIZE + 1), [0, *range(RANK + 1, 4 * SIZE + 1, SIZE)])
    for stream, words, presharded, count in [
        (Stream(Noisy(7)), "agree in some fields only", False, 7),
        (same_start, "Later ones differ", True, 5 * SIZE),
    ]:
        with pytest.warns(UserWarning, match=words) as caught:
            seen_in(stream)
        assert [each.filename for each in caught] == [__file__]
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert seen_in(stream, presharded=presharded) == count


@pytest.mark.parametrize("replicas, count, size", [(None, 7, 3), (None, 5, 1), (4, 13, 3), (4, 5, 1), (4, 1, 2)])
def test_training_scores_leave_out_padding(replicas, count, size, folder):
    data = samples(count)

    def run(metric, *more):
        model, epochs = prepared(rate=0.0, metrics=metric), Epochs()
        given = data if replicas else DataLoader(data, batch_sampler=DistributedBatchSampler(data, size, shuffle=True))
        options = {"callbacks": [epochs, *more], "replicas": replicas, "checkpoint_dir": folder / type(metric).__name__}
        model.fit(given, data, size, 3, verbose=0, **options)
        return zip(epochs.trained, epochs.evaluated, strict=True)

    with pytest.raises(SystemExit):
        run(Census(), Mishap(1))
    for metric, name in [(ol.metric.Accuracy(), "acc"), (Census(), "seen")]:
        for trained, evaluated in run(metric):
            assert trained[name] == evaluated[name] and trained.get("seen", count) == count
            assert_close(trained["mean_loss"], evaluated["loss"])


def test_load_may_follow_a_slow_save_at_once(folder, monkeypatch):
    write = _weights.save
    monkeypatch.setattr(_weights, "save", lambda *args: (time.sleep(0.05), write(*args)))
    model, twin = prepared(), prepared(mlp(6, 5, 3, seed=1))
    model.save(folder / "slow")
    twin.load(folder / "slow")
    assert digest(twin) == digest(model)


@pytest.mark.parametrize("way", ["wrapped", "compiled", "sharded", "sharded, bare"])
def test_networks_and_optimizers_that_are_set_up_already(way, folder):
    network, data = mlp(6, 5, 3), samples(4 * SIZE + 1)
    given, optimizer = network, ol.optimizer.Momentum(0.1, parameters=network.parameters())
    if way == "wrapped":
        given = ol.DataParallel(network)
    elif way == "compiled":
        given = ol.jit.to_static(network)
    else:
        wrapped, optimizer, _ = dist.sharding.group_sharded_parallel(network, optimizer, "os")
        given = wrapped if way == "sharded" else network
    model = ol.Model(given)
    model.prepare(optimizer, nn.CrossEntropyLoss())
    for _ in range(2):
        model.fit(data, data, 2, verbose=0, shuffle=False, save_dir=folder if RANK == 0 else folder / "not here")
    assert_same_weights(network, by_hand(data, cut(len(data), 2 * SIZE)))
    assert sorted(os.listdir(folder)) == ["0.pdopt", "0.pdparams", "final.pdopt", "final.pdparams"]
    twin = prepared(mlp(6, 5, 3, seed=1))
    twin.load(folder / "final" if RANK == 0 else "nowhere")
    assert digest(twin) == digest(model)


def test_local_sgd_ends_each_epoch_with_one_model():
    model = ol.Model(mlp(6, 5, 3))
    optimizer = dist.LocalSGD(model.network, ol.optimizer.SGD(0.1, parameters=model.parameters()), 2)
    model.prepare(optimizer, nn.CrossEntropyLoss())
    model.fit(samples(4 * SIZE + 1), batch_size=2, verbose=0)
    assert_same_bits(model.parameters())
    assert digest(model) != digest(prepared())


def test_callbacks_decide_alike():
    class Impatient(ol.callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            self.model._optimizer.set_lr(0.1 * logs["loss"][0] + 0.01 * logs["acc"])

    model, epochs = prepared(), Epochs()
    stop = [Mishap(1, lambda: setattr(model, "stop_training", True))] * (RANK == SIZE - 1)
    model.fit(samples(6 * SIZE), batch_size=2, epochs=3, verbose=0, callbacks=[Impatient(), epochs, *stop])
    assert len(epochs.trained) == 1
    assert_same_bits(model.parameters())

    stop = [Mishap(1, lambda: setattr(model, "stop_training", True), "on_train_begin")] * (RANK == SIZE - 1)
    model.fit(samples(6 * SIZE), verbose=0, callbacks=[epochs, *stop])
    assert len(epochs.trained) == 1


@several_ranks
def test_mistakes_are_told_on_every_rank():
    model = prepared()
    with pytest.raises(ValueError, match="Give every rank the whole dataset"):
        model.fit(samples(4 + RANK), verbose=0)
    with pytest.warns(UserWarning, match="hold different samples"):
        model.evaluate(samples(4, seed=RANK), verbose=0)
    with pytest.raises(RuntimeError, match="learning rates have come apart"):
        model.fit(samples(SIZE), verbose=0, callbacks=Mishap(1, lambda: model._optimizer.set_lr(RANK), "on_epoch_end"))
    with pytest.raises(FileNotFoundError):
        model.load("nowhere")


@pytest.mark.parametrize("source", ["dataset", "sharded", "stream"])
def test_a_stop_on_one_rank_saves_all(source, folder):
    def run(name, *more):
        model, epochs, data = prepared(restless_network()), Epochs(), Noisy(10 * SIZE - 1)
        sharded = DataLoader(data, batch_sampler=DistributedBatchSampler(data, 3, shuffle=True))
        given = {"dataset": data, "sharded": sharded, "stream": Stream(data)}[source]
        options = {"accumulate_grad_batches": 2, "checkpoint_dir": folder / name, "verbose": 0}
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            model.fit(given, samples(7), 3, 2, callbacks=[epochs, *more], **options)
        return digest(model), epochs.trained, epochs.evaluated

    for stop in (Mishap(3), Mishap(1), Mishap(1, hook="on_eval_batch_end")):
        with pytest.raises(SystemExit, match="143"):
            run("broken", stop)
    assert run("broken") == run("unbroken")
