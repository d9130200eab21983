"""One rank of the benchmark, for PyTorch DDP with its fastest settings."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any

import models
import numpy as np
import torch
import torch.distributed as dist
import workloads
from torch import nn

GPUS = torch.cuda.device_count() if workloads.ON_GPU else 0
DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % GPUS) if workloads.ON_GPU else torch.device("cpu")


def causal_attention(*parts: torch.Tensor) -> torch.Tensor:
    heads_first = [part.transpose(1, 2) for part in parts]
    return nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)


def as_tensor(array: np.ndarray) -> torch.Tensor:
    tensor = torch.from_numpy(array).to(DEVICE)
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


KIT = models.Kit(
    nn,
    nn.Module,
    functools.partial(nn.Conv2d, bias=False),
    nn.BatchNorm2d,
    nn.MaxPool2d,
    functools.partial(nn.LSTM, batch_first=True),
    causal_attention,
    functools.partial(torch.arange, device=DEVICE),
    lambda length, value: nn.Parameter(torch.full([length], value)),
)


def trainer(name: str) -> Callable[[], None]:
    net = models.build(name, KIT).to(DEVICE, memory_format=torch.channels_last)
    is_alone = dist.get_world_size() == 1
    model = (
        net
        if is_alone
        else nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True, bucket_cap_mb=workloads.BUCKET_MB)
    )
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    data = itertools.cycle([tuple(map(as_tensor, batch)) for batch in workloads.batches(name, dist.get_rank())])

    def loss_of(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model(x), y)

    forward = torch.compile(loss_of, dynamic=False) if os.environ["BENCHMARK_FRAMEWORK"] == "torch.compile" else loss_of

    def step() -> None:
        forward(*next(data)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def reducer(floats: int) -> Callable[[], Any]:
    tensor = torch.zeros(floats, device=DEVICE)
    return lambda: dist.all_reduce(tensor)


if workloads.ON_GPU:
    torch.cuda.set_device(DEVICE)
    torch.backends.cudnn.benchmark = True
dist.init_process_group("nccl" if int(os.environ["WORLD_SIZE"]) <= GPUS else "gloo")  # NCCL cannot share a GPU.
workloads.serve(dist.get_rank(), trainer, reducer, torch.cuda.synchronize)
dist.destroy_process_group()
