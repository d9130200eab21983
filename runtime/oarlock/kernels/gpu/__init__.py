"""CUDA kernels on CuPy's arrays, for the few ops whose reference is plainly slow there or cannot serve.

They load with the GPU place, so that nobody else pays for them. Like the host's, each may decline by returning None.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from . import elementwise, norms, products, softmax, updates

KERNELS: dict[str, Callable[..., Any]] = {
    "dropout": elementwise.dropout,
    "erf": elementwise.erf,
    "gelu": elementwise.gelu,
    "gelu.x": elementwise.gelu_gradient,
    "keep_mask": elementwise.keep_mask,
    "linear": products.linear,
    "log_softmax": functools.partial(softmax.softmax, is_log=1),
    "log_softmax.x": functools.partial(softmax.softmax_gradient, is_log=1),
    "matmul": products.matmul,
    "optimizer steps": updates.FlatRange,
    "relu.x": elementwise.relu_gradient,
    "running_moments": norms.running_moments,
    "softmax": softmax.softmax,
    "softmax.x": softmax.softmax_gradient,
    "softmax_cross_entropy": softmax.cross_entropy,
    "softmax_cross_entropy.logits": softmax.cross_entropy_gradient,
    "standardize": norms.standardize,
    "standardize_input_gradient": norms.input_gradient,
    "standardize_weight_gradient": norms.weight_gradient,
}
