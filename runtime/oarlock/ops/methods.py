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
    contraction,
    creation,
    diagonals,
    elementwise,
    gathering,
    in_place,
    indexing,
    joining,
    logic,
    products,
    random,
    reductions,
    repeating,
    scans,
    shapes,
    sorting,
    statistics,
    trigonometry,
)

__all__: list[str] = []

# What these modules publish is also a method, unless it takes no tensor first.
_SUBJECTS = (
    arithmetic,
    casting,
    contraction,
    creation,
    diagonals,
    elementwise,
    gathering,
    in_place,
    indexing,
    joining,
    logic,
    products,
    random,
    reductions,
    repeating,
    scans,
    shapes,
    sorting,
    statistics,
    trigonometry,
)
_NOT_METHODS = """arange assign bernoulli einsum empty empty_like eye from_numpy full full_like hstack linspace logspace
    meshgrid normal ones ones_like rand randint randn randperm searchsorted to_tensor uniform vstack zeros zeros_like"""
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


_functions = {name: getattr(module, name) for module in _SUBJECTS for name in module.__all__}
add_methods({name: function for name, function in _functions.items() if name not in _NOT_METHODS.split()})
add_methods({"sigmoid": activations.sigmoid, "fill_": in_place.fill_, "zero_": in_place.zero_})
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
slots.write_out = in_place.assign
slots.fit = reductions.fit
