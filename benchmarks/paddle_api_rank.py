"""One rank of the benchmark, for oarlock or for Paddle: the same script serves both."""

from __future__ import annotations

import importlib
import itertools
import os
from collections.abc import Callable
from typing import Any

import workloads

paddle = importlib.import_module(os.environ["BENCHMARK_FRAMEWORK"])
nn, dist = paddle.nn, paddle.distributed


def trainer(name: str) -> Callable[[], None]:
    pairs = itertools.pairwise(workloads.LAYER_WIDTHS[name])
    layers = [layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())]
    model = paddle.DataParallel(nn.Sequential(*layers[:-1]))
    optimizer = paddle.optimizer.AdamW(1e-3, parameters=model.parameters())
    data = itertools.cycle([tuple(map(paddle.to_tensor, batch)) for batch in workloads.batches(name, dist.get_rank())])

    def step() -> None:
        x, y = next(data)
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()

    return step


def reducer(floats: int) -> Callable[[], Any]:
    tensor = paddle.zeros([floats])
    return lambda: dist.all_reduce(tensor)


dist.init_parallel_env()
workloads.serve(dist.get_rank(), trainer, reducer)
