"""What every framework is asked to do, and how it is timed. Only NumPy is needed here."""

from __future__ import annotations

import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Workload(NamedTuple):
    batch: int  # A rank's.
    sample: tuple[int, ...]  # The shape of an input, or for text its number of tokens.
    classes: int
    repeats: int
    is_text: bool = False


WORKLOADS = {
    "tiny": Workload(32, (64,), 10, 1000),
    "mlp": Workload(64, (784,), 10, 100),
    "resnet": Workload(32, (3, 32, 32), 10, 30),
    "gpt": Workload(8, (128,), 512, 10, is_text=True),
    "resnet18": Workload(8, (3, 224, 224), 1000, 4),
    "mobilenet": Workload(8, (3, 224, 224), 1000, 4),
    "lstm": Workload(32, (64,), 512, 10, is_text=True),
    "gpt1024": Workload(2, (1024,), 512, 4, is_text=True),
    "maths": Workload(256, (512,), 10, 50),
}
MESSAGE_BYTES = {"all_reduce 4 KB": 4 << 10, "all_reduce 1 MB": 1 << 20, "all_reduce 25 MB": 25 << 20}
ON_GPU = os.environ.get("BENCHMARK_DEVICE") == "gpu"
BATCH_FACTOR = int(os.environ.get("BENCHMARK_BATCH_FACTOR", "1"))
LARGE_BATCH = 10  # The factor whose cost growth.py measures.
BUCKET_MB = int(os.environ.get("BENCHMARK_BUCKET_MB", "0")) or None

_MESSAGE_REPEATS = {"all_reduce 4 KB": 2000, "all_reduce 1 MB": 500, "all_reduce 25 MB": 50}
_MOST_WARM_UPS, _MOST_BATCHES = 5, 16


def _repeats(name: str) -> int:
    return max(3, WORKLOADS[name].repeats // BATCH_FACTOR) if name in WORKLOADS else _MESSAGE_REPEATS[name]


def batches(name: str, rank: int, factor: int = BATCH_FACTOR) -> list[tuple[np.ndarray, np.ndarray]]:
    generator, workload = np.random.default_rng(rank), WORKLOADS[name]
    rows = workload.batch * factor

    def batch() -> tuple[np.ndarray, np.ndarray]:
        if workload.is_text:
            text = generator.integers(workload.classes, size=(rows, workload.sample[0] + 1))
            return text[:, :-1].copy(), text[:, 1:].ravel()
        inputs = generator.standard_normal((rows, *workload.sample), np.float32)
        return inputs, generator.integers(workload.classes, size=rows)

    return [batch() for _ in range(min(_MOST_BATCHES, workload.repeats))]


def median_seconds(name: str, action: Callable[[], Any], synchronize: Callable[[], Any]) -> float:
    times, warm_ups = [], min(_MOST_WARM_UPS, max(2, _repeats(name) // 2))
    for _ in range(warm_ups + _repeats(name)):
        start = time.perf_counter()
        action()
        synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def serve(
    rank: int,
    trainer: Callable[[str], Callable[[], Any]],
    reducer: Callable[[int], Callable[[], Any]],
    wait_for_gpu: Callable[[], Any],
) -> None:
    """Run the workloads named on the command line, and leave rank 0's figures in the file named first.

    `trainer(name)` gives a function that takes one step, and `reducer(floats)` one that sums a tensor.
    The peak of memory and the time to the first step count from the start, so they are those of a job's first workload.
    """
    report, *names = sys.argv[1:]
    figures, synchronize = {}, wait_for_gpu if ON_GPU else lambda: None
    for name in names:
        action = trainer(name) if name in WORKLOADS else reducer(MESSAGE_BYTES[name] // 4)
        action()
        synchronize()
        first = time.time() - float(os.environ.get("BENCHMARK_STARTED_AT", "nan"))
        figures[name] = {"seconds": median_seconds(name, action, synchronize), "first": first, "bytes": peak_bytes()}
    if rank == 0:
        with open(report, "w") as file:
            json.dump(figures, file)
