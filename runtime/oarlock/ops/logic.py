"""Comparisons, tests of values, and choosing by a condition."""

from __future__ import annotations

from collections.abc import Callable

from ..core.dtypes import bool_
from ..core.op import Kind, Op, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, bools, floats, indices
from ..core.tensor import Tensor, require_tensor
from .casting import Operand, binary, named, promote, unary
from .specs import bool_like_input, broadcast, broadcast_to_bool

__all__ = [
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "equal",
    "greater_equal",
    "greater_than",
    "isfinite",
    "isinf",
    "isnan",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "where",
]

_PAIRS = [Sample(floats(2, 3), floats(3)), Sample(indices(6, below=2), indices(6, below=2))]
_BITS = [Sample(bools(2, 3), bools(3)), Sample(indices(6, below=8), indices(6, below=8))]


def _library_op(name: str, function: str, arity: int, define: Callable[..., Op]) -> Callable[..., Tensor]:
    """An op without a gradient, whose reference is the array library's `function`."""

    def reference(xp: Namespace, *inputs: Array) -> Array:
        return getattr(xp, function)(*inputs)

    reference.__name__, reference.__doc__ = name, f"Elementwise {name.replace('_', ' ')}."
    return (unary if arity == 1 else binary)(define(reference))


_comparison = op(infer=broadcast_to_bool, kind=Kind.ELEMENTWISE, samples=_PAIRS)
equal = _library_op("equal", "equal", 2, _comparison)
not_equal = _library_op("not_equal", "not_equal", 2, _comparison)
less_than = _library_op("less_than", "less", 2, _comparison)
less_equal = _library_op("less_equal", "less_equal", 2, _comparison)
greater_than = _library_op("greater_than", "greater", 2, _comparison)
greater_equal = _library_op("greater_equal", "greater_equal", 2, _comparison)
logical_and = _library_op("logical_and", "logical_and", 2, _comparison)
logical_or = _library_op("logical_or", "logical_or", 2, _comparison)
logical_xor = _library_op("logical_xor", "logical_xor", 2, _comparison)

_test = op(infer=bool_like_input, kind=Kind.ELEMENTWISE, samples=[Sample(floats(2, 3))])
logical_not = _library_op("logical_not", "logical_not", 1, _test)
isnan = _library_op("isnan", "isnan", 1, _test)
isinf = _library_op("isinf", "isinf", 1, _test)
isfinite = _library_op("isfinite", "isfinite", 1, _test)

_bitwise = op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=_BITS)
bitwise_and = _library_op("bitwise_and", "bitwise_and", 2, _bitwise)
bitwise_or = _library_op("bitwise_or", "bitwise_or", 2, _bitwise)
bitwise_xor = _library_op("bitwise_xor", "bitwise_xor", 2, _bitwise)
bitwise_not = _library_op(
    "bitwise_not", "invert", 1, op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=[Sample(bools(4))])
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


def where(condition: Tensor, x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """`x` where the condition holds, and `y` elsewhere."""
    if require_tensor(condition, "where").dtype != bool_:
        raise TypeError(f"where needs a bool condition, not {condition._spec()}. Compare it, e.g. with != 0.")
    return named(_where(condition, *promote(x, y, "where")), name)
