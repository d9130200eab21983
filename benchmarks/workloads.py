"""What every framework is asked to do, and how it is timed. Only NumPy is needed here."""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

LAYER_WIDTHS = {"tiny": [64, 64, 64, 64, 10], "mlp": [784, 1024, 1024, 10]}
GPT_BLOCKS, GPT_WIDTH, GPT_HEADS, GPT_VOCABULARY, GPT_TOKENS = 4, 256, 4, 512, 128
BATCH = {"tiny": 32, "mlp": 64, "resnet": 32, "gpt": 8}
MESSAGE_BYTES = {"all_reduce 4 KB": 4 << 10, "all_reduce 1 MB": 1 << 20, "all_reduce 25 MB": 25 << 20}
FIRST_STEP = "first step"
ON_GPU = os.environ.get("BENCHMARK_DEVICE") == "gpu"

_WARM_UP = 5
_REPEATS = {"tiny": 1000, "mlp": 100, "resnet": 30, "gpt": 10}
_REPEATS |= {"all_reduce 4 KB": 2000, "all_reduce 1 MB": 500, "all_reduce 25 MB": 50}
_BATCHES = 16


def batches(name: str, rank: int) -> list[tuple[np.ndarray, np.ndarray]]:
    generator, rows = np.random.default_rng(rank), BATCH[name]

    def batch() -> tuple[np.ndarray, np.ndarray]:
        if name == "gpt":
            text = generator.integers(GPT_VOCABULARY, size=(rows, GPT_TOKENS + 1))
            return text[:, :-1].copy(), text[:, 1:].ravel()
        shape = (3, 32, 32) if name == "resnet" else LAYER_WIDTHS[name][:1]
        return generator.standard_normal((rows, *shape), np.float32), generator.integers(10, size=rows)

    return [batch() for _ in range(_BATCHES)]


def median_seconds(name: str, action: Callable[[], Any], synchronize: Callable[[], Any]) -> float:
    times = []
    for _ in range(_WARM_UP + _REPEATS[name]):
        start = time.perf_counter()
        action()
        synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[_WARM_UP:])


def serve(
    rank: int,
    trainer: Callable[[str], Callable[[], Any]],
    reducer: Callable[[int], Callable[[], Any]],
    wait_for_gpu: Callable[[], Any],
) -> None:
    """Run the workloads named on the command line, and leave rank 0's seconds in the file named first.

    `trainer(name)` gives a function that takes one step, and `reducer(floats)` one that sums a tensor.
    """
    report, *names = sys.argv[1:]
    seconds, synchronize = {}, wait_for_gpu if ON_GPU else lambda: None
    for name in names:
        if name == FIRST_STEP:
            trainer("tiny")()
            synchronize()
            seconds[name] = time.time() - float(os.environ["BENCHMARK_STARTED_AT"])
        else:
            action = trainer(name) if name in BATCH else reducer(MESSAGE_BYTES[name] // 4)
            seconds[name] = median_seconds(name, action, synchronize)
    if rank == 0:
        with open(report, "w") as file:
            json.dump(seconds, file)
