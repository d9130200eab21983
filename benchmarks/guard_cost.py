"""What the guard adds to a training step.

launch --nproc 2 benchmarks/guard_cost.py [workload]

Its parts are timed one by one, since the difference between whole steps drowns in their noise.
"""

import gc
import itertools
import statistics
import sys
import threading
import time

from paddle_api_rank import trainer

import oarlock.distributed as dist
from oarlock.distributed._drift import INTERVAL, Drift
from oarlock_comm import guard

STEPS = 1000


def median_seconds(action, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def watch_seconds():
    threads = [thread for thread in threading.enumerate() if thread.name in ("oarlock-watch", "oarlock-roll")]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in threads)


def main(name="mlp"):
    channel = dist.init_parallel_env()._channel
    step, counts = trainer(name), itertools.count()
    (drift,) = [each for each in gc.get_objects() if type(each) is Drift]

    def sign():
        """All that a step does for the guard, with nothing sent. Each step's signature is a new one."""
        signature = guard.Signature("the backward pass of DataParallel 0", next(counts))
        guard.digest(signature)
        channel._run(signature, int)

    median_seconds(step, 20)
    began, watched = time.perf_counter(), watch_seconds()
    whole = median_seconds(step, STEPS)
    while not channel.broadcast_object(time.perf_counter() - began > 5, 0):
        median_seconds(step, 100)
    parts = {
        "the watch's threads": whole * (watch_seconds() - watched) / (time.perf_counter() - began),
        "signatures": median_seconds(sign, 10_000),
        "the drift check": median_seconds(drift.check, 200) / INTERVAL,
    }
    if channel.transport.name == "mpi":  # In shared memory, digests ride on flags that are needed anyway.
        parts["comparing digests"] = 2 * median_seconds(dist.barrier, 1000)
    if dist.get_rank() == 0:
        print(f"{name} step on {channel.size} ranks, {channel.transport.name}: {whole * 1e6:.0f} us")
        for part, seconds in {**parts, "the guard in all": sum(parts.values())}.items():
            print(f"  {part:20} {seconds * 1e6:7.2f} us  {seconds / whole:6.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
