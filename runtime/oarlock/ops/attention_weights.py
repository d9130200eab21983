"""What attention computes, on tensors of [batch, heads, steps, features], and the op that does it block by block."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..core.dtypes import DType, bool_, int64
from ..core.graph import Shape, Spec
from ..core.op import Effect, Kind, Precision, op
from ..core.place import Array, Namespace, Place
from ..core.random import replica_stream
from ..core.samples import Sample, floats, indices
from ..core.tensor import Tensor
from ..kernels import attention as kernels
from . import reductions
from .activations import softmax
from .casting import astype, widened
from .creation import constant, positions
from .fusing import fused
from .logic import where
from .products import matmul
from .shapes import unsqueeze, with_shape
from .specs import broadcast_shapes


class Attending(NamedTuple):
    causal: bool
    scale: float
    drop: float


def as_bias(allowed: Tensor, dtype: DType) -> Tensor:
    return where(allowed, constant((), 0, dtype, allowed.place), -math.inf)


def _in_order(queries: int, keys: int, place: Place) -> Tensor:
    return positions(keys, place) <= unsqueeze(positions(queries, place), 1)


def causal_bias(queries: int, keys: int, dtype: DType, place: Place) -> Tensor:
    """A matrix that is 0 where query i may see key j, which is for j <= i, and -inf elsewhere."""
    return as_bias(_in_order(queries, keys, place), dtype)


def _times_shared(x: Tensor, shared: Tensor, transpose: bool) -> Tensor:
    """The product of each head of `x` with the head that its group shares. A group's rows make one matrix."""
    (batch, heads, rows, columns), groups = x.shape, shared.shape[1]
    if groups == heads:
        return matmul(x, widened(shared), transpose_y=transpose)
    product = matmul(with_shape(x, [batch, groups, heads // groups * rows, columns]), widened(shared), False, transpose)
    return with_shape(product, [product.shape[0], heads, rows, product.shape[3]])


def weigh(query: Tensor, key: Tensor, bias: Tensor | None, how: Attending) -> tuple[Tensor, Tensor | None]:
    """The weights before dropout, and which queries see no key. The weights of those mean nothing."""
    queries, scores = query.shape[2], widened(_times_shared(widened(query) * how.scale, key, transpose=True))
    if bias is None:
        order = causal_bias(queries, key.shape[2], scores.dtype, scores.place) if how.causal else None
        return softmax(scores if order is None else scores + order), None
    bias = astype(bias, scores.dtype)
    if how.causal:
        bias = where(_in_order(queries, key.shape[2], scores.place), bias, -math.inf)
    # Found on the bias, which is seldom as large as the scores. Softmax would give such a row NaN.
    blind = reductions.all(bias <= -math.inf, -1, keepdim=True)
    return softmax(scores + where(blind, 0, bias)), blind


def unless_blind(blind: Tensor | None, x: Tensor) -> Tensor:
    return x if blind is None else where(blind, 0, x)


def gather_values(weights: Tensor, blind: Tensor | None, value: Tensor) -> Tensor:
    return unless_blind(blind, _times_shared(weights, value, transpose=False))


@op(infer=lambda **_: Spec((6,), int64), kind=Kind.OPAQUE, effects=Effect.RANDOM, samples=[Sample(count=9)])
def _set_draws_aside(xp: Namespace, *, count: int, place: Place | None = None) -> Array:
    """Pass over the numbers that a dropout mask of `count` values takes. Returns their counter and key."""
    generator = replica_stream().bit_generator
    state = generator.state["state"]
    generator.advance(-(-count // 8))  # type: ignore[attr-defined]
    return xp.asarray(np.concatenate([state["counter"], state["key"]]).view(int64))


@op(
    infer=lambda _draws, *, shape, drop: Spec(shape, bool_),
    kind=Kind.OPAQUE,
    samples=[Sample(indices(6, below=99), shape=(2, 5), drop=0.5)],
)
def _mask_from_draws(xp: Namespace, draws: Array, *, shape: Shape, drop: float) -> Array:
    words = np.array(draws.tolist(), int64).view(np.uint64)
    stream = np.random.Generator(np.random.Philox(counter=words[:4], key=words[4:]))
    return xp.asarray(stream.random(shape, np.float32) >= drop)


def _scores_shape(query: Shape, key: Shape, bias: Shape = ()) -> Shape:
    return broadcast_shapes((*query[:3], key[2]), (key[0], 1, 1, 1), bias)


def _attended(query: Spec, key: Spec, value: Spec, *rest: Spec, how: Attending) -> Spec:
    scores = _scores_shape(query.shape, key.shape, *(bias.shape for bias in (rest[:-1] if how.drop else rest)))
    return Spec(broadcast_shapes((*scores[:3], 1), (value.shape[0], 1, 1, value.shape[3])), query.dtype)


@fused(
    infer=_attended,
    precision=Precision.KEEP,
    kernel=kernels.attention,
    backward_kernel=kernels.gradients,
    samples=[
        Sample(floats(1, 2, 3, 2), floats(2, 1, 2, 2), floats(2, 1, 2, 3), how=Attending(True, 0.7, 0.0)),
        Sample(
            *(floats(1, 1, 2, 2), floats(1, 1, 3, 2), floats(1, 1, 3, 2), floats(1, 1, 1, 3), indices(6, below=99)),
            how=Attending(False, 0.5, 0.25),
        ),
    ],
)
def _attention(query: Tensor, key: Tensor, value: Tensor, *rest: Tensor, how: Attending) -> Tensor:
    """The other inputs are the bias, if there is one, and then the draws, if there is dropout."""
    weights, blind = weigh(query, key, rest[0] if len(rest) > bool(how.drop) else None, how)
    if how.drop:
        keep = _mask_from_draws(rest[-1], shape=tuple(weights.shape), drop=how.drop)
        weights = where(keep, weights * (1 / (1 - how.drop)) if how.drop < 1 else weights, 0)
    return gather_values(weights, blind, value)


def attend_in_blocks(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, how: Attending) -> Tensor:
    """`gather_values` by the weights after `dropout`, with the same mask, but without ever holding the weights."""
    rest = [] if bias is None else [bias if bias.ndim == 4 else with_shape(bias, [1] * (4 - bias.ndim) + bias.shape)]
    if how.drop:
        count = math.prod(_scores_shape(*(x._data.shape for x in (query, key, *rest))))
        rest.append(_set_draws_aside(count=count, place=query.place))
    return _attention(query, key, value, *rest, how=how)
