"""Held-out accuracy on the digits with LocalSGD, beside DataParallel. It fails if that is over a point lower.

launch --nproc 4 benchmarks/local_sgd.py
"""

from __future__ import annotations

import statistics
import sys

import oarlock as ol
import oarlock.distributed as dist
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.vision.datasets import Digits

EPOCHS, BATCH, SEEDS = 20, 64, range(5)
METHODS: dict[str, dict[str, float] | None] = {
    "DataParallel": None,
    "local SGD": {"every": 16},
    "DiLoCo, 0.7 and 0.6": {"every": 16, "outer_learning_rate": 0.7, "outer_momentum": 0.6},
    "DiLoCo, 0.7 and 0.9": {"every": 16, "outer_learning_rate": 0.7, "outer_momentum": 0.9},
}


def accuracy(options: dict[str, float] | None, seed: int, train: Digits, held_out: Digits) -> float:
    """In percent, for the recipe of examples/digits.py."""
    ol.seed(seed)
    sampler = ol.io.DistributedBatchSampler(train, BATCH // dist.get_world_size(), shuffle=True)
    net = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    schedule = ol.optimizer.lr.CosineAnnealingDecay(5e-3, T_max=EPOCHS)
    inner = ol.optimizer.AdamW(schedule, parameters=net.parameters())
    model, optimizer = (net, dist.LocalSGD(net, inner, **options)) if options else (ol.DataParallel(net), inner)
    for _ in range(EPOCHS):
        for rows in sampler:
            F.cross_entropy(model(ol.to_tensor(train.images[rows])), ol.to_tensor(train.labels[rows])).backward()
            optimizer.step()
            optimizer.clear_grad()
        schedule.step()
    if options:
        optimizer.synchronize()
    return 100 * float((net(ol.to_tensor(held_out.images)).argmax(axis=1).numpy() == held_out.labels).mean())


def main() -> None:
    dist.init_parallel_env()
    data, means = (Digits("train"), Digits("test")), []
    for name, options in METHODS.items():
        found = [accuracy(options, seed, *data) for seed in SEEDS]
        means.append(statistics.mean(found))
        if dist.get_rank() == 0:
            print(f"{name:20} {means[-1]:.2f}%  ({', '.join(f'{each:.2f}' for each in found)})")
    if min(means) < means[0] - 1:
        sys.exit("More than a point was lost.")


if __name__ == "__main__":
    main()
