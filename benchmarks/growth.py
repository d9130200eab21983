"""oarlock against itself: the first step with an empty and a warm cache of kernels, and ten times the batch.

The exit code is 1 if a bar is missed. Run it on an otherwise idle machine.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile

from jobs import Figures, compile_sources, print_table, run_job, verdict
from workloads import WORKLOADS

COLD_SECONDS, WARM_SECONDS, FACTOR = 20, 2, 10
HAVE_START_BARS = ("resnet", "gpt")


def measure(name: str, ranks: int, cache: str, factor: int) -> Figures:
    return run_job("oarlock", [name], ranks, NUMBA_CACHE_DIR=cache, BENCHMARK_BATCH_FACTOR=str(factor))[name]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nproc", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    compile_sources()
    rows, all_met = [], True
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as cache:
            cold = measure(name, options.nproc, cache, 1)
            rounds = [
                [measure(name, options.nproc, cache, each) for each in (1, FACTOR)] for _ in range(options.rounds)
            ]
        warm = statistics.median(small["first"] for small, _ in rounds)
        starts = name not in HAVE_START_BARS or (cold["first"] <= COLD_SECONDS and warm <= WARM_SECONDS)
        growth = [statistics.median(large[key] / small[key] for small, large in rounds) for key in ("seconds", "bytes")]
        cells = [f"{cold['first']:.1f}", f"{warm:.2f}", verdict(starts) if name in HAVE_START_BARS else ""]
        rows.append([name, *cells, *(f"{each:.1f}x" for each in growth), verdict(max(growth) <= FACTOR)])
        all_met &= starts and max(growth) <= FACTOR
    starting = ["first step, empty cache, in s", "warm", f"bars: {COLD_SECONDS}, {WARM_SECONDS}"]
    print_table(["workload", *starting, f"time at {FACTOR}x the batch", "memory", f"bar: {FACTOR}x"], rows)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
