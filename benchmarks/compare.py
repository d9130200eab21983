"""Race oarlock against PyTorch DDP and Paddle's DataParallel, in turns, and hold the ratios against our bars.

The exit code is 1 if a bar is missed. Run it on an otherwise idle machine.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import chart
import compiled_bars
import products
from jobs import STATIC, Figures, compile_sources, print_table, run_job, verdict
from workloads import MESSAGE_BYTES, WORKLOADS

from oarlock_launch.cores import share_of_cores

FRAMEWORKS = ("oarlock", STATIC, "torch", "torch.compile", "paddle")
FIRST_STEP = "tiny's first step"
# How many times faster than eager PyTorch oarlock must be with 2 ranks. All else must not be slower.
BARS = {"tiny": 6, "mlp": 2.3, "resnet": 1.6, "gpt": 1.2, FIRST_STEP: 5}
BARS |= {"all_reduce 4 KB": 10, "all_reduce 1 MB": 7, "all_reduce 25 MB": 3}
IMPORT_BAR = 2  # `import oarlock` stays under this many times `import numpy`.

Results = dict[str, dict[str, Figures]]  # By workload and framework.


def race(options: argparse.Namespace) -> Results:
    """The medians over the rounds. Each model has a job of its own, so that the peak of memory is its own."""
    messages = [name for name in options.workloads if name in MESSAGE_BYTES and options.nproc > 1]
    jobs = [[name] for name in options.workloads if name in WORKLOADS] + ([messages] if messages else [])
    runs: dict[str, dict[str, list[Figures]]] = defaultdict(lambda: defaultdict(list))
    if "tiny" in options.workloads:  # Its first step is timed with warm caches.
        for who in options.frameworks:
            run_job(who, ["tiny"], options.nproc, options.peers, BENCHMARK_DEVICE=options.device)
    for round_number in range(options.rounds):
        for names in jobs:
            for who in options.frameworks:
                if who in (STATIC, "torch.compile") and names is messages:
                    continue
                job = run_job(who, names, options.nproc, options.peers, BENCHMARK_DEVICE=options.device)
                for name, figures in job.items():
                    runs[name][who].append(figures)
                    print(
                        f"round {round_number + 1}: {who}, {name}: {figures['seconds'] * 1e3:.4g} ms", file=sys.stderr
                    )
    results = {name: {who: medians(each) for who, each in row.items()} for name, row in runs.items()}
    if "tiny" in results:
        results[FIRST_STEP] = {who: {"seconds": figures["first"]} for who, figures in results["tiny"].items()}
    return results


def medians(runs: list[Figures]) -> Figures:
    return {key: statistics.median(figures[key] for figures in runs) for key in runs[0]}


def speed_up(row: dict[str, Figures], peer: str = "torch") -> float | None:
    return row[peer]["seconds"] / row["oarlock"]["seconds"] if {peer, "oarlock"} <= row.keys() else None


def report_times(results: Results, options: argparse.Namespace) -> bool:
    peers, rows, all_met = [who for who in options.frameworks if who not in ("oarlock", STATIC)], [], True
    for name, row in results.items():
        cells = [f"{row[who]['seconds'] * 1e3:.4g}" if who in row else "" for who in options.frameworks]
        cells += [f"{ratio:.2f}x" if (ratio := speed_up(row, peer)) else "" for peer in peers]
        bar, ratio = BARS.get(name, 1) if options.nproc == 2 else 1, options.device == "cpu" and speed_up(row)
        rows.append([name, *cells, f"{bar}x, {verdict(ratio >= bar)}" if ratio else ""])
        all_met &= not ratio or ratio >= bar
    print_table(["workload, in ms", *options.frameworks, *(f"against {peer}" for peer in peers), "bar"], rows)
    return all_met


def report_resources(results: Results, options: argparse.Namespace) -> bool:
    """Peak memory, and how near the step comes to its matrix products alone."""
    rate, rows, all_met = products.sgemm_rate() * share_of_cores(options.nproc), [], True
    for name, row in results.items():
        if name in WORKLOADS and {"oarlock", "torch"} <= row.keys():
            pair, flops = (row["oarlock"], row["torch"]), products.flops_of_step(name)
            is_met = pair[0]["bytes"] <= pair[1]["bytes"]
            shares = [f"{flops / figures['seconds'] / rate:.0%}" for figures in pair]
            megabytes = [f"{figures['bytes'] / 1e6:.0f}" for figures in pair]
            rows.append([name, f"{flops / 1e9:.3g}", *shares, *megabytes, verdict(is_met)])
            all_met &= is_met
    print(f"SGEMM reaches {rate / 1e9:.0f} GFLOP/s on a rank's cores.\n")
    print_table(["workload", "GFLOP", "share of SGEMM", "torch's", "peak MB a rank", "torch's", "bar: no more"], rows)
    return all_met


def import_seconds(module: str) -> float:
    program = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def report_import() -> bool:
    pairs = [(import_seconds("oarlock"), import_seconds("numpy")) for _ in range(15)]
    ours, numpy = map(statistics.median, zip(*pairs, strict=True))
    is_met = ours < IMPORT_BAR * numpy
    print(
        f"import oarlock: {ours * 1e3:.0f} ms, {ours / numpy:.2f}x import numpy's {numpy * 1e3:.0f} ms "
        f"(bar: under {IMPORT_BAR}x, {verdict(is_met)})"
    )
    return is_met


def main() -> int:
    names = [*WORKLOADS, *MESSAGE_BYTES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="a Python that has torch and paddlepaddle")
    parser.add_argument("--nproc", type=int, default=2, help="the ranks share the cores; 1 is a plain process")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help="the bars are for CPUs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=["oarlock", "torch"])
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--chart", type=Path, help="draw the steps' ratios to eager PyTorch in this SVG file")
    options = parser.parse_args()
    if options.chart and not {"oarlock", "torch"} <= set(options.frameworks):
        parser.error("--chart needs the frameworks oarlock and torch.")
    compile_sources()
    results = race(options)
    bars = [report_times(results, options), options.device != "cpu" or report_resources(results, options)]
    if STATIC in options.frameworks and options.device == "cpu":
        bars.append(compiled_bars.report_steps(results, options))
        if "torch.compile" in options.frameworks:
            bars.append(compiled_bars.report_compiling([name for name in results if name in WORKLOADS], options))
    if options.chart:
        ratios = {name: speed_up(row) for name, row in results.items() if name in WORKLOADS}
        options.chart.write_text(chart.draw(ratios, options.nproc))
    return 0 if report_import() and all(bars) else 1


if __name__ == "__main__":
    sys.exit(main())
