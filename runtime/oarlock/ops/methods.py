"""Hands ops down to core: Tensor's methods and operators, and the arithmetic of the backward walk."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import slots
from ..core.tensor import Tensor, add_methods
from . import (
    activations,
    arithmetic,
    casting,
    creation,
    elementwise,
    in_place,
    indexing,
    joining,
    logic,
    products,
    reductions,
    shapes,
)

_METHODS = {
    activations: "sigmoid",
    arithmetic: "add clip divide floor_divide maximum minimum mod multiply neg pow remainder scale subtract",
    casting: "cast clone",
    creation: "numel",
    elementwise: "abs ceil cos erf exp expm1 floor log log1p reciprocal rsqrt sign sin sqrt square tanh",
    in_place: "fill_ zero_",
    indexing: "gather index_select nonzero take_along_axis",
    joining: "chunk split unbind",
    logic: "bitwise_and bitwise_not bitwise_or bitwise_xor equal greater_equal greater_than isfinite isinf isnan "
    "less_equal less_than logical_and logical_not logical_or logical_xor not_equal where",
    products: "bmm dot matmul mm",
    reductions: "all allclose any argmax argmin equal_all isclose logsumexp max mean min prod std sum var",
    shapes: "broadcast_to expand expand_as flatten reshape squeeze t tile transpose unsqueeze",
}
_IN_PLACE = "add clip divide exp multiply scale sqrt subtract tanh"
_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": arithmetic.pow,
    "matmul": products.matmul,
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
}
_COMPARISONS = {
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less_than,
    "le": logic.less_equal,
    "gt": logic.greater_than,
    "ge": logic.greater_equal,
}
_OPERANDS = (Tensor, int, float, list, tuple, np.ndarray, np.generic)


def _operator(function: Callable[..., Tensor], reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


_functions = {name: getattr(module, name) for module, names in _METHODS.items() for name in names.split()}
add_methods(_functions)
add_methods({f"{name}_": in_place.in_place(_functions[name]) for name in _IN_PLACE.split()})
add_methods({f"__{name}__": _operator(function) for name, function in (_ARITHMETIC | _COMPARISONS).items()})
add_methods({f"__r{name}__": _operator(function, reflected=True) for name, function in _ARITHMETIC.items()})
add_methods(
    {
        "T": property(shapes.reverse_axes),
        "astype": casting.astype,
        "__abs__": elementwise.abs,
        "__getitem__": indexing.getitem,
        "__invert__": logic.bitwise_not,
        "__neg__": arithmetic.neg,
        "__setitem__": in_place.setitem,
    }
)

slots.add = arithmetic.add
slots.clone = casting.clone
slots.full = creation.constant
slots.fit = reductions.fit
