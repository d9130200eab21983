"""Elementwise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..core.dtypes import finfo, is_floating
from ..core.op import Kind, Op, Precision, op
from ..core.op_plan import Kernel
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats, positives, shares
from ..core.tensor import Tensor, require_tensor
from ..kernels import activations
from .casting import as_floating, astype, clone, named, unary, widened
from .keywords import keywords
from .logic import equal, isnan, where
from .specs import like_input

__all__ = [
    "abs",
    "ceil",
    "erf",
    "exp",
    "expm1",
    "floor",
    "frac",
    "log",
    "log1p",
    "log2",
    "log10",
    "logit",
    "nan_to_num",
    "reciprocal",
    "round",
    "rsqrt",
    "sign",
    "sqrt",
    "square",
    "tanh",
    "trunc",
]

ANY = [Sample(floats(2, 3)), Sample(floats()), Sample(floats(0, 2))]
on_any = op(infer=like_input, kind=Kind.ELEMENTWISE, samples=ANY)
_on_positive = op(infer=like_input, kind=Kind.ELEMENTWISE, samples=[Sample(positives(2, 3))])
_wide_on_any = op(infer=like_input, kind=Kind.ELEMENTWISE, precision=Precision.FULL, samples=ANY)
_wide_on_positive = op(
    infer=like_input, kind=Kind.ELEMENTWISE, precision=Precision.FULL, samples=[Sample(positives(2, 3))]
)


def on_any_by(kernel: Kernel, precision: Precision = Precision.FOLLOW) -> Callable[[Callable[..., Array]], Op]:
    return op(infer=like_input, kind=Kind.ELEMENTWISE, precision=precision, samples=ANY, kernel=kernel)


@on_any_by(activations.exp, Precision.FULL)
def _exp(xp: Namespace, x: Array) -> Array:
    """e to the power `x`."""
    return xp.exp(x)


@_exp.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return dy * out


@on_any_by(activations.expm1, Precision.FULL)
def _expm1(xp: Namespace, x: Array) -> Array:
    """exp(x) - 1, accurate near 0."""
    return xp.expm1(x)


@_expm1.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * exp(x)


@op(
    infer=like_input,
    kind=Kind.ELEMENTWISE,
    precision=Precision.FULL,
    samples=[Sample(positives(2, 3))],
    kernel=activations.log,
)
def _log(xp: Namespace, x: Array) -> Array:
    """The natural logarithm."""
    return xp.log(x)


@_log.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy / x


@_wide_on_positive
def _log2(xp: Namespace, x: Array) -> Array:
    """The logarithm to base 2."""
    return xp.log2(x)


@_log2.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy / (x * math.log(2))


@_wide_on_positive
def _log10(xp: Namespace, x: Array) -> Array:
    """The logarithm to base 10."""
    return xp.log10(x)


@_log10.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy / (x * math.log(10))


@_wide_on_positive
def _log1p(xp: Namespace, x: Array) -> Array:
    """log(1 + x), accurate near 0."""
    return xp.log1p(x)


@_log1p.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy / (x + 1)


@op(infer=like_input, kind=Kind.ELEMENTWISE, precision=Precision.FULL, samples=[Sample(shares(2, 3))])
def _logit(xp: Namespace, x: Array) -> Array:
    return xp.log(x / (1 - x))


@_logit.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    spread = x * (1 - x)
    return dy / where(spread < 0, math.nan, spread)


@keywords(input="x", out=True)
def logit(x: Tensor, eps: float | None = None, name: str | None = None) -> Tensor:
    """log(x / (1 - x)), the inverse of the sigmoid. With `eps`, `x` is first clipped to lie that far from 0 and 1."""
    x = as_floating(require_tensor(x, "logit"))
    if eps and not 0 < eps <= 0.5:
        raise ValueError(f"logit needs an eps from 0 to 0.5, not {eps}.")
    # In 16 bits, 1 - eps would round to 1.
    return named(astype(_logit(widened(x).clip(eps, 1 - eps)), x.dtype) if eps else _logit(x), name)


@_on_positive
def _sqrt(xp: Namespace, x: Array) -> Array:
    """The square root."""
    return xp.sqrt(x)


@_sqrt.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return dy / (2 * out)


@_wide_on_positive
def _rsqrt(xp: Namespace, x: Array) -> Array:
    """1 / sqrt(x)."""
    return 1 / xp.sqrt(x)


@_rsqrt.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return -0.5 * dy * out * square(out)


@_wide_on_positive
def _reciprocal(xp: Namespace, x: Array) -> Array:
    """1 / x."""
    return 1 / x


@_reciprocal.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return -dy * square(out)


@_wide_on_any
def _square(xp: Namespace, x: Array) -> Array:
    """x * x."""
    return x * x


@_square.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return 2 * dy * x


@on_any
def _abs(xp: Namespace, x: Array) -> Array:
    """The absolute value."""
    return xp.abs(x)


@_abs.gradient("x")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * sign(x)


@on_any_by(activations.tanh)
def _tanh(xp: Namespace, x: Array) -> Array:
    """The hyperbolic tangent."""
    return xp.tanh(x)


@_tanh.gradient("x", kernel=activations.tanh_gradient)
def _(dy: Tensor, out: Tensor) -> Tensor:
    return dy * (1 - square(out))


@on_any_by(activations.erf)
def _erf(xp: Namespace, x: Array) -> Array:
    """The error function."""
    # Array libraries leave it to SciPy. This series has no negative term, so nothing cancels. Past 6, erf is 1.
    near = xp.clip(x.astype("float64"), -6, 6)
    twice_squared, series = 2 * near * near, xp.ones_like(near)
    for odd in range(201, 1, -2):
        series = series * twice_squared / odd + 1
    values = series * near * xp.exp(-near * near) * (2 / math.sqrt(math.pi))
    return xp.where(xp.abs(near) == 6, near / 6, xp.clip(values, -1, 1)).astype(x.dtype)


@_erf.gradient("x", kernel=activations.erf_gradient)
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * exp(-square(x)) * (2 / math.sqrt(math.pi))


@on_any
def _sign(xp: Namespace, x: Array) -> Array:
    """-1, 0 or 1."""
    return xp.sign(x)


@on_any
def _floor(xp: Namespace, x: Array) -> Array:
    """The greatest whole number that is not above `x`."""
    return xp.floor(x).astype(x.dtype, copy=False)


@on_any
def _ceil(xp: Namespace, x: Array) -> Array:
    """The least whole number that is not below `x`."""
    return xp.ceil(x).astype(x.dtype, copy=False)


@on_any
def _trunc(xp: Namespace, x: Array) -> Array:
    return xp.trunc(x)


@op(infer=like_input, kind=Kind.ELEMENTWISE, samples=[Sample(floats(2, 3), decimals=k) for k in (0, 1)])
def _round(xp: Namespace, x: Array, *, decimals: int) -> Array:
    return xp.around(x, decimals) if is_floating(x.dtype) or decimals < 0 else x.copy()


@_sign.gradient("x")
@_floor.gradient("x")
@_ceil.gradient("x")
@_trunc.gradient("x")
@_round.gradient("x")
def _(dy: Tensor) -> Tensor:
    return dy * 0


exp, expm1, log, log2, log10, log1p = (
    unary(each, floating=True) for each in (_exp, _expm1, _log, _log2, _log10, _log1p)
)
sqrt, rsqrt, reciprocal, tanh, erf = (unary(each, floating=True) for each in (_sqrt, _rsqrt, _reciprocal, _tanh, _erf))
square, abs, sign, floor, ceil = map(unary, (_square, _abs, _sign, _floor, _ceil))


@keywords(x="input", out=True)
def trunc(input: Tensor, name: str | None = None) -> Tensor:
    """Round towards zero."""
    return named(_trunc(input) if is_floating(require_tensor(input, "trunc").dtype) else clone(input), name)


@keywords(input="x", out=True)
def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor:
    """Round to `decimals` places, and halves to the even neighbour."""
    return named(_round(x, decimals=decimals), name)


@keywords(input="x", out=True)
def frac(x: Tensor, name: str | None = None) -> Tensor:
    """What `trunc` cuts off."""
    return named(require_tensor(x, "frac") - trunc(x), name)


@keywords(input="x", out=True)
def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None, name: str | None = None
) -> Tensor:
    """Replace NaN, and then the infinities, by default with the dtype's extremes."""
    if not is_floating(require_tensor(x, "nan_to_num").dtype):
        return clone(x, name)
    largest = float(finfo(x.dtype).max)
    x = where(isnan(x), nan, x)
    x = where(equal(x, math.inf), largest if posinf is None else posinf, x)
    return where(equal(x, -math.inf), -largest if neginf is None else neginf, x, name)
