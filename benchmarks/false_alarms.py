"""Train under random delays with more ranks than cores, and check that the guard says nothing.

python benchmarks/false_alarms.py --minutes 10 --nproc 8
"""

import argparse
import ctypes
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

TIMEOUT = 60  # So a warning is due after 30 s.
LONGEST_DELAY = 4.0  # Well past the second after which ranks call the roll.


def delay(chance):
    """Mostly none. Now and then a long one: asleep, busy, in a native call that holds the GIL, or frozen."""
    draw = chance.random()
    if draw < 0.02:
        time.sleep(chance.uniform(0, 0.02))
    if draw >= 0.0004:
        return 0
    seconds, kind = chance.uniform(0.5, LONGEST_DELAY), chance.randrange(4)
    if kind == 0:
        time.sleep(seconds)
    elif kind == 1:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            pass
    elif kind == 2:
        ctypes.PyDLL(None).usleep(int(seconds * 1e6))
    else:
        pid = os.getpid()
        subprocess.run(
            f"kill -{signal.SIGSTOP:d} {pid}; sleep {seconds:.2f}; kill -{signal.SIGCONT:d} {pid}", shell=True
        )
    return 1


def train(seconds):
    import oarlock as ol
    import oarlock.distributed as dist
    from oarlock import nn

    dist.init_parallel_env()
    rank, size = dist.get_rank(), dist.get_world_size()
    chance, halves = random.Random(rank), [dist.new_group(list(range(first, size, 2))) for first in (0, 1)]
    layers = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1D(64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 4))
    model = ol.DataParallel(layers)
    optimizer = ol.optimizer.AdamW(1e-3, parameters=model.parameters())
    delays, steps, end, is_over = [], 0, time.monotonic() + seconds, ol.zeros([1])

    def backward():
        output = model(ol.randn([8, 16]) + rank)
        output.register_hook(lambda _: delays.append(delay(chance)))
        delays.append(delay(chance))
        output.square().mean().backward()

    while not is_over.item():
        with model.no_sync():
            backward()
        backward()
        optimizer.step()
        optimizer.clear_grad()
        delays.append(delay(chance))
        dist.all_reduce(ol.ones([100]), group=halves[rank % 2])
        is_over, steps = ol.full([1], float(time.monotonic() > end)), steps + 1
        dist.all_reduce(is_over)
    total = ol.to_tensor([sum(delays)])
    dist.all_reduce(total)
    if rank == 0:
        print(f"{steps} steps on {size} ranks, with {total.item()} delays of 0.5 to {LONGEST_DELAY:g} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--nproc", type=int, default=8)
    options = parser.parse_args()
    if "OARLOCK_RESTART" in os.environ:
        return train(60 * options.minutes)
    launch = [Path(sys.executable).with_name("launch"), f"--nproc={options.nproc}", f"--timeout={TIMEOUT}"]
    job = subprocess.run([*launch, __file__, *sys.argv[1:]], stderr=subprocess.PIPE, text=True)
    if job.returncode or "warning" in job.stderr.lower():
        sys.exit(f"An alarm, with exit code {job.returncode}:\n{job.stderr}")
    return print("No alarm.")


if __name__ == "__main__":
    main()
