"""What it costs to train as replicas, with as many of them as ranks.

python benchmarks/replica_cost.py [--ranks 2] [workload]

Both sides load their batches and step, in short turns of one job, so that noise hits them alike.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import time
from pathlib import Path

import models
import numpy as np
import workloads
from jobs import verdict
from paddle_api_rank import KIT

import oarlock as ol
import oarlock.distributed as dist
from oarlock.nn.functional import cross_entropy

BAR = 1.10
TURNS, STEPS_IN_TURN, SECONDS = 60, 10, 30


def endless(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def plain_step(name, data, batch_size):
    model = ol.DataParallel(models.build(name, KIT))
    optimizer = ol.optimizer.AdamW(1e-3, parameters=model.parameters())
    sampler = ol.io.DistributedBatchSampler(data, batch_size, shuffle=True)
    batches = endless(ol.io.DataLoader(data, batch_sampler=sampler))

    def step():
        x, y = next(batches)
        cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()

    return step


def replicas_step(name, data, batch_size):
    model = dist.Replicas(models.build(name, KIT), dist.get_world_size())
    optimizer = ol.optimizer.AdamW(1e-3, parameters=model.parameters())
    batches = endless(model.loader(data, batch_size, shuffle=True))

    def step():
        for x, y in model.each(next(batches)):
            cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()

    return step


def seconds_a_step(step):
    start = time.perf_counter()
    for _ in range(STEPS_IN_TURN):
        step()
    return (time.perf_counter() - start) / STEPS_IN_TURN


def measure(name):
    channel = dist.init_parallel_env()._channel
    batches = [batch for seed in range(8 * channel.size) for batch in workloads.batches(name, seed)]
    data = ol.io.TensorDataset([np.concatenate(field) for field in zip(*batches, strict=True)])
    steps = [make(name, data, len(batches[0][0])) for make in (plain_step, replicas_step)]
    for step in steps:
        seconds_a_step(step)
    turns, deadline = [], time.monotonic() + SECONDS
    while len(turns) < TURNS and channel.broadcast_object(time.monotonic() < deadline, 0):
        turns.append([seconds_a_step(step) for step in steps])
    ratio = statistics.median(replicas / plain for plain, replicas in turns)
    plain, replicas = (statistics.median(times) * 1e3 for times in zip(*turns, strict=True))
    if channel.rank == 0:
        print(
            f"{name} on {channel.size} ranks, {channel.transport.name}: {plain:.2f} ms, as replicas {replicas:.2f} ms"
        )
        print(f"ratio {ratio:.3f}, bar {BAR}: {verdict(ratio < BAR)}")
    return channel.broadcast_object(ratio < BAR, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", nargs="?", default="mlp")
    parser.add_argument("--ranks", type=int, default=2)
    options = parser.parse_args()
    if dist.get_world_size() > 1:
        return not measure(options.workload)
    if options.ranks < 2:
        parser.error("--ranks must be at least 2")
    launch = Path(sys.executable).with_name("launch")
    return subprocess.run([launch, "--nproc", str(options.ranks), __file__, options.workload], timeout=300).returncode


if __name__ == "__main__":
    sys.exit(main())
