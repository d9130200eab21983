"""One rank of the benchmark, for oarlock or for Paddle: the same script serves both."""

from __future__ import annotations

import functools
import importlib
import itertools
import os
from collections.abc import Callable
from typing import Any

import models
import workloads

FRAMEWORK, _, MODE = os.environ.get("BENCHMARK_FRAMEWORK", "oarlock").partition(".")
paddle = importlib.import_module(FRAMEWORK)
nn, dist = paddle.nn, paddle.distributed
KIT = models.Kit(
    nn,
    nn.Layer,
    functools.partial(nn.Conv2D, bias_attr=False),
    nn.BatchNorm2D,
    nn.MaxPool2D,
    nn.LSTM,
    lambda *parts: nn.functional.scaled_dot_product_attention(*parts, is_causal=True),
    paddle.arange,
    lambda length, value: paddle.create_parameter(
        [length], "float32", default_initializer=nn.initializer.Constant(value)
    ),
)


class WithLoss(nn.Layer):
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Any, y: Any) -> Any:
        return nn.functional.cross_entropy(self.net(x), y)


def trainer(name: str, factor: int = workloads.BATCH_FACTOR) -> Callable[[], None]:
    net, is_static = models.build(name, KIT), MODE.startswith("static")
    buckets = {"comm_buffer_size": workloads.BUCKET_MB} if workloads.BUCKET_MB else {}
    model = paddle.DataParallel(paddle.jit.to_static(WithLoss(net), full_graph=True) if is_static else net, **buckets)
    optimizer = paddle.optimizer.AdamW(1e-3, parameters=model.parameters())
    batches = workloads.batches(name, dist.get_rank(), factor)
    data = itertools.cycle([tuple(map(paddle.to_tensor, batch)) for batch in batches])

    def step() -> None:
        x, y = next(data)
        (model(x, y) if is_static else nn.functional.cross_entropy(model(x), y)).backward()
        optimizer.step()
        optimizer.clear_grad()

    return step


def reducer(floats: int) -> Callable[[], Any]:
    tensor = paddle.zeros([floats])
    return lambda: dist.all_reduce(tensor)


if __name__ == "__main__":
    paddle.set_device("gpu" if workloads.ON_GPU else "cpu")
    dist.init_parallel_env()
    workloads.serve(dist.get_rank(), trainer, reducer, paddle.device.synchronize)
