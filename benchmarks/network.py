"""Train across two network namespaces on a link shaped to 1 Gbit/s, beside PyTorch DDP, and fit a cost model.

It needs Linux with user namespaces and iproute2, but not root. The exit code is 1 if a bar is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cost_model
from jobs import HERE, JOB_SECONDS, Figures, print_table, verdict

from oarlock_launch.cores import THREAD_VARIABLES, share_of_cores

NEAR, FAR, LINK = "10.77.0.1", "10.77.0.2", "v0"
PAIR = f"{NEAR}:1,{FAR}:1"
RACE_ROUNDS = 3
HIDDEN_BAR = 0.6
CROSSINGS_BAR = 1.1  # Packet headers and acknowledgements come on top of the gradient.
MODELS, BUCKET_MBS = ("gpt", "mlp"), (1, 25)
_INSIDE = "BENCHMARK_HAS_NETWORK"


def shell(command: str) -> str:
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def far_host() -> Iterator[str]:
    """The command that enters it."""
    with subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; read _"], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        enter = f"nsenter -n -t {holder.pid}"
        shell(f"ip link add {LINK} type veth peer name {LINK} netns {holder.pid}")
        for there, address in (("", NEAR), (enter, FAR)):
            shell(f"{there} ip address add {address}/24 dev {LINK}")
            shell(f"{there} ip link set lo up && {there} ip link set {LINK} up")
            shell(f"{there} tc qdisc add dev {LINK} root tbf rate 1gbit burst 256kb latency 50ms")
        while not all("state UP" in shell(f"{there} ip link show {LINK}") for there in ("", enter)):
            time.sleep(0.05)
        yield enter


def run_oarlock(
    folder: Path, enter: str, hosts: str, *tasks: str, script: str = "network_rank.py", **settings: str
) -> dict[str, Any]:
    agent, report = folder / "agent", folder / "oarlock.json"
    agent.write_text(f'#!/bin/sh\n[ $1 = {FAR} ] && there="{enter}"\nshift; exec $there sh -c "$*"\n')
    agent.chmod(0o755)
    command = [Path(sys.executable).with_name("launch"), "--hosts", hosts, "--rsh", agent, HERE / script, report]
    subprocess.run(
        [*command, *tasks], check=True, stdin=subprocess.DEVNULL, timeout=JOB_SECONDS, env=os.environ | settings
    )
    return json.loads(report.read_text())


def run_torch(folder: Path, enter: str, python: str, bucket_mb: int) -> dict[str, Figures]:
    report = folder / "torch.json"
    settings = os.environ | dict.fromkeys(THREAD_VARIABLES, str(share_of_cores(2)))
    settings |= {"MASTER_ADDR": NEAR, "MASTER_PORT": str(29500 + bucket_mb), "GLOO_SOCKET_IFNAME": LINK}
    settings |= {"WORLD_SIZE": "2", "BENCHMARK_FRAMEWORK": "torch", "BENCHMARK_BUCKET_MB": str(bucket_mb)}
    settings |= {"TORCH_CPP_LOG_LEVEL": "ERROR"}  # It warns that the addresses have no names.
    with contextlib.ExitStack() as cleanup:
        ranks = []
        for rank, there in enumerate(([], enter.split())):
            command = [*there, python, HERE / "torch_rank.py", report, *MODELS]
            ranks.append(subprocess.Popen(command, env=settings | {"RANK": str(rank)}))
            cleanup.callback(ranks[-1].kill)
        if any(rank.wait(JOB_SECONDS) for rank in ranks):
            sys.exit("PyTorch failed. Leave out --peers to run without it.")
    return json.loads(report.read_text())


def race(folder: Path, enter: str, python: str) -> dict[tuple[str, int], list[float]]:
    """Our step and PyTorch's, by workload and bucket size. They take turns, and are timed by the same loop."""
    rounds: dict[tuple[str, int], list[list[float]]] = defaultdict(list)
    for _, mb in itertools.product(range(RACE_ROUNDS), BUCKET_MBS):
        ours = run_oarlock(folder, enter, PAIR, *MODELS, script="paddle_api_rank.py", BENCHMARK_BUCKET_MB=str(mb))
        theirs = run_torch(folder, enter, python, mb)
        for name in MODELS:
            rounds[name, mb].append([ours[name]["seconds"], theirs[name]["seconds"]])
    return {key: list(map(statistics.median, zip(*pairs, strict=True))) for key, pairs in rounds.items()}


def report_steps(ours: dict[str, Any], raced: dict[tuple[str, int], list[float]]) -> list[bool]:
    rows = []
    for name, mb in itertools.product(MODELS, BUCKET_MBS):
        each, pair = ours[f"{name}:{mb}"], raced.get((name, mb))
        times = [f"{each[what] * 1e3:.1f}" for what in ("compute", "transfer", "exposed")]
        steps = [f"{pair[0] * 1e3:.1f}", f"{pair[1] * 1e3:.1f}", f"{pair[1] / pair[0]:.2f}x"] if pair else [""] * 3
        rows.append([name, f"{mb} MB", *times, f"{cost_model.hidden_share(each):.0%}", *steps])
    print_table(["workload", "buckets", "compute", "transfer", "exposed", "hidden", "step", "PyTorch", "ratio"], rows)
    bars = {f"gpt hides {HIDDEN_BAR:.0%} with 1 MB buckets": cost_model.hidden_share(ours["gpt:1"]) >= HIDDEN_BAR}
    for name in MODELS if raced else ():
        best, their_best = (min(raced[name, mb][side] for mb in BUCKET_MBS) for side in (0, 1))
        bars[f"{name} is no slower than PyTorch's best"] = best <= their_best
    print("".join(f"{text}: {verdict(is_met)}\n" for text, is_met in bars.items()))
    return list(bars.values())


def report_crossings(layouts: dict[str, dict[str, float]]) -> bool:
    ratios = {name: [each[way] / each["bytes"] for way in ("sent", "received")] for name, each in layouts.items()}
    rows = [[name, *(f"{ratio:.3f}" for ratio in both)] for name, both in ratios.items()]
    print_table(["ranks on the hosts", "gradients sent in an mlp step", "received"], rows)
    is_met = all(1 <= ratio <= CROSSINGS_BAR for both in ratios.values() for ratio in both)
    print(f"a gradient crosses the link once each way: {verdict(is_met)}\n")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has PyTorch")
    options = parser.parse_args()
    if _INSIDE not in os.environ:
        os.execvpe("unshare", ["unshare", "-rn", sys.executable, *sys.argv], os.environ | {_INSIDE: "1"})
    with tempfile.TemporaryDirectory() as name, far_host() as enter:
        folder, tasks = Path(name), [f"{model}:{mb}" for model in MODELS for mb in BUCKET_MBS]
        ours = run_oarlock(folder, enter, PAIR, *tasks, "messages")
        raced = race(folder, enter, options.peers) if options.peers else {}
        layouts = {"1 + 1": ours["mlp:25"]}
        for near, far in ((2, 1), (2, 2)):
            layouts[f"{near} + {far}"] = run_oarlock(folder, enter, f"{NEAR}:{near},{FAR}:{far}", "mlp:25:1")[
                "mlp:25:1"
            ]
        within = run_oarlock(folder, enter, f"{NEAR}:2", "messages")["messages"]
    bars = [*report_steps(ours, raced), report_crossings(layouts)]
    cost_model.report(cost_model.fit(ours["messages"], within, ours["gpt:1"]), ours)
    return int(not all(bars))


if __name__ == "__main__":
    sys.exit(main())
