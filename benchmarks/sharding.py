"""A training step with a sharded optimizer, beside the same step unsharded. It fails if sharding is slower.

launch --nproc 2 --threads 1 benchmarks/sharding.py [workload]
"""

from __future__ import annotations

import itertools
import statistics
import sys
import time
from collections.abc import Callable

import models
import workloads
from paddle_api_rank import KIT

import oarlock as ol
import oarlock.distributed as dist

TURNS, STEPS, WARM_UPS = 20, 15, 3


def trainer(name: str, is_sharded: bool) -> Callable[[], tuple[float, float]]:
    """The function takes a step, and returns its seconds and those of the optimizer's part."""
    model = ol.DataParallel(models.build(name, KIT))
    optimizer = ol.optimizer.AdamW(1e-3, parameters=model.parameters())
    if is_sharded:
        dist.sharding.group_sharded_parallel(model, optimizer, "os")
    data = itertools.cycle([tuple(map(ol.to_tensor, batch)) for batch in workloads.batches(name, dist.get_rank())])

    def step() -> tuple[float, float]:
        (x, y), start = next(data), time.perf_counter()
        ol.nn.functional.cross_entropy(model(x), y).backward()
        middle = time.perf_counter()
        optimizer.step()
        optimizer.clear_grad()
        end = time.perf_counter()
        return end - start, end - middle

    return step


def main(name: str = "mlp") -> None:
    dist.init_parallel_env()
    steps = {"unsharded": trainer(name, False), "sharded": trainer(name, True)}
    times: dict[str, list[tuple[float, float]]] = {kind: [] for kind in steps}
    for _, kind in itertools.product(range(TURNS), steps):  # In turns, so that a change in the load falls on both.
        times[kind] += [steps[kind]() for _ in range(STEPS)][WARM_UPS:]
    medians = {kind: [1e3 * statistics.median(each) for each in zip(*times[kind], strict=True)] for kind in steps}
    if dist.get_rank() == 0:
        for kind, (whole, update) in medians.items():
            print(f"{name}, {kind:9}  {whole:.2f} ms a step, of which the optimizer takes {update:.2f} ms")
    verdict = [medians["sharded"][0] < medians["unsharded"][0]]
    dist.broadcast_object_list(verdict, 0)
    if not verdict[0]:
        sys.exit("Sharding is slower.")


if __name__ == "__main__":
    main(*sys.argv[1:])
