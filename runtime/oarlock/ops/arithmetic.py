"""Elementwise arithmetic on broadcast operands."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..core.dtypes import is_floating
from ..core.op import Kind, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats, positives
from ..core.tensor import Tensor, require_tensor
from .casting import Number, Operand, as_floating, as_number, astype, binary, clone, named, promote, widened_for
from .creation import as_scalar
from .elementwise import log
from .logic import equal, where
from .specs import broadcast, like_input

__all__ = [
    "add",
    "add_n",
    "clip",
    "divide",
    "floor_divide",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "neg",
    "pow",
    "remainder",
    "scale",
    "subtract",
]

_ANY = [Sample(floats(2, 3), floats(2, 3)), Sample(floats(2, 1, 3), floats(4, 1)), Sample(floats(), floats(0, 2))]
_NONZERO = [Sample(floats(2, 3), positives(3)), Sample(floats(), positives(2))]
_on_any = op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=_ANY)
_on_nonzero = op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=_NONZERO)


@op(
    infer=like_input,
    kind=Kind.ELEMENTWISE,
    samples=[Sample(floats(2, 3), scale=s, bias=b) for s, b in ((2.5, 0), (1, 3.0), (-1, 0.5), (1, 0))],
)
def _scale(xp: Namespace, x: Array, *, scale: Number, bias: Number) -> Array:
    if bias == 0:
        return x * scale
    return x + bias if scale == 1 else x * scale + bias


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
    """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`."""
    if act is not None:
        raise NotImplementedError(f"scale does not support act={act!r}. Apply that function to the result.")
    factor, offset = as_scalar(scale), as_scalar(bias)
    result = _scale(_exact_float(x), scale=factor, bias=offset if bias_after_scale else offset * factor)
    return named(astype(result, x.dtype), name)


def _exact_float(x: Tensor) -> Tensor:
    return x if is_floating(require_tensor(x, "scale").dtype) else astype(x, "float64")


def _float_and_number(x: Operand, y: Operand) -> tuple[Tensor, Number] | None:
    """The operands in that order, if they are such a pair. `_scale` then saves making a tensor of the number."""
    if not isinstance(x, Tensor):
        x, y = y, x
    if isinstance(x, Tensor) and not isinstance(y, Tensor) and is_floating(x._data.dtype):
        number = as_number(y)
        if number is not None:
            return x, number
    return None


@_on_any
def _add(xp: Namespace, x: Array, y: Array) -> Array:
    return x + y


@_add.gradient("x")
@_add.gradient("y")
def _(dy: Tensor) -> Tensor:
    return dy


def add(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    if pair := _float_and_number(x, y):
        return named(_scale(pair[0], scale=1, bias=pair[1]), name)
    return named(_add(*promote(x, y, "add")), name)


def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of a list of tensors."""
    terms = [inputs] if isinstance(inputs, Tensor) else inputs
    if not terms:
        raise ValueError("add_n needs at least one tensor.")
    return named(clone(terms[0]) if len(terms) == 1 else functools.reduce(add, terms), name)


@_on_any
def _subtract(xp: Namespace, x: Array, y: Array) -> Array:
    return x - y


@_subtract.gradient("x")
def _(dy: Tensor) -> Tensor:
    return dy


@_subtract.gradient("y")
def _(dy: Tensor) -> Tensor:
    return -dy


def subtract(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    if pair := _float_and_number(x, y):
        sign = 1 if pair[0] is x else -1
        return named(_scale(pair[0], scale=sign, bias=-sign * pair[1]), name)
    return named(_subtract(*promote(x, y, "subtract")), name)


@_on_any
def _multiply(xp: Namespace, x: Array, y: Array) -> Array:
    return x * y


@_multiply.gradient("x")
def _(dy: Tensor, y: Tensor) -> Tensor:
    return dy * y


@_multiply.gradient("y")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * x


def multiply(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    if pair := _float_and_number(x, y):
        return named(_scale(pair[0], scale=pair[1], bias=0), name)
    return named(_multiply(*promote(x, y, "multiply")), name)


def neg(x: Tensor, name: str | None = None) -> Tensor:
    return multiply(x, -1, name) if is_floating(require_tensor(x, "neg").dtype) else subtract(0, x, name)


@_on_nonzero
def _divide(xp: Namespace, x: Array, y: Array) -> Array:
    """True division. Integers give floats."""
    return x / y


@_divide.gradient("x")
def _(dy: Tensor, y: Tensor) -> Tensor:
    return dy / y


@_divide.gradient("y")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -dy * (x / y) / y


divide = binary(_divide, floating=True)


def _refuse_integer_zero(y: Array) -> None:
    if not is_floating(y.dtype) and not y.all():
        raise ZeroDivisionError("Integer division by zero. Cast to a float dtype to get inf or NaN instead.")


@_on_nonzero
def _floor_divide(xp: Namespace, x: Array, y: Array) -> Array:
    """Division rounded towards minus infinity."""
    _refuse_integer_zero(y)
    return x // y


floor_divide = binary(_floor_divide)


@_on_nonzero
def _remainder(xp: Namespace, x: Array, y: Array) -> Array:
    """What `floor_divide` leaves, with the sign of `y`."""
    _refuse_integer_zero(y)
    return x % y


@_remainder.gradient("x")
def _(dy: Tensor) -> Tensor:
    return dy


@_remainder.gradient("y")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -dy * (x // y)


mod = remainder = binary(_remainder)


@op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=[Sample(positives(2, 3), floats(3))])
def _elementwise_pow(xp: Namespace, x: Array, y: Array) -> Array:
    return x**y


@_elementwise_pow.gradient("x")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return dy * y * where(equal(x, 0) & equal(y, 0), 1, x) ** (y - 1)


@_elementwise_pow.gradient("y")
def _(dy: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return dy * out * log(where(equal(x, 0), 1, x))


@op(
    infer=like_input,
    kind=Kind.ELEMENTWISE,
    samples=[Sample(floats(2, 3), exponent=3), Sample(positives(3), exponent=-0.5), Sample(floats(2), exponent=0)],
)
def _pow(xp: Namespace, x: Array, *, exponent: Number) -> Array:
    return x**exponent


@_pow.gradient("x")
def _(dy: Tensor, x: Tensor, exponent: Number) -> Tensor:
    return dy * (0 if exponent == 0 else exponent * x ** (exponent - 1))


def pow(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    exponent = as_number(y)
    if isinstance(x, Tensor) and exponent is not None:
        base = as_floating(x) if exponent < 0 else widened_for(x, exponent)
        return named(_pow(base, exponent=exponent), name)
    return named(_elementwise_pow(*promote(x, y, "pow")), name)


def _winner_takes(dy: Tensor, ahead: Tensor, behind: Tensor) -> Tensor:
    """`dy` where the first is larger, and half of it at a tie."""
    return where(ahead > behind, dy, where(equal(ahead, behind), dy * 0.5, 0))


@_on_any
def _maximum(xp: Namespace, x: Array, y: Array) -> Array:
    """The larger of each pair. NaN wins."""
    return xp.maximum(x, y)


@_on_any
def _minimum(xp: Namespace, x: Array, y: Array) -> Array:
    """The smaller of each pair. NaN wins."""
    return xp.minimum(x, y)


@_maximum.gradient("x")
@_minimum.gradient("y")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _winner_takes(dy, x, y)


@_maximum.gradient("y")
@_minimum.gradient("x")
def _(dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _winner_takes(dy, y, x)


maximum, minimum = binary(_maximum), binary(_minimum)


def clip(
    x: Tensor, min: Number | Tensor | None = None, max: Number | Tensor | None = None, name: str | None = None
) -> Tensor:
    """Limit `x` to a range. A value on a bound keeps its gradient."""
    low, high = as_number(min), as_number(max)
    if low is not None and high is not None and low > high:
        raise ValueError(f"clip needs min <= max, but got {min} and {max}.")
    result = clone(x) if min is None else where(x < min, min, x)
    return named(result if max is None else where(result > max, max, result), name)
