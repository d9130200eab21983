"""One rank of network.py: steps with and without communication in turns, and what crosses the link meanwhile."""

from __future__ import annotations

import contextlib
import functools
import json
import statistics
import sys
import time
from collections.abc import Callable

import models
import workloads
from paddle_api_rank import KIT

import oarlock as ol
import oarlock.distributed as dist

LINK = "v0"
ROUNDS = {"gpt": 40, "mlp": 30}
MESSAGE_BYTES = [4, 1 << 20, 4 << 20, 16 << 20]


def link_bytes() -> list[int]:
    """Received and sent."""
    with open("/proc/net/dev") as table:
        fields = next(line.partition(":")[2].split() for line in table if line.strip().startswith(f"{LINK}:"))
    return [int(fields[0]), int(fields[8])]


def timed(action: Callable[[], object]) -> float:
    """Until the slowest rank has done it, as in any step that ranks take together."""
    dist.barrier()
    start = time.perf_counter()
    action()
    dist.barrier()
    return time.perf_counter() - start


def measure_model(name: str, bucket_mb: int, rounds: int) -> dict[str, float]:
    alone, replica = (ol.DataParallel(models.build(name, KIT), comm_buffer_size=bucket_mb) for _ in range(2))
    x, y = map(ol.to_tensor, workloads.batches(name, dist.get_rank())[0])
    gradient = ol.zeros([sum(parameter.size for parameter in alone.parameters())])
    backward: list[float] = []

    def stepper(model: ol.DataParallel) -> Callable[[], None]:
        optimizer = ol.optimizer.AdamW(1e-3, parameters=model.parameters())

        def step() -> None:
            with model.no_sync() if model is alone else contextlib.nullcontext():
                loss, start = ol.nn.functional.cross_entropy(model(x), y), time.perf_counter()
                loss.backward()
            if model is alone:
                backward.append(time.perf_counter() - start)
            optimizer.step()
            optimizer.clear_grad()

        return step

    actions = {"compute": stepper(alone), "step": stepper(replica), "transfer": lambda: dist.all_reduce(gradient)}
    times = [{what: timed(action) for what, action in actions.items()} for _ in range(2 + rounds)][2:]
    figures = {what: statistics.median(each[what] for each in times) for what in actions}
    figures["exposed"] = statistics.median(each["step"] - each["compute"] for each in times)  # Speeds drift.
    dist.barrier()
    before = link_bytes()
    actions["step"]()
    dist.barrier()
    received, sent = (now - then for now, then in zip(link_bytes(), before, strict=True))
    buckets = [array.nbytes for array in replica._reducer.layout.buckets.arrays]  # As cut up for the network.
    figures |= {"bytes": sum(buckets), "buckets": len(buckets), "largest": max(buckets)}
    return figures | {"backward": statistics.median(backward), "received": received, "sent": sent}


def measure_message(size: int) -> float:
    action = functools.partial(dist.all_reduce, ol.zeros([size // 4]))
    repeats = min(200, max(2, (16 << 20) // size))  # Back to back, so that the shaper's burst does not flatter it.
    return statistics.median(timed(lambda: [action() for _ in range(repeats)]) for _ in range(3)) / repeats


def measure(task: str) -> object:
    if task == "messages":
        return {size: measure_message(size) for size in MESSAGE_BYTES}
    name, bucket_mb, *rounds = task.split(":")
    return measure_model(name, int(bucket_mb), int(rounds[0]) if rounds else ROUNDS[name])


if __name__ == "__main__":
    dist.init_parallel_env()
    report, *tasks = sys.argv[1:]
    results = {task: measure(task) for task in tasks}
    if dist.get_rank() == 0:
        with open(report, "w") as file:
            json.dump(results, file)
