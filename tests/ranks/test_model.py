"""Model on all ranks, beside a loop by hand over the whole batch."""

import itertools
import os
import warnings

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
from oarlock.io import DataLoader, DistributedBatchSampler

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


def test_parts_of_equal_length_are_not_taken_for_the_whole():
    class Part(ol.io.Dataset):
        def __init__(self):
            self.pairs = [samples(4 * SIZE)[row] for row in range(RANK, 4 * SIZE, SIZE)]

        def __getitem__(self, index):
            return self.pairs[index]

        def __len__(self):
            return 4

    assert prepared(metrics=Census()).evaluate(DataLoader(Part(), batch_size=3), verbose=0)["seen"] == 4 * SIZE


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
