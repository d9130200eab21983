"""Train on 16 ranks, however few the cores, in several layouts. Each rank checks itself against one process."""

from __future__ import annotations

import re
import subprocess
import sys
import time

from jobs import HERE, JOB_SECONDS, print_table, verdict

from oarlock_launch import mpiexec

LAYOUTS = {"one host": [16], "hosts of 7, 5, 3 and 1": [7, 5, 3, 1], "16 hosts": [1] * 16}


def trains_correctly(hosts: list[int]) -> bool:
    """The hosts are all this machine, and talk by TCP on loopback."""
    starter = mpiexec.local_starter(mpiexec.find(), sum(hosts))
    starter[starter.index("-hosts") + 1] = ",".join(f"host{k}:{ranks}" for k, ranks in enumerate(hosts))
    command = [*starter, sys.executable, HERE.parent / "tests" / "cluster_rank.py"]
    settings = mpiexec.environment(sum(hosts), None)
    job = subprocess.run(command, env=settings, stdout=subprocess.PIPE, text=True, timeout=JOB_SECONDS)
    digests = re.findall(r'"bits": "(\w+)"', job.stdout)
    return job.returncode == 0 and len(digests) == sum(hosts) and len(set(digests)) == 1


def main() -> int:
    rows, outcomes = [], []
    for name, hosts in LAYOUTS.items():
        start = time.monotonic()
        outcomes.append(trains_correctly(hosts))
        rows.append([name, verdict(outcomes[-1]), f"{time.monotonic() - start:.0f}"])
    print_table(["16 ranks on", "one process's weights, in the same bits on all ranks", "seconds"], rows)
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
