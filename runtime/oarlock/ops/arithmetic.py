"""Elementwise arithmetic on broadcast operands. It also publishes what `extremes` defines."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ..core.dtypes import is_floating, is_half
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace, refuse
from ..core.samples import Sample, floats, positives
from ..core.tensor import Tensor, require_tensor
from ..kernels import arithmetic as kernels
from .casting import (
    Number,
    Operand,
    as_floating,
    as_number,
    astype,
    binary,
    clone,
    named,
    promote,
    promote_to_floating,
    widened,
    widened_for,
)
from .creation import as_scalar
from .elementwise import exp, log, trunc
from .extremes import clamp, clip, fmax, fmin, maximum, minimum
from .keywords import keywords
from .logic import equal, isinf, where
from .shapes import with_shape
from .specs import broadcast, like_input

__all__ = [
    "add",
    "add_n",
    "clamp",
    "clip",
    "div",
    "divide",
    "floor_divide",
    "floor_mod",
    "fmax",
    "fmin",
    "lerp",
    "logaddexp",
    "maximum",
    "minimum",
    "mod",
    "mul",
    "multiply",
    "neg",
    "negative",
    "pow",
    "remainder",
    "scale",
    "sub",
    "subtract",
]

_ACTIVATIONS = "elu gelu leaky_relu mish relu relu6 selu sigmoid silu softmax softplus softsign swish tanh"
_ANY = [Sample(floats(2, 3), floats(2, 3)), Sample(floats(2, 1, 3), floats(4, 1)), Sample(floats(), floats(0, 2))]
_NONZERO = [Sample(floats(2, 3), positives(3)), Sample(floats(), positives(2))]
_on_nonzero = op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=_NONZERO)


@op(
    infer=like_input,
    kind=Kind.ELEMENTWISE,
    samples=[Sample(floats(2, 3), scale=s, bias=b) for s, b in ((2.5, 0), (1, 3.0), (-1, 0.5), (1, 0))],
    kernel=kernels.scale,
)
def _scale(xp: Namespace, x: Array, *, scale: Number, bias: Number) -> Array:
    if bias == 0:
        return x * scale
    if scale == 1:
        return x + bias
    return bias - x if scale == -1 else x * scale + bias


@_scale.gradient("x")
def _(dy: Tensor, scale: Number) -> Tensor:
    return dy if scale == 1 else _scale(dy, scale=scale, bias=0)


def scale(
    x: Tensor,
    scale: float | Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`, and then the activation named by `act`.

    As in Paddle, a tensor given as `scale` gets no gradient.
    """
    terms, offset = x, as_scalar(bias)
    factor = with_shape(scale.detach(), ()) if isinstance(scale, Tensor) else as_scalar(scale)
    if not is_floating(require_tensor(x, "scale").dtype):
        if not isinstance(factor, Tensor) and float(factor).is_integer() and float(offset).is_integer():
            terms, factor, offset = astype(x, "int64"), int(factor), int(offset)  # float64 could not hold them all.
        else:
            terms = astype(x, "float64")
    if isinstance(factor, Tensor):
        result = terms * factor + offset if bias_after_scale else (terms + offset) * factor
    else:
        result = _scale(terms, scale=factor, bias=offset if bias_after_scale else offset * factor)
    result = astype(result, x.dtype)
    return named(result if act is None else _activation(act)(result), name)


def _activation(act: str) -> Callable[[Tensor], Tensor]:
    from . import activations, rectifiers  # They import this module.

    if act not in _ACTIVATIONS.split():
        raise ValueError(f"scale knows no activation {act!r}. Name one of: {_ACTIVATIONS}.")
    return getattr(activations, act, None) or getattr(rectifiers, act)


def _float_and_number(x: Operand, y: Operand) -> tuple[Tensor, Number] | None:
    """The operands in that order, if they are such a pair. `_scale` then saves making a tensor of the number."""
    if not isinstance(x, Tensor):
        x, y = y, x
    if isinstance(x, Tensor) and not isinstance(y, Tensor) and is_floating(x._data.dtype):
        number = as_number(y)
        if number is not None:
            return x, number
    return None


@op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=_ANY, kernel=kernels.add)
def _add(xp: Namespace, x: Array, y: Array) -> Array:
    return x + y


@_add.gradient("x")
@_add.gradient("y")
def _(dy: Tensor) -> Tensor:
    return dy


@keywords(input="x", other="y", out=True)
def add(x: Operand, y: Operand, name: str | None = None, *, alpha: Number = 1) -> Tensor:
    """`x + alpha * y`."""
    if alpha != 1:
        y = y * alpha
    if pair := _float_and_number(x, y):
        return named(_scale(pair[0], scale=1, bias=pair[1]), name)
    return named(_add(*promote(x, y, "add")), name)


def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of a list of tensors of one shape."""
    terms = [inputs] if isinstance(inputs, Tensor) else inputs
    if not terms:
        raise ValueError("add_n needs at least one tensor.")
    if any(require_tensor(term, "add_n")._data.shape != terms[0]._data.shape for term in terms):
        raise ValueError(f"add_n needs tensors of one shape, not {[term.shape for term in terms]}. Use + to broadcast.")
    return named(clone(terms[0]) if len(terms) == 1 else functools.reduce(add, terms), name)


@op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=_ANY, kernel=kernels.subtract)
def _subtract(xp: Namespace, x: Array, y: Array) -> Array:
    return x - y


@_subtract.gradient("x")
def _(dy: Tensor) -> Tensor:
    return dy


@_subtract.gradient("y")
def _(dy: Tensor) -> Tensor:
    return -dy


@keywords(input="x", other="y", out=True)
def subtract(x: Operand, y: Operand, name: str | None = None, *, alpha: Number = 1) -> Tensor:
    """`x - alpha * y`."""
    if alpha != 1:
        y = y * alpha
    if pair := _float_and_number(x, y):
        sign = 1 if pair[0] is x else -1
        return named(_scale(pair[0], scale=sign, bias=-sign * pair[1]), name)
    return named(_subtract(*promote(x, y, "subtract")), name)


@op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=_ANY, kernel=kernels.multiply)
def _multiply(xp: Namespace, x: Array, y: Array) -> Array:
    return x * y


@_multiply.gradient("x")
def _(dy: Tensor, y: Tensor) -> Tensor:
    return dy * y


@_multiply.gradient("y")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * x


@keywords(input="x", other="y", out=True)
def multiply(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """`x * y`."""
    if pair := _float_and_number(x, y):
        return named(_scale(pair[0], scale=pair[1], bias=0), name)
    return named(_multiply(*promote(x, y, "multiply")), name)


@keywords(input="x", out=True)
def neg(x: Tensor, name: str | None = None) -> Tensor:
    """`-x`."""
    return multiply(x, -1, name) if is_floating(require_tensor(x, "neg").dtype) else subtract(0, x, name)


@op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=_NONZERO, kernel=kernels.divide)
def _divide(xp: Namespace, x: Array, y: Array) -> Array:
    return x / y


@_divide.gradient("x")
def _(dy: Tensor, y: Tensor) -> Tensor:
    return dy / y


@_divide.gradient("y")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -dy * (x / y) / y


@keywords(input="x", other="y", out=True)
def divide(x: Operand, y: Operand, name: str | None = None, *, rounding_mode: str | None = None) -> Tensor:
    """True division, in which integers give floats. Rounding keeps the dtype, and stops the gradient."""
    if rounding_mode is None:
        if isinstance(x, Tensor) and is_half(x._data.dtype) and not isinstance(y, Tensor):
            return named(astype(divide(widened(x), y), x.dtype), name)  # The number may lie beyond 16 bits.
        return named(_divide(*promote_to_floating(x, y, "divide")), name)
    if rounding_mode == "floor":
        return floor_divide(x, y, name)
    if rounding_mode != "trunc":
        raise ValueError(f"divide takes rounding_mode='floor', 'trunc' or None, not {rounding_mode!r}.")
    x, y = promote(x, y, "divide")
    if is_floating(x.dtype):
        return trunc(x.detach() / y.detach(), name)
    below = x // y
    return where((below < 0) & ~equal(below * y, x), below + 1, below, name)


def _refuse_integer_zero(y: Array) -> None:
    if not is_floating(y.dtype):
        refuse(
            y == 0, "Integer division by zero. Cast to a float dtype to get inf or NaN instead.", y, ZeroDivisionError
        )


def _divmod(xp: Namespace, x: Array, y: Array) -> tuple[Array, Array]:
    """For floats. CuPy's own rounds x / y first, and so makes 1e9 % 7 into 48."""
    rest = xp.fmod(x, y)
    overshoots = (rest != 0) & ((rest < 0) != (y < 0))
    quotient = xp.where(y == 0, x / y, xp.rint((x - rest) / y) - overshoots.astype(rest.dtype))
    return quotient, xp.where(overshoots, rest + y, rest)


@_on_nonzero
def _floor_divide(xp: Namespace, x: Array, y: Array) -> Array:
    """Division rounded towards minus infinity."""
    _refuse_integer_zero(y)
    return _divmod(xp, x, y)[0] if is_floating(y.dtype) else x // y


floor_divide = binary(_floor_divide)


@_on_nonzero
def _remainder(xp: Namespace, x: Array, y: Array) -> Array:
    """What `floor_divide` leaves, with the sign of `y`."""
    _refuse_integer_zero(y)
    return _divmod(xp, x, y)[1] if is_floating(y.dtype) else x % y


@_remainder.gradient("x")
def _(dy: Tensor) -> Tensor:
    return dy


@_remainder.gradient("y")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -dy * (x // y)


mod = floor_mod = remainder = binary(_remainder)


@op(infer=broadcast, kind=Kind.ELEMENTWISE, precision=Precision.FULL, samples=[Sample(positives(2, 3), floats(3))])
def _elementwise_pow(xp: Namespace, x: Array, y: Array) -> Array:
    return x**y


@_elementwise_pow.gradient("x")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return dy * y * where(equal(x, 0) & equal(y, 0), 1, x) ** (y - 1)


@_elementwise_pow.gradient("y")
def _(dy: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return dy * out * log(where(equal(x, 0) & (out <= 1), 1, x))


@op(
    infer=like_input,
    kind=Kind.ELEMENTWISE,
    precision=Precision.FULL,
    samples=[Sample(floats(2, 3), exponent=3), Sample(positives(3), exponent=-0.5), Sample(floats(2), exponent=0)],
)
def _pow(xp: Namespace, x: Array, *, exponent: Number) -> Array:
    return x * x * x if exponent == 3 else x**exponent  # GELU's cube, which the general power makes slow.


@_pow.gradient("x")
def _(dy: Tensor, x: Tensor, exponent: Number) -> Tensor:
    return dy * (0 if exponent == 0 else exponent * x ** (exponent - 1))


@keywords(input="x", exponent="y", out=True)
def pow(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """`x ** y`."""
    exponent = as_number(y)
    if isinstance(x, Tensor) and exponent is not None:
        base = as_floating(x) if exponent < 0 else widened_for(x, exponent)
        return named(_pow(base, exponent=exponent), name)
    return named(_elementwise_pow(*promote(x, y, "pow")), name)


@op(infer=broadcast, kind=Kind.ELEMENTWISE, precision=Precision.FULL, samples=_ANY)
def _logaddexp(xp: Namespace, x: Array, y: Array) -> Array:
    """log(exp(x) + exp(y)), without overflow."""
    return xp.logaddexp(x, y)


def _share(own: Tensor, other: Tensor) -> Tensor:
    """exp(own) / (exp(own) + exp(other)). Equal infinities get a half each."""
    return exp(-logaddexp(where(isinf(own) & equal(own, other), 0, other - own), 0))


@_logaddexp.gradient("x")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return dy * _share(x, y)


@_logaddexp.gradient("y")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return dy * _share(y, x)


logaddexp = binary(_logaddexp, floating=True)


@keywords(input="x", end="y", out=True)
def lerp(x: Tensor, y: Tensor, weight: float | Tensor, name: str | None = None) -> Tensor:
    """`x + weight * (y - x)`. As in Paddle, a tensor given as `weight` gets no gradient."""
    x, y = promote_to_floating(x, y, "lerp")
    start, share = widened(x), weight.detach() if isinstance(weight, Tensor) else weight
    return named(astype(start + (widened(y) - start) * share, x.dtype), name)


sub, mul, div, negative = subtract, multiply, divide, neg
