"""An epoch of `Model.fit`, beside the same epoch by hand. It fails if `fit` takes over 5% longer on mlp.

launch --nproc 2 --threads 1 benchmarks/fit_cost.py [workload ...]

Both sides read the same dataset through a DataLoader. `fit` runs with its defaults, so it also reports its progress.
"""

from __future__ import annotations

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Callable

import models
import numpy as np
import workloads
from paddle_api_rank import KIT

import oarlock as ol
import oarlock.distributed as dist

BAR, TURNS = 1.05, 25
STEPS = {"tiny": 400}
USUAL_STEPS = 30


def dataset(name: str) -> ol.io.Dataset:
    batches, count = workloads.batches(name, 0), STEPS.get(name, USUAL_STEPS) * dist.get_world_size()
    chosen = [batches[number % len(batches)] for number in range(count)]
    return ol.io.TensorDataset([np.concatenate(field) for field in zip(*chosen, strict=True)])


def by_hand(name: str, data: ol.io.Dataset) -> Callable[[], float]:
    """The function runs an epoch, and returns its seconds."""
    network = models.build(name, KIT)
    model = ol.DataParallel(network) if dist.get_world_size() > 1 else network
    optimizer = ol.optimizer.AdamW(1e-3, parameters=model.parameters())
    sampler = ol.io.DistributedBatchSampler(data, workloads.WORKLOADS[name].batch, shuffle=True)
    loader = ol.io.DataLoader(data, batch_sampler=sampler)

    def epoch() -> float:
        start = time.perf_counter()
        for x, y in loader:
            ol.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            optimizer.clear_grad()
        return time.perf_counter() - start

    return epoch


class Turns(ol.callbacks.Callback):
    """Runs an epoch by hand before each of `fit`'s, so that a change in the load falls on both."""

    def __init__(self, other: Callable[[], float]) -> None:
        self._other, self._start = other, 0.0
        self.seconds: list[tuple[float, float]] = []
        self._by_hand = 0.0

    def on_epoch_begin(self, *_: object) -> None:
        if self._start:
            self.seconds.append((self._by_hand, time.perf_counter() - self._start))
        self._by_hand = self._other()
        self._start = time.perf_counter()


def measure(name: str) -> float:
    data = dataset(name)
    model, turns = ol.Model(models.build(name, KIT)), Turns(by_hand(name, data))
    model.prepare(ol.optimizer.AdamW(1e-3, parameters=model.parameters()), ol.nn.functional.cross_entropy)
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        model.fit(data, batch_size=workloads.WORKLOADS[name].batch, epochs=TURNS + 2, callbacks=turns)
    pairs = turns.seconds[1:]
    ratio = statistics.median(ours / theirs for theirs, ours in pairs)
    if dist.get_rank() == 0:
        hand, fit = (1e3 * statistics.median(each) / STEPS.get(name, USUAL_STEPS) for each in zip(*pairs, strict=True))
        bar = f" (bar: {BAR})" if name == "mlp" else ""
        print(f"{name:6}  by hand {hand:.3f} ms a step, fit {fit:.3f} ms: {ratio:.3f} times{bar}")
    return ratio


def main(*names: str) -> None:
    if dist.get_world_size() > 1:
        dist.init_parallel_env()
    ratios = {name: measure(name) for name in names or ("mlp", "tiny")}
    if dist.get_rank() == 0 and ratios.get("mlp", 0) > BAR:
        sys.exit("fit misses its bar.")


if __name__ == "__main__":
    main(*sys.argv[1:])
