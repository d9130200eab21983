"""Elementwise functions of one tensor."""

from __future__ import annotations

import math

import numpy as np

from ..core.op import Kind, op
from ..core.place import Array, Namespace, place_of
from ..core.samples import Sample, floats, positives
from ..core.tensor import Tensor
from ..kernels import activations
from .casting import unary
from .specs import like_input

__all__ = [
    "abs",
    "ceil",
    "cos",
    "erf",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "reciprocal",
    "rsqrt",
    "sign",
    "sin",
    "sqrt",
    "square",
    "tanh",
]

ANY = [Sample(floats(2, 3)), Sample(floats()), Sample(floats(0, 2))]
on_any = op(infer=like_input, kind=Kind.ELEMENTWISE, samples=ANY)
_on_positive = op(infer=like_input, kind=Kind.ELEMENTWISE, samples=[Sample(positives(2, 3))])


@on_any
def _exp(xp: Namespace, x: Array) -> Array:
    return xp.exp(x)


@_exp.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return dy * out


@on_any
def _expm1(xp: Namespace, x: Array) -> Array:
    """exp(x) - 1, accurate near 0."""
    return xp.expm1(x)


@_expm1.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * exp(x)


@_on_positive
def _log(xp: Namespace, x: Array) -> Array:
    return xp.log(x)


@_log.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy / x


@_on_positive
def _log1p(xp: Namespace, x: Array) -> Array:
    """log(1 + x), accurate near 0."""
    return xp.log1p(x)


@_log1p.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy / (x + 1)


@_on_positive
def _sqrt(xp: Namespace, x: Array) -> Array:
    return xp.sqrt(x)


@_sqrt.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return dy / (2 * out)


@_on_positive
def _rsqrt(xp: Namespace, x: Array) -> Array:
    """1 / sqrt(x)."""
    return 1 / xp.sqrt(x)


@_rsqrt.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return -0.5 * dy * out * square(out)


@_on_positive
def _reciprocal(xp: Namespace, x: Array) -> Array:
    return 1 / x


@_reciprocal.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return -dy * square(out)


@on_any
def _square(xp: Namespace, x: Array) -> Array:
    return x * x


@_square.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return 2 * dy * x


@on_any
def _abs(xp: Namespace, x: Array) -> Array:
    return xp.abs(x)


@_abs.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * sign(x)


@on_any
def _sin(xp: Namespace, x: Array) -> Array:
    return xp.sin(x)


@_sin.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * cos(x)


@on_any
def _cos(xp: Namespace, x: Array) -> Array:
    return xp.cos(x)


@_cos.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return -dy * sin(x)


@on_any
def _tanh(xp: Namespace, x: Array) -> Array:
    return xp.tanh(x)


@_tanh.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return dy * (1 - square(out))


@op(infer=like_input, kind=Kind.ELEMENTWISE, samples=ANY, kernel=activations.erf)
def _erf(xp: Namespace, x: Array) -> Array:
    """The error function."""
    # Array libraries leave it to SciPy, so the reference asks Python, on the host.
    return xp.asarray(np.frompyfunc(math.erf, 1, 1)(place_of(x)._to_host(x)), x.dtype)


@_erf.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * exp(-square(x)) * (2 / math.sqrt(math.pi))


@on_any
def _sign(xp: Namespace, x: Array) -> Array:
    return xp.sign(x)


@on_any
def _floor(xp: Namespace, x: Array) -> Array:
    return xp.floor(x).astype(x.dtype, copy=False)


@on_any
def _ceil(xp: Namespace, x: Array) -> Array:
    return xp.ceil(x).astype(x.dtype, copy=False)


@_sign.gradient("x")
@_floor.gradient("x")
@_ceil.gradient("x")
def _(dy: Tensor) -> Tensor:
    return dy * 0


exp, expm1, log, log1p = (unary(each, floating=True) for each in (_exp, _expm1, _log, _log1p))
sqrt, rsqrt, reciprocal = (unary(each, floating=True) for each in (_sqrt, _rsqrt, _reciprocal))
sin, cos, tanh, erf = (unary(each, floating=True) for each in (_sin, _cos, _tanh, _erf))
square, abs, sign, floor, ceil = map(unary, (_square, _abs, _sign, _floor, _ceil))
