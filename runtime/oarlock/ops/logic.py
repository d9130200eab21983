"""Comparisons, tests of values, and choosing by a condition."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

import numpy as np

from ..core.dtypes import bool_, int64, is_floating
from ..core.graph import Spec
from ..core.op import Kind, Op, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, bools, floats, indices
from ..core.tensor import Tensor, require_tensor
from .casting import Operand, astype, named, promote, unary
from .creation import to_tensor
from .keywords import keywords, written_out
from .specs import bool_like_input, broadcast, broadcast_to_bool

__all__ = [
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "eq",
    "equal",
    "ge",
    "greater",
    "greater_equal",
    "greater_than",
    "gt",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "less",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "lt",
    "ne",
    "not_equal",
    "where",
]

_PAIRS = [Sample(floats(2, 3), floats(3)), Sample(indices(6, below=2), indices(6, below=2))]
_BITS = [Sample(bools(2, 3), bools(3)), Sample(indices(6, below=8), indices(6, below=8))]


def _library_op(name: str, function: str, define: Callable[..., Op]) -> Op:
    """An op without a gradient, whose reference is the array library's `function`."""

    def reference(xp: Namespace, *inputs: Array) -> Array:
        return getattr(xp, function)(*inputs)

    reference.__name__, reference.__doc__ = name, f"Elementwise {name.replace('_', ' ')}."
    return define(reference)


def _of_two(function: Any, definition: Op, out: bool) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = definition.name
    function.__doc__ = definition.reference.__doc__
    return keywords(input="x", other="y", out=out)(function)


def _holding(x: Operand, number: int) -> Operand:
    """`x`, as int64 if its own integers cannot hold the number that it is compared with."""
    if isinstance(x, Tensor) and x.dtype.kind in "iu" and x.dtype != int64:
        limits = np.iinfo(x.dtype)
        return x if limits.min <= number <= limits.max else astype(x, int64)
    return x


def _comparison(title: str, function: str) -> Callable[..., Tensor]:
    definition = _library_op(title, function, op(infer=broadcast_to_bool, kind=Kind.ELEMENTWISE, samples=_PAIRS))

    def compare(x: Operand, y: Operand, name: str | None = None) -> Tensor:
        return named(definition(*promote(_holding(x, y) if type(y) is int else x, y, title)), name)

    return _of_two(compare, definition, out=True)


equal = eq = _comparison("equal", "equal")
not_equal = ne = _comparison("not_equal", "not_equal")
less_than = less = lt = _comparison("less_than", "less")
less_equal = le = _comparison("less_equal", "less_equal")
greater_than = greater = gt = _comparison("greater_than", "greater")
greater_equal = ge = _comparison("greater_equal", "greater_equal")
logical_and, logical_or, logical_xor = (
    _comparison(each, each) for each in ("logical_and", "logical_or", "logical_xor")
)

_test = op(infer=bool_like_input, kind=Kind.ELEMENTWISE, samples=[Sample(floats(2, 3))])
logical_not, isnan, isinf, isfinite = (
    unary(_library_op(each, each, _test)) for each in ("logical_not", "isnan", "isinf", "isfinite")
)


def _of_bits(*inputs: Spec, **_: Any) -> Spec:
    if is_floating(inputs[0].dtype):
        raise TypeError("floats have no bits to work on. Cast to bool or to integers.")
    return broadcast(*inputs)


def _bitwise(title: str) -> Callable[..., Tensor]:
    definition = _library_op(title, title, op(infer=_of_bits, kind=Kind.ELEMENTWISE, samples=_BITS))

    def combine(x: Operand, y: Operand, out: Tensor | None = None, name: str | None = None) -> Tensor:
        return named(written_out(definition(*promote(x, y, title)), out), name)

    return _of_two(combine, definition, out=False)


bitwise_and, bitwise_or, bitwise_xor = map(_bitwise, ("bitwise_and", "bitwise_or", "bitwise_xor"))
_bitwise_not = _library_op(
    "bitwise_not", "invert", op(infer=_of_bits, kind=Kind.ELEMENTWISE, samples=[Sample(bools(4))])
)


@keywords(input="x")
def bitwise_not(x: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
    """Elementwise bitwise not."""
    return named(written_out(_bitwise_not(x), out), name)


@op(
    infer=_of_bits,
    kind=Kind.ELEMENTWISE,
    samples=[Sample(indices(4, below=99), indices(4, below=4), left=left, signed=left) for left in (False, True)],
)
def _bitwise_shift(xp: Namespace, x: Array, y: Array, *, left: bool, signed: bool) -> Array:
    if left or signed:
        return x << y if left else x >> y
    unsigned = f"uint{8 * x.dtype.itemsize}"
    return (x.astype(unsigned) >> y.astype(unsigned)).astype(x.dtype)


def bitwise_left_shift(
    x: Operand, y: Operand, is_arithmetic: bool = True, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x` shifted by `y` bits. To the left, arithmetic and logical shifts are the same."""
    return named(
        written_out(_bitwise_shift(*promote(x, y, "bitwise_left_shift"), left=True, signed=is_arithmetic), out), name
    )


def bitwise_right_shift(
    x: Operand, y: Operand, is_arithmetic: bool = True, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x` shifted by `y` bits. An arithmetic shift keeps the sign, and a logical one brings in zeros."""
    return named(
        written_out(_bitwise_shift(*promote(x, y, "bitwise_right_shift"), left=False, signed=is_arithmetic), out), name
    )


@op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=[Sample(bools(2, 3), floats(3), floats(2, 1))])
def _where(xp: Namespace, condition: Array, x: Array, y: Array) -> Array:
    return xp.where(condition, x, y)


@_where.gradient("x")
def _(dy: Tensor, condition: Tensor) -> Tensor:
    return where(condition, dy, 0)


@_where.gradient("y")
def _(dy: Tensor, condition: Tensor) -> Tensor:
    return where(condition, 0, dy)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, x: Operand, y: Operand, name: str | None = None) -> Tensor: ...
@keywords(input="x", other="y", out=True)
def where(
    condition: Tensor, x: Operand | None = None, y: Operand | None = None, name: str | None = None
) -> Tensor | tuple[Tensor, ...]:
    """`x` where the condition holds, and `y` elsewhere. Without them, the positions where it holds, axis by axis."""
    require_tensor(condition, "where")
    if x is None or y is None:
        if x is not y:
            raise ValueError("where needs both x and y, or neither.")
        return condition.nonzero(as_tuple=True)
    if condition._data.dtype != bool_:
        raise TypeError(f"where needs a bool condition, not {condition._spec()}. Compare it, e.g. with != 0.")
    if not (isinstance(x, Tensor) or isinstance(y, Tensor)):
        x = to_tensor(x, place=condition.place)
    return named(_where(condition, *promote(x, y, "where")), name)
