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
BATCH = {"tiny": 32, "mlp": 64}
MESSAGE_BYTES = {"all_reduce 4 KB": 4 << 10, "all_reduce 1 MB": 1 << 20, "all_reduce 25 MB": 25 << 20}
FIRST_STEP = "first step"

_WARM_UP = 10
_REPEATS = {"tiny": 1000, "mlp": 100, "all_reduce 4 KB": 2000, "all_reduce 1 MB": 500, "all_reduce 25 MB": 50}
_BATCHES = 16


def batches(name: str, rank: int) -> list[tuple[np.ndarray, np.ndarray]]:
    generator, widths = np.random.default_rng(rank), LAYER_WIDTHS[name]
    shape = (BATCH[name], widths[0])
    return [
        (generator.standard_normal(shape, np.float32), generator.integers(widths[-1], size=BATCH[name]))
        for _ in range(_BATCHES)
    ]


def median_seconds(name: str, action: Callable[[], Any]) -> float:
    times = []
    for _ in range(_WARM_UP + _REPEATS[name]):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times[_WARM_UP:])


def serve(rank: int, trainer: Callable[[str], Callable[[], Any]], reducer: Callable[[int], Callable[[], Any]]) -> None:
    """Run the workloads named on the command line, and leave rank 0's seconds in the file named first.

    `trainer(name)` gives a function that takes one step, and `reducer(floats)` one that sums a tensor.
    """
    report, *names = sys.argv[1:]
    seconds = {}
    for name in names:
        if name == FIRST_STEP:
            trainer("tiny")()
            seconds[name] = time.time() - float(os.environ["BENCHMARK_STARTED_AT"])
        else:
            seconds[name] = median_seconds(name, trainer(name) if name in BATCH else reducer(MESSAGE_BYTES[name] // 4))
    if rank == 0:
        with open(report, "w") as file:
            json.dump(seconds, file)
