"""One rank that trains one model compiled and eagerly in turns, so that both meet the same memory and noise."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from paddle_api_rank import trainer
from workloads import WORKLOADS

import oarlock as ol

_MOST_PAIRS = 2000  # A model that is nearly all products gains a hundredth, and 200 pairs differ by as much.


def _turn(step: Callable[[], None], is_compiled: bool, steps: int) -> float:
    ol.jit.enable_to_static(is_compiled)
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return time.perf_counter() - start


def gain(name: str) -> float:
    """The median over pairs of turns. Each side goes first in every other pair."""
    step, repeats = trainer(name), WORKLOADS[name].repeats
    ratios, steps = [], max(1, repeats // 50)
    for pair in range(2 + min(_MOST_PAIRS, 15 * repeats)):
        seconds = {side: _turn(step, side, steps) for side in ((True, False) if pair % 2 else (False, True))}
        ratios.append(seconds[False] / seconds[True])
    return statistics.median(ratios[2:])


if __name__ == "__main__":
    ol.distributed.init_parallel_env()
    report, *names = sys.argv[1:]
    figures = {name: {"gain": gain(name)} for name in names}
    if ol.distributed.get_rank() == 0:
        Path(report).write_text(json.dumps(figures))
