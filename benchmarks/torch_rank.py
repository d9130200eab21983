"""One rank of the benchmark, for PyTorch DDP on Gloo with its fastest settings."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import workloads
from torch import nn


def trainer(name: str) -> Callable[[], None]:
    pairs = itertools.pairwise(workloads.LAYER_WIDTHS[name])
    layers = [layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers[:-1]), gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    data = itertools.cycle([tuple(map(torch.from_numpy, batch)) for batch in workloads.batches(name, dist.get_rank())])

    def loss_of(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model(x), y)

    forward = torch.compile(loss_of, dynamic=False) if os.environ["BENCHMARK_FRAMEWORK"] == "torch.compile" else loss_of

    def step() -> None:
        forward(*next(data)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def reducer(floats: int) -> Callable[[], Any]:
    tensor = torch.zeros(floats)
    return lambda: dist.all_reduce(tensor)


dist.init_process_group("gloo")
workloads.serve(dist.get_rank(), trainer, reducer)
dist.destroy_process_group()
