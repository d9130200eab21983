"""Start one framework's job, and read its figures."""

from __future__ import annotations

import compileall
import importlib.util
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from oarlock_launch.cores import THREAD_VARIABLES, share_of_cores

HERE = Path(__file__).resolve().parent
JOB_SECONDS = 900
STATIC = "oarlock.static"  # The model and its loss inside `to_static`.
PAIRED = "oarlock.static.paired"  # The same, with compiling switched on and off in turns.
GROWING = "oarlock.growing"  # Eager, at two batch sizes in turns.
OWN_SCRIPTS = {
    "oarlock": "paddle_api_rank.py",
    STATIC: "paddle_api_rank.py",
    PAIRED: "paired_rank.py",
    GROWING: "growth_rank.py",
}

Figures = dict[str, float]  # See `workloads.serve`.


def free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def command_for(framework: str, ranks: int, peers: str, folder: str) -> list[str]:
    if framework in OWN_SCRIPTS:
        launcher = (
            [sys.executable] if ranks == 1 else [str(Path(sys.executable).with_name("launch")), "--nproc", str(ranks)]
        )
        return [*launcher, str(HERE / OWN_SCRIPTS[framework])]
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


def run_job(framework: str, names: list[str], ranks: int, peers: str = "", **settings: str) -> dict[str, Figures]:
    """Every framework gets the same threads, and talks over loopback. `settings` are environment variables."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "figures.json")
        command = [*command_for(framework, ranks, peers, folder), str(report), *names]
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        settings |= dict.fromkeys(THREAD_VARIABLES, str(share_of_cores(ranks))) | {
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "BENCHMARK_FRAMEWORK": framework,
            "BENCHMARK_STARTED_AT": repr(time.time()),
        }
        job = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=JOB_SECONDS)
        if not report.exists():
            sys.exit(f"{job.stdout[-2000:]}{job.stderr[-2000:]}\n{framework} failed. Leave it out with --frameworks.")
        return json.loads(report.read_text())


def compile_sources() -> None:
    """pip has done this for the peers. An editable install of oarlock may have no bytecode yet."""
    for package in ("oarlock", "oarlock_comm", "oarlock_launch"):
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=2)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def print_table(head: list[str], rows: list[list[str]]) -> None:
    for cells in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(cells), "|")
    print()
