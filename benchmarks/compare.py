"""Race oarlock against PyTorch DDP and Paddle's DataParallel, in turns, and hold the ratios against our bars.

The exit code is 1 if a bar is missed. Run it on an otherwise idle machine.
"""

from __future__ import annotations

import argparse
import compileall
import importlib.util
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from workloads import BATCH, FIRST_STEP, MESSAGE_BYTES

from oarlock_launch.cores import THREAD_VARIABLES, share_of_cores

HERE = Path(__file__).resolve().parent
FRAMEWORKS = ("oarlock", "torch", "torch.compile", "paddle")
# How many times faster than PyTorch at its best oarlock must be, with 2 ranks.
BARS = {"tiny": 4, "mlp": 2, "all_reduce 4 KB": 10, "all_reduce 1 MB": 7, "all_reduce 25 MB": 3, FIRST_STEP: 5}
IMPORT_BAR = 2  # `import oarlock` stays under this many times `import numpy`.
JOB_SECONDS = 900


def free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def command_for(framework: str, ranks: int, peers: str, folder: str) -> list[str]:
    if framework == "oarlock":
        return [str(Path(sys.executable).with_name("launch")), "--nproc", str(ranks), str(HERE / "paddle_api_rank.py")]
    if framework == "paddle":
        options = ["--host", "127.0.0.1", "--nproc_per_node", str(ranks), "--log_dir", folder]
        return [peers, "-m", "paddle.distributed.launch", *options, str(HERE / "paddle_api_rank.py")]
    loopback = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", free_port()]
    return [
        peers,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        str(ranks),
        *loopback,
        str(HERE / "torch_rank.py"),
    ]


def run_job(framework: str, names: list[str], ranks: int, peers: str, device: str) -> dict[str, float]:
    """Every framework gets the same threads, and talks over loopback."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "seconds.json")
        command = [*command_for(framework, ranks, peers, folder), str(report), *names]
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        settings = dict.fromkeys(THREAD_VARIABLES, str(share_of_cores(ranks))) | {
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "BENCHMARK_DEVICE": device,
            "BENCHMARK_FRAMEWORK": framework,
            "BENCHMARK_STARTED_AT": repr(time.time()),
        }
        job = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=JOB_SECONDS)
        if not report.exists():
            sys.exit(f"{job.stdout[-2000:]}{job.stderr[-2000:]}\n{framework} failed. Leave it out with --frameworks.")
        return json.loads(report.read_text())


def import_seconds(module: str) -> float:
    program = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def compile_sources() -> None:
    """pip has done this for the peers. An editable install of oarlock may have no bytecode yet."""
    for package in ("oarlock", "oarlock_comm", "oarlock_launch"):
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=2)


def race(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """The median over the rounds, by workload and framework."""
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for round_number in range(options.rounds):
        for framework in options.frameworks:
            # Compiling changes nothing but the steps. The first step comes last, when caches are warm.
            jobs = [[*BATCH]] if framework == "torch.compile" else [[*BATCH, *MESSAGE_BYTES], [FIRST_STEP]]
            for names in filter(None, ([name for name in job if name in options.workloads] for job in jobs)):
                for name, seconds in run_job(framework, names, options.nproc, options.peers, options.device).items():
                    times[name][framework].append(seconds)
                    print(f"round {round_number + 1}: {framework}, {name}: {seconds * 1e3:.4g} ms", file=sys.stderr)
    return {name: {who: statistics.median(runs) for who, runs in row.items()} for name, row in times.items()}


def report(results: dict[str, dict[str, float]], frameworks: list[str], has_bars: bool) -> bool:
    print("| workload, in ms |", " | ".join(frameworks), "| against PyTorch | against Paddle | bar |")
    print("| --- " * (len(frameworks) + 4) + "|")
    all_met = True
    for name, row in results.items():
        best_torch = min((row[who] for who in ("torch", "torch.compile") if who in row), default=None)
        ratios = [peer and "oarlock" in row and peer / row["oarlock"] for peer in (best_torch, row.get("paddle"))]
        cells = [f"{row[who] * 1e3:.4g}" if who in row else "" for who in frameworks]
        cells += [f"{ratio:.2f}x" if ratio else "" for ratio in ratios]
        verdict = ""
        if has_bars and name in BARS and ratios[0]:
            verdict = f"{BARS[name]}x, {'met' if ratios[0] >= BARS[name] else 'MISSED'}"
            all_met &= ratios[0] >= BARS[name]
        print(f"| {name} |", " | ".join(cells), f"| {verdict} |")
    return all_met


def report_import() -> bool:
    pairs = [(import_seconds("oarlock"), import_seconds("numpy")) for _ in range(15)]
    ours, numpy = map(statistics.median, zip(*pairs, strict=True))
    met = ours < IMPORT_BAR * numpy
    print(
        f"\nimport oarlock: {ours * 1e3:.0f} ms, {ours / numpy:.2f}x import numpy's {numpy * 1e3:.0f} ms "
        f"(bar: under {IMPORT_BAR}x, {'met' if met else 'MISSED'})"
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="a Python that has torch and paddlepaddle")
    parser.add_argument("--nproc", type=int, default=2)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help="the bars are for CPUs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=list(FRAMEWORKS))
    parser.add_argument("--workloads", nargs="+", choices=[*BATCH, *MESSAGE_BYTES, FIRST_STEP], default=list(BARS))
    options = parser.parse_args()
    compile_sources()
    bars_met = report(race(options), options.frameworks, has_bars=(options.nproc, options.device) == (2, "cpu"))
    return 0 if report_import() and bars_met else 1


if __name__ == "__main__":
    sys.exit(main())
