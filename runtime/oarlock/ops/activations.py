"""Activation functions, and dropout."""

from __future__ import annotations

import math
from typing import Any

from ..core.dtypes import DTypeLike, as_dtype, float16, float32
from ..core.op import Kind, Op, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from ..kernels import activations as kernels
from .arithmetic import clip
from .casting import as_floating, astype, clone, named, unary
from .elementwise import ANY, erf, exp, expm1, on_any, tanh
from .in_place import setitem
from .logic import where
from .random import keep_mask
from .reductions import sum
from .specs import as_axes, as_axis, like_input


@op(infer=like_input, kind=Kind.ELEMENTWISE, samples=ANY, kernel=kernels.relu)
def _relu(xp: Namespace, x: Array) -> Array:
    """max(x, 0)."""
    return xp.maximum(x, 0)


@_relu.gradient("x", kernel=kernels.relu_gradient)
def _(dy: Tensor, out: Tensor) -> Tensor:
    return where(out > 0, dy, 0)


relu = unary(_relu)


@on_any
def _sigmoid(xp: Namespace, x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + xp.exp(-x))


@_sigmoid.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return dy * out * (1 - out)


sigmoid = unary(_sigmoid, floating=True)


@on_any
def _log_sigmoid(xp: Namespace, x: Array) -> Array:
    """log(sigmoid(x)), without overflow."""
    return xp.minimum(x, 0) - xp.log1p(xp.exp(-xp.abs(x)))


@_log_sigmoid.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * sigmoid(-x)


log_sigmoid = unary(_log_sigmoid, floating=True)


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    return named(where(x >= 6, 6, relu(x)), name)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    return where(x >= 0, x, x * negative_slope, name)


def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    return where(x > 0, x, alpha * expm1(clip(x, max=0)), name)


def silu(x: Tensor, name: str | None = None) -> Tensor:
    return named(x * sigmoid(x), name)


def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """log(1 + exp(beta * x)) / beta, and `x` itself where beta * x passes the threshold."""
    return where(x * beta > threshold, x, log_sigmoid(x * -beta) / -beta, name)


def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """x times the normal distribution function, or with `approximate` its tanh form."""
    if approximate not in (True, False, "tanh", "none"):
        raise ValueError(f"gelu's approximate is True, False, 'tanh' or 'none', not {approximate!r}.")
    if approximate in (True, "tanh"):
        gate = tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        gate = erf(x * math.sqrt(0.5))
    return named(0.5 * x * (gate + 1), name)


_along_axis = op(
    infer=like_input,
    kind=Kind.REDUCTION,
    samples=[Sample(floats(2, 3), axis=1), Sample(floats(3, 2, 2), axis=0), Sample(floats(0, 3), axis=1)],
)


def log_probabilities(xp: Namespace, x: Array, axis: int) -> Array:
    """log(softmax(x)) on arrays, in at least float32."""
    wide = x.astype(float32) if x.dtype == float16 else x
    shifted = wide - wide.max(axis, keepdims=True) if x.size else wide
    return shifted - xp.log(xp.exp(shifted).sum(axis, keepdims=True))


@_along_axis
def _softmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    powers = xp.exp(x - x.max(axis, keepdims=True) if x.size else x)
    total = powers.sum(axis, keepdims=True, dtype=float32 if x.dtype == float16 else x.dtype)
    return (powers / total).astype(x.dtype, copy=False)


@_softmax.gradient("x")
def _(dy: Tensor, out: Tensor, axis: int) -> Tensor:
    return out * (dy - sum(dy * out, axis, keepdim=True))


@_along_axis
def _log_softmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    return log_probabilities(xp, x, axis).astype(x.dtype, copy=False)


@_log_softmax.gradient("x")
def _(dy: Tensor, out: Tensor, axis: int) -> Tensor:
    return dy - exp(out) * sum(dy, axis, keepdim=True)


def _normalise(definition: Op, x: Tensor, axis: int, dtype: DTypeLike | None) -> Tensor:
    scores = astype(x, as_dtype(dtype, require_tensor(x, definition.name).dtype))
    return definition(as_floating(scores), axis=as_axis(axis, x.ndim))


def softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return named(_normalise(_softmax, x, axis, dtype), name)


def log_softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return named(_normalise(_log_softmax, x, axis, dtype), name)


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Any = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero values with probability `p`, by a mask that varies along `axis` and differs between ranks."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout's p is a probability from 0 to 1, not {p}.")
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise ValueError(f"dropout's mode is 'upscale_in_train' or 'downscale_in_infer', not {mode!r}.")
    upscale = mode == "upscale_in_train"
    axes = as_axes(axis, require_tensor(x, "dropout").ndim)
    if p == 0 or (upscale and not training):
        return x if name is None else clone(x, name)
    if training:
        keep = keep_mask(tuple(length if each in axes else 1 for each, length in enumerate(x.shape)), p, x.place)
        result = where(keep, x * (1 / (1 - p)) if upscale and p < 1 else x, 0)
    else:
        result = x * (1 - p)
    if inplace:
        setitem(x, ..., result)
    return named(x if inplace else result, name)
