"""Train across two network namespaces on a link shaped to 1 Gbit/s, beside PyTorch DDP, and fit a cost model.

It needs Linux with user namespaces and iproute2, but not root. The exit code is 1 if a bar is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cost_model
from jobs import HERE, JOB_SECONDS, print_table, verdict

from oarlock_launch.cores import THREAD_VARIABLES, share_of_cores

NEAR, FAR, LINK = "10.77.0.1", "10.77.0.2", "v0"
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


def run_oarlock(folder: Path, enter: str, hosts: str, *tasks: str) -> dict[str, Any]:
    agent, report = folder / "agent", folder / "oarlock.json"
    agent.write_text(f'#!/bin/sh\n[ $1 = {FAR} ] && there="{enter}"\nshift; exec $there sh -c "$*"\n')
    agent.chmod(0o755)
    command = [Path(sys.executable).with_name("launch"), "--hosts", hosts, "--rsh", agent, HERE / "network_rank.py"]
    subprocess.run([*command, report, *tasks], check=True, stdin=subprocess.DEVNULL, timeout=JOB_SECONDS)
    return json.loads(report.read_text())


def run_torch(folder: Path, enter: str, python: str, bucket_mb: int) -> dict[str, float]:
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
    return {name: figures["seconds"] for name, figures in json.loads(report.read_text()).items()}


def report_steps(ours: dict[str, Any], theirs: dict[int, dict[str, float]]) -> list[bool]:
    rows = []
    for name in MODELS:
        for mb in BUCKET_MBS:
            each = ours[f"{name}:{mb}"]
            times = [f"{each[what] * 1e3:.1f}" for what in ("compute", "transfer", "step")]
            peer = [f"{theirs[mb][name] * 1e3:.1f}", f"{theirs[mb][name] / each['step']:.2f}x"] if theirs else ["", ""]
            rows.append([name, f"{mb} MB", *times, f"{cost_model.hidden_share(each):.0%}", *peer])
    print_table(["workload", "buckets", "compute", "transfer", "step", "hidden", "PyTorch", "against PyTorch"], rows)
    bars = {f"gpt hides {HIDDEN_BAR:.0%} with 1 MB buckets": cost_model.hidden_share(ours["gpt:1"]) >= HIDDEN_BAR}
    for name in MODELS if theirs else ():
        best = min(ours[f"{name}:{mb}"]["step"] for mb in BUCKET_MBS)
        bars[f"{name} is no slower than PyTorch's best"] = best <= min(each[name] for each in theirs.values())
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
        ours = run_oarlock(folder, enter, f"{NEAR}:1,{FAR}:1", *tasks, "messages")
        theirs = {mb: run_torch(folder, enter, options.peers, mb) for mb in BUCKET_MBS if options.peers}
        layouts = {"1 + 1": ours["mlp:25"]}
        for near, far in ((2, 1), (2, 2)):
            layouts[f"{near} + {far}"] = run_oarlock(folder, enter, f"{NEAR}:{near},{FAR}:{far}", "mlp:25:1")[
                "mlp:25:1"
            ]
        within = run_oarlock(folder, enter, f"{NEAR}:2", "messages")["messages"]
    bars = [*report_steps(ours, theirs), report_crossings(layouts)]
    cost_model.report(cost_model.fit(ours["messages"], within, ours["gpt:1"]), ours)
    return int(not all(bars))


if __name__ == "__main__":
    sys.exit(main())
