"""Composite ops, written in primitive ones. A recorder lowers to these while `prim.enabled` is set."""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Sequence
from typing import Any

from ..core.dtypes import is_floating
from ..core.graph import Shape
from ..core.mode import without_autocast
from ..core.op import Op
from ..core.tensor import Tensor
from ..ops import reductions
from ..ops.activations import sigmoid
from ..ops.attention_weights import Attending, gather_values, weigh
from ..ops.casting import astype, widened
from ..ops.elementwise import erf, exp, log, log1p, rsqrt, tanh
from ..ops.embedding import class_ids, indicators
from ..ops.extremes import clip
from ..ops.logic import not_equal, where
from ..ops.products import matmul
from ..ops.shapes import with_shape
from ..ops.spatial._standardizing import Groups

prim = types.SimpleNamespace(enabled=False)

_LOWERINGS: dict[str, Callable[..., Tensor | None]] = {}


def set_prim_enabled(enabled: bool) -> None:
    """Choose whether the programs recorded from now on hold primitive ops in place of composite ones."""
    if not isinstance(enabled, bool):
        raise TypeError(f"set_prim_enabled takes True or False, not {enabled!r}.")
    prim.enabled = enabled


def is_prim_enabled() -> bool:
    """What `set_prim_enabled` has set."""
    return bool(prim.enabled)


@without_autocast
def decompose(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Tensor | None:
    """The op's result by primitives, or None if it is one."""
    if op.name not in _LOWERINGS or not is_floating(inputs[0].dtype):
        return None
    result = _LOWERINGS[op.name](*map(widened, inputs), **attrs)
    return None if result is None else astype(result, inputs[0].dtype)


def _lowers(function: Callable[..., Tensor | None]) -> Callable[..., Any]:
    _LOWERINGS[function.__name__.lstrip("_")] = function
    return function


@_lowers
def _mean(x: Tensor, *, axes: Shape, keepdim: bool) -> Tensor:
    return reductions.sum(x, axes, keepdim=keepdim) / reductions.count_over(x._data.shape, axes)


@_lowers
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return matmul(x, weight) if bias is None else matmul(x, weight) + bias


@_lowers
def _gelu(x: Tensor, *, approximate: bool) -> Tensor:
    gate = tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)) if approximate else erf(x * math.sqrt(0.5))
    return x * (0.5 * gate + 0.5)


@_lowers
def _relu(x: Tensor) -> Tensor:
    return where(x <= 0, 0, x)


@_lowers
def _leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    return where(x > 0, x, x * slope)


@_lowers
def _silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


@_lowers
def _softsign(x: Tensor) -> Tensor:
    return x / (1 + x.abs())


@_lowers
def _tanhshrink(x: Tensor) -> Tensor:
    return x - tanh(x)


@_lowers
def _square(x: Tensor) -> Tensor:
    return x * x


@_lowers
def _log_sigmoid(x: Tensor) -> Tensor:
    return where(x < 0, x, 0) - log1p(exp(where(x < 0, x, -x)))


@_lowers
def _softplus(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, x, _log_sigmoid(x * -beta) / -beta)


@_lowers
def _mish(x: Tensor) -> Tensor:
    return x * tanh(-_log_sigmoid(-x))


def _shifted(x: Tensor, axis: int) -> Tensor:
    return x - reductions.max(x.detach(), axis, keepdim=True) if x.size else x


@_lowers
def _softmax(x: Tensor, *, axis: int) -> Tensor:
    powers = exp(_shifted(x, axis))
    return powers / reductions.sum(powers, axis, keepdim=True)


@_lowers
def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = _shifted(x, axis)
    return shifted - log(reductions.sum(exp(shifted), axis, keepdim=True))


@_lowers
def _softmax_cross_entropy(logits: Tensor, label: Tensor, *, ignore_index: int, reduction: str) -> Tensor:
    ids, kept = class_ids(label, logits.shape[1], ignore_index), not_equal(label, ignore_index)
    picked = reductions.sum(where(indicators(ids, logits.shape[1]), _log_softmax(logits, axis=1), 0), 1)
    losses = where(kept, -picked, 0)
    if reduction == "none":
        return losses
    return losses.sum() / clip(astype(kept, losses.dtype).sum(), min=1) if reduction == "mean" else losses.sum()


def _affine(view: Tensor, weight: Tensor, bias: Tensor | None, groups: Groups) -> Tensor:
    view = view * with_shape(weight, groups.weight_view)
    return view if bias is None else view + with_shape(bias, groups.weight_view)


@_lowers
def _standardize(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, groups: Groups) -> Tensor:
    view = with_shape(x, groups.view)
    view = view - _mean(view, axes=groups.axes, keepdim=True) if groups.centred else view
    factor = rsqrt(_mean(view * view, axes=groups.axes, keepdim=True) + groups.epsilon)
    return with_shape(_affine(view * factor, weight, bias, groups), x.shape)


@_lowers
def _rescale(x: Tensor, centre: Tensor, scale: Tensor, shift: Tensor | None = None, *, groups: Groups) -> Tensor:
    offsets = with_shape(x, groups.view) - with_shape(centre, groups.weight_view)
    return with_shape(_affine(offsets, scale, shift, groups), x.shape)


@_lowers
def _attention(query: Tensor, key: Tensor, value: Tensor, *rest: Tensor, how: Attending) -> Tensor | None:
    return None if how.drop else gather_values(*weigh(query, key, rest[0] if rest else None, how), value)
