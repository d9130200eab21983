"""What the tests of Model share: a small task, and runs that can be stopped anywhere."""

import collections
import hashlib
import os
import signal

import numpy as np

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn

from .support import mlp, normal


def samples(count, seed=0):
    x = normal(count, 6, seed=seed)
    return ol.io.TensorDataset([x, x[:, :3].argmax(1)])


class Noisy(ol.io.Dataset):
    """With augmentation from NumPy's global generator."""

    def __init__(self, count, seed=0):
        self.rows = samples(count, seed)

    def __getitem__(self, index):
        x, y = self.rows[index]
        return np.asarray(x) + np.random.normal(0, 0.1, 6).astype("float32"), y

    def __len__(self):
        return len(self.rows)


class Stream(ol.io.IterableDataset):
    def __init__(self, dataset, indices=None):
        self.rows, self.indices = dataset, range(len(dataset)) if indices is None else indices

    def __iter__(self):
        return (self.rows[index] for index in self.indices)


class Census(ol.metric.Metric):
    """It has neither `merge` nor `state_dict`. Its score is how many samples it has seen."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.classes = collections.defaultdict(int)

    def update(self, _scores, labels):
        for label in labels.tolist():
            self.classes[label] += 1

    def accumulate(self):
        return sum(self.classes.values())

    def name(self):
        return "seen"


def prepared(network=None, rate=0.1, metrics=None, **options):
    model = ol.Model(mlp(6, 5, 3) if network is None else network)
    optimizer = ol.optimizer.Momentum(rate, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), ol.metric.Accuracy() if metrics is None else metrics, **options)
    return model


def restless_network():
    ol.seed(0)
    np.random.seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1D(8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, 3))


def digest(model):
    return hashlib.sha256(b"".join(each.numpy().tobytes() for each in model.network.state_dict().values())).hexdigest()


class Epochs(ol.callbacks.Callback):
    """The logs of each epoch and evaluation."""

    def __init__(self):
        self.trained, self.evaluated = [], []

    def on_epoch_end(self, epoch, logs=None):
        self.trained.append(logs)

    def on_eval_end(self, logs=None):
        self.evaluated.append(logs)

    def state_dict(self):
        return {"trained": self.trained, "evaluated": self.evaluated}

    def set_state_dict(self, state):
        self.trained, self.evaluated = state["trained"], state["evaluated"]


class Crash(Exception):
    pass


def crash():
    raise Crash


def terminate_last_rank():
    if dist.get_rank() == dist.get_world_size() - 1:
        os.kill(os.getpid(), signal.SIGTERM)


class Mishap(ol.callbacks.Callback):
    """Calls `action` on the `count`th call of a hook."""

    def __init__(self, count, action=terminate_last_rank, hook="on_train_batch_begin"):
        self.left, self.action = count, action
        setattr(self, hook, self.count_down)

    def count_down(self, *_):
        self.left -= 1
        if self.left == 0:
            self.action()


def replicated_run(folder, *more):
    """All that must not depend on the number of ranks. The validation labels are noise, so the callbacks soon act."""
    model, epochs = prepared(restless_network(), 0.05), Epochs()
    validation = Noisy(23, seed=1)
    validation.rows = ol.io.TensorDataset([normal(23, 6, seed=1), np.arange(23) % 3])
    callbacks = [
        ol.callbacks.ReduceLROnPlateau(factor=0.5, patience=1),
        ol.callbacks.EarlyStopping(patience=3),
        ol.callbacks.CSVLogger(os.path.join(folder, "log.csv")),
        epochs,
        *more,
    ]
    options = {"accumulate_grad_batches": 2, "replicas": 4, "checkpoint_dir": folder, "verbose": 0}
    model.fit(Noisy(58), validation, 3, 30, callbacks=callbacks, **options)
    with open(os.path.join(folder, "log.csv")) as table:
        scores = [[logs["loss"], logs["acc"]] for logs in epochs.evaluated]
        return {"digest": digest(model), "table": table.read(), "logs": [epochs.trained, scores]}
