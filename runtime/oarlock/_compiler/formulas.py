"""What an op does to one element, as statements on vectors of float32 and masks.

It comes from the vector function behind the op's kernel, or else from running its reference on `Lane`s, with `_Library`
in the place of NumPy. A reference that asks for anything that is missing here has no formula, and is not fused.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.dtypes import DType, bool_, float32
from ..core.graph import Shape
from ..core.ir import Value
from ..core.op import Kind, Op
from ..kernels import elementary, simd

ARRAY, NUMBER = "array", "number"  # The statements that read. Their one operand says which.
SHORT_ROW = 8  # A loop over shorter rows would leave most lanes idle.
_LARGEST_POWER = 8


class Statement(NamedTuple):
    name: str  # Tells the function from all others, also in another process.
    function: Any
    operands: tuple[int, ...]  # Earlier statements.


class Body:
    """The statements of a loop. Numbers stay outside them, so loops that differ only in those share their code."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.numbers: list[float] = []

    def _append(self, statement: Statement, dtype: DType) -> Lane:
        self.statements.append(statement)
        return Lane(self, len(self.statements) - 1, dtype)

    def read(self, position: int, dtype: DType) -> Lane:
        return self._append(Statement(ARRAY, None, (position,)), dtype)

    def floats(self, operand: Any) -> Lane:
        if isinstance(operand, Lane) and operand.dtype == float32:
            return operand
        if type(operand) not in (bool, int, float):
            raise TypeError("Only float32 and Python's numbers have arithmetic.")
        self.numbers.append(float(operand))
        return self._append(Statement(NUMBER, None, (len(self.numbers) - 1,)), float32)

    def apply(self, name: str, function: Any, operands: Sequence[Lane], dtype: DType = float32) -> Lane:
        return self._append(Statement(name, function, tuple(lane.index for lane in operands)), dtype)


def _of_floats(name: str, function: Any, dtype: DType = float32, reflected: bool = False) -> Callable[..., Lane]:
    def apply(*operands: Any) -> Lane:
        body = next(operand.body for operand in operands if isinstance(operand, Lane))
        return body.apply(name, function, list(map(body.floats, operands[::-1] if reflected else operands)), dtype)

    return apply


def _of_masks(name: str) -> Callable[..., Lane]:
    def apply(*masks: Lane) -> Lane:
        if any(mask.dtype != bool_ for mask in masks):
            raise TypeError("Only masks have bits.")
        return masks[0].body.apply(name, getattr(operator, name), masks, bool_)

    return apply


def _both_ways(name: str) -> tuple[Callable[..., Lane], Callable[..., Lane]]:
    return _of_floats(name, getattr(operator, name)), _of_floats(name, getattr(operator, name), reflected=True)


def _comparison(name: str) -> Any:
    return _of_floats(name, getattr(operator, name), bool_)


class Total(NamedTuple):
    """The sum of a lane over some axes, divided by a number."""

    lane: Lane
    axes: Shape
    divisor: float = 1

    def __truediv__(self, count: int) -> Total:
        return Total(self.lane, self.axes, self.divisor * operator.index(count))


class Lane:
    """Stands for an array, in a reference that treats all its elements alike."""

    __array_ufunc__ = None  # So that NumPy's scalars leave their operators to us.

    def __init__(self, body: Body, index: int, dtype: DType, shape: Shape = ()) -> None:
        self.body, self.index, self.dtype, self.shape, self.ndim = body, index, dtype, shape, len(shape)

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("truediv")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("lt", "le", "gt", "ge", "eq", "ne"))
    __and__, __or__, __xor__, __invert__ = map(_of_masks, ("and_", "or_", "xor", "invert"))
    __neg__, __abs__ = _of_floats("neg", operator.neg), _of_floats("abs", abs)

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot depend on values.")

    def __pow__(self, exponent: float) -> Lane:
        if type(exponent) not in (int, float) or not 0 <= abs(exponent) <= _LARGEST_POWER or exponent % 0.5:
            raise TypeError("Other powers need more digits than float32 has.")
        if exponent in (0, 0.5):
            return _Library.sqrt(self) if exponent else self.body.floats(1)
        # Beside the square root itself, these powers ignore the sign of zero and of infinity.
        base = _Library.where(self == -math.inf, math.inf, self + 0) if exponent % 1 else self.body.floats(self)
        factors = [base] * int(abs(exponent)) + ([_Library.sqrt(base)] if exponent % 1 else [])
        if exponent < 0:  # Dividing first keeps the results that are near the ends of the range.
            factors = [1 / factor for factor in factors]
        return math.prod(factors[1:], start=factors[0])

    def copy(self) -> Lane:
        return self

    def astype(self, dtype: Any, copy: bool = True) -> Lane:  # noqa: ARG002
        if np.dtype(dtype) == self.dtype:
            return self
        if np.dtype(dtype) not in (float32, bool_):
            raise TypeError("Loops hold float32 and masks.")
        return _Library.where(self, 1, 0) if self.dtype == bool_ else self != 0

    def sum(self, axes: Shape, dtype: DType = float32, keepdims: bool = False) -> Total:  # noqa: ARG002
        return Total(self.body.floats(self.astype(dtype)), axes)


class _Blank:
    """What `empty` gives. Writing all of it makes it a lane."""

    def __init__(self, body: Body) -> None:
        self._body = body

    def __setitem__(self, key: object, lane: Lane) -> None:
        if key is not ...:
            raise TypeError("A formula writes all elements alike.")
        self.lane = lane

    def fill(self, number: float) -> None:
        self.lane = self._body.floats(number)


class _Library:
    """The part of NumPy that loops have."""

    def __init__(self, body: Body) -> None:
        self._body = body

    def empty(self, _shape: Shape, _dtype: DType) -> _Blank:
        return _Blank(self._body)

    abs = staticmethod(operator.abs)
    equal, not_equal, less, less_equal, greater, greater_equal = (
        staticmethod(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")
    )
    bitwise_and, bitwise_or, bitwise_xor, invert = (
        staticmethod(getattr(operator, name)) for name in ("and_", "or_", "xor", "invert")
    )
    logical_and, logical_or, logical_xor, logical_not = bitwise_and, bitwise_or, bitwise_xor, invert
    sqrt, floor, ceil, trunc = (
        staticmethod(_of_floats(name, getattr(simd, name))) for name in ("sqrt", "floor", "ceil", "trunc")
    )
    exp, expm1, log, log1p, tanh, sin, cos = (
        staticmethod(_of_floats(name, getattr(elementary, name)))
        for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")
    )

    @staticmethod
    def where(mask: Lane, x: Any, y: Any) -> Lane:
        body = mask.body
        return body.apply("where", simd.where, [mask.astype(bool_), body.floats(x), body.floats(y)])

    def maximum(self, x: Lane, y: Any) -> Lane:
        return self.where((x > y) | self.isnan(x), x, y)

    def minimum(self, x: Lane, y: Any) -> Lane:
        return self.where((x < y) | self.isnan(x), x, y)

    def clip(self, x: Lane, low: Any, high: Any) -> Lane:
        x = x if low is None else self.where((x >= low) | self.isnan(x), x, low)
        return x if high is None else self.where((x <= high) | self.isnan(x), x, high)

    def sign(self, x: Lane) -> Lane:
        return self.where(x > 0, 1, self.where(x < 0, -1, abs(x)))

    def isnan(self, x: Lane) -> Lane:
        result: Lane = x != x
        return result

    def isinf(self, x: Lane) -> Lane:
        result: Lane = abs(x) == math.inf
        return result

    def isfinite(self, x: Lane) -> Lane:
        result: Lane = abs(x) < math.inf
        return result


Formula: TypeAlias = Callable[[Body, Sequence[Lane]], Lane | Total]


def vector_formula(kernel: Any, attrs: Mapping[str, Any]) -> Formula | None:
    """From the function of vectors that a kernel sweeps, if it is such a kernel."""
    if not hasattr(kernel, "vector"):
        return None

    def formula(body: Body, lanes: Sequence[Lane]) -> Lane:
        function, numbers = kernel.vector(**attrs)
        name = f"{function.__wrapped__.__module__}.{function.__name__}"
        return body.apply(name, function, [body.floats(operand) for operand in (*lanes, *numbers)])

    return formula


def formula_of(op: Op, attrs: Mapping[str, Any]) -> Formula | None:
    def by_reference(body: Body, lanes: Sequence[Lane]) -> Lane | Total:
        result = op.reference(_Library(body), *lanes, **attrs)
        return result.lane if isinstance(result, _Blank) else result

    if op.kind not in (Kind.ELEMENTWISE, Kind.REDUCTION):
        return None
    return vector_formula(op.kernel, attrs) or by_reference


def _fills_lanes(shape: Shape, total: Total) -> bool:
    """Not if it sums down a few columns. Summing along short rows idles lanes too, but NumPy is slower still."""
    last = max((axis for axis in total.axes if shape[axis] > 1), default=-1)
    return not 1 < math.prod(shape[last + 1 :]) < SHORT_ROW


def domain_of(formula: Formula, inputs: Sequence[Value], output: Value, reduces: bool) -> Shape | None:
    """The shape that a loop for this formula goes over, or None if the formula does not serve such values."""
    values, body = (*inputs, output), Body()
    if not all(value.dtype in (float32, bool_) and value.place.is_cpu_place() and value.size for value in values):
        return None
    try:
        result = formula(body, [shaped(body.read(0, value.dtype), value) for value in inputs])
    except (TypeError, AttributeError, OverflowError):
        return None
    if reduces:
        shape = inputs[0].shape
        return shape if isinstance(result, Total) and output.dtype == float32 and _fills_lanes(shape, result) else None
    return output.shape if isinstance(result, Lane) and result.dtype == output.dtype else None


def shaped(lane: Lane, value: Value) -> Lane:
    """The lane, with the shape that a reference would see."""
    return Lane(lane.body, lane.index, lane.dtype, value.shape)
