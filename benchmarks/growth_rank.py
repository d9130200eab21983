"""One rank that trains one model at two batch sizes in turns, so that both meet the same noise."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from paddle_api_rank import trainer
from workloads import LARGE_BATCH, WORKLOADS

import oarlock as ol

_LEAST_PAIRS, _MOST_PAIRS = 7, 40


def _turn(step: Callable[[], None], steps: int) -> float:
    """A step's mean time, after one that is not counted, as it finds the other size's data in the caches."""
    step()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return (time.perf_counter() - start) / steps


def growth(name: str) -> dict[str, float]:
    """The quartiles over pairs of turns, in which both sizes train on as many samples."""
    small, large = trainer(name), trainer(name, LARGE_BATCH)
    pairs = max(_LEAST_PAIRS, min(_MOST_PAIRS, WORKLOADS[name].repeats))
    small(), large()
    ratios = [_turn(large, 1) / _turn(small, LARGE_BATCH) for _ in range(pairs)]
    return dict(zip(("low", "median", "high"), statistics.quantiles(ratios), strict=True))


if __name__ == "__main__":
    ol.distributed.init_parallel_env()
    report, *names = sys.argv[1:]
    figures = {name: growth(name) for name in names}
    if ol.distributed.get_rank() == 0:
        Path(report).write_text(json.dumps(figures))
