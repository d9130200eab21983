"""Circular and hyperbolic functions, and their inverses. `tanh` is with `exp`, in `elementwise`."""

from __future__ import annotations

import math

from ..core.dtypes import float64, is_floating
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Draw, Sample, floats, positives, shares
from ..core.tensor import Tensor
from .casting import Operand, astype, named, promote, unary
from .elementwise import on_any, rsqrt, square
from .keywords import keywords
from .specs import broadcast, like_input

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "rad2deg",
    "sin",
    "sinh",
    "tan",
]

_on_shares = op(infer=like_input, kind=Kind.ELEMENTWISE, samples=[Sample(shares(2, 3))])
_overflowing = op(infer=like_input, kind=Kind.ELEMENTWISE, precision=Precision.FULL, samples=[Sample(shares(2, 3))])


@on_any
def _sin(xp: Namespace, x: Array) -> Array:
    """The sine, of radians."""
    return xp.sin(x)


@_sin.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * cos(x)


@on_any
def _cos(xp: Namespace, x: Array) -> Array:
    """The cosine, of radians."""
    return xp.cos(x)


@_cos.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return -dy * sin(x)


@_overflowing
def _tan(xp: Namespace, x: Array) -> Array:
    """The tangent, of radians."""
    return xp.tan(x)


@_tan.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy / square(cos(x))


@_on_shares
def _asin(xp: Namespace, x: Array) -> Array:
    """The inverse sine, in radians."""
    return xp.arcsin(x)


@_asin.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * rsqrt(1 - square(x))


@_on_shares
def _acos(xp: Namespace, x: Array) -> Array:
    """The inverse cosine, in radians."""
    return xp.arccos(x)


@_acos.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return -dy * rsqrt(1 - square(x))


@on_any
def _atan(xp: Namespace, x: Array) -> Array:
    """The inverse tangent, in radians."""
    return xp.arctan(x)


@_atan.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy / (1 + square(x))


@_overflowing
def _sinh(xp: Namespace, x: Array) -> Array:
    """The hyperbolic sine."""
    return xp.sinh(x)


@_sinh.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * cosh(x)


@_overflowing
def _cosh(xp: Namespace, x: Array) -> Array:
    """The hyperbolic cosine."""
    return xp.cosh(x)


@_cosh.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * sinh(x)


@on_any
def _asinh(xp: Namespace, x: Array) -> Array:
    """The inverse hyperbolic sine."""
    return xp.arcsinh(x)


@_asinh.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * rsqrt(square(x) + 1)


@op(infer=like_input, kind=Kind.ELEMENTWISE, samples=[Sample(Draw((2, 3), "float", 1.2, 3))])
def _acosh(xp: Namespace, x: Array) -> Array:
    """The inverse hyperbolic cosine."""
    return xp.arccosh(x)


@_acosh.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * rsqrt(square(x) - 1)


@_on_shares
def _atanh(xp: Namespace, x: Array) -> Array:
    """The inverse hyperbolic tangent."""
    return xp.arctanh(x)


@_atanh.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy / (1 - square(x))


sin, cos, tan = (unary(each, floating=True) for each in (_sin, _cos, _tan))
asin, acos, atan = (unary(each, floating=True) for each in (_asin, _acos, _atan))
sinh, cosh = (unary(each, floating=True) for each in (_sinh, _cosh))
asinh, acosh, atanh = (unary(each, floating=True) for each in (_asinh, _acosh, _atanh))


@op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=[Sample(positives(2, 3), floats(3))])
def _atan2(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.arctan2(x, y)


@_atan2.gradient("x")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return dy * y / (square(x) + square(y))


@_atan2.gradient("y")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -dy * x / (square(x) + square(y))


@keywords(input="x", other="y", out=True)
def atan2(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """The angle of the point whose height is `x`, in (-pi, pi]. Integers give float64."""
    pair = (each if is_floating(each.dtype) else astype(each, float64) for each in promote(x, y, "atan2"))
    return named(_atan2(*pair), name)


def deg2rad(x: Tensor, name: str | None = None) -> Tensor:
    """Degrees as radians."""
    return named(x * (math.pi / 180), name)


def rad2deg(x: Tensor, name: str | None = None) -> Tensor:
    """Radians as degrees."""
    return named(x * (180 / math.pi), name)
