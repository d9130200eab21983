"""oarlock against itself: the first step with an empty and a warm cache of kernels, and ten times the batch.

The exit code is 1 if a bar is missed. Run it on an otherwise idle machine.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile

from jobs import GROWING, Figures, compile_sources, print_table, run_job, verdict
from workloads import LARGE_BATCH, WORKLOADS

COLD_SECONDS, WARM_SECONDS = 20, 2
HAVE_START_BARS = ("resnet", "gpt")


def measure(name: str, ranks: int, cache: str, factor: int) -> Figures:
    return run_job("oarlock", [name], ranks, NUMBA_CACHE_DIR=cache, BENCHMARK_BATCH_FACTOR=str(factor))[name]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nproc", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="of the warm start")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    compile_sources()
    rows, all_met = [], True
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as cache:
            cold = measure(name, options.nproc, cache, 1)
            smalls = [measure(name, options.nproc, cache, 1) for _ in range(options.rounds)]
            large = measure(name, options.nproc, cache, LARGE_BATCH)
        warm = statistics.median(small["first"] for small in smalls)
        starts = name not in HAVE_START_BARS or (cold["first"] <= COLD_SECONDS and warm <= WARM_SECONDS)
        times, memory = run_job(GROWING, [name], options.nproc)[name], large["bytes"] / smalls[0]["bytes"]
        scales = max(times["median"], memory) <= LARGE_BATCH
        cells = [f"{cold['first']:.1f}", f"{warm:.2f}", verdict(starts) if name in HAVE_START_BARS else ""]
        growth = "{median:.1f}x ({low:.1f}-{high:.1f})".format(**times)
        rows.append([name, *cells, growth, f"{memory:.1f}x", verdict(scales)])
        all_met &= starts and scales
    starting = ["first step, empty cache, in s", "warm", f"bars: {COLD_SECONDS}, {WARM_SECONDS}"]
    print_table(
        ["workload", *starting, f"time at {LARGE_BATCH}x the batch (quartiles)", "memory", f"bar: {LARGE_BATCH}x"], rows
    )
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
