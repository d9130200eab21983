"""The arithmetic in a step's matrix products, and how fast this machine can do it."""

from __future__ import annotations

import math
import timeit
from typing import Any

import models
import numpy as np
import threadpoolctl
import workloads
from paddle_api_rank import KIT, nn, paddle

from oarlock.kernels import gemm
from oarlock.kernels.threads import set_thread_count, thread_count

_SIDE = 2048


def sgemm_rate() -> float:
    """Operations a second of one core, in the best of five large products by NumPy and five by oarlock.

    NumPy's BLAS alone would flatter us on a CPU that it has not been tuned for.
    """
    a, b, c = np.ones((3, _SIDE, _SIDE), np.float32)
    products, threads = (lambda: np.matmul(a, b, out=c), lambda: gemm.product(a, b, into=c)), thread_count()
    set_thread_count(1)
    with threadpoolctl.threadpool_limits(1):
        seconds = min(min(timeit.repeat(product, number=1, repeat=5)) for product in products)
    set_thread_count(threads)
    return 2 * _SIDE**3 / seconds


def flops_of_step(name: str) -> int:
    """Each product of forward comes again for each factor that needs a gradient. Attention counts what is unmasked."""
    multiply_adds = 0

    def count(layer: Any, inputs: Any, output: Any) -> None:
        nonlocal multiply_adds
        x = inputs[0]
        if isinstance(layer, nn.LSTM):
            each = math.prod(x.shape[:2]) * sum(weight.size for weight in layer.parameters() if weight.ndim == 2)
        else:
            each = output.size * layer.weight.size // output.shape[1 if isinstance(layer, nn.Conv2D) else -1]
        multiply_adds += int(each) * (2 if x.stop_gradient else 3)

    def attend(query: Any, key: Any, value: Any) -> Any:
        nonlocal multiply_adds
        multiply_adds += 3 * int(query.size + value.size) * (key.shape[1] + 1) // 2
        return KIT.causal_attention(query, key, value)

    model = models.build(name, KIT._replace(causal_attention=attend))
    for layer in model.sublayers():
        if isinstance(layer, (nn.Linear, nn.Conv2D, nn.LSTM)):
            layer.register_forward_post_hook(count)
    model(paddle.to_tensor(workloads.batches(name, 0)[0][0]))
    return 2 * multiply_adds
