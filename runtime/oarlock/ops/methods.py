"""Hands ops down to core: Tensor's methods and operators, and the arithmetic of the backward walk."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import slots
from ..core.lengths import Length
from ..core.mode import kernels
from ..core.place import Array
from ..core.tensor import Tensor, add_methods
from ..kernels.arithmetic import add_into
from ..kernels.sweeps import LARGE
from . import (
    arithmetic,
    casting,
    contraction,
    creation,
    diagonals,
    elementwise,
    filling,
    gathering,
    idioms,
    in_place,
    indexing,
    joining,
    logic,
    products,
    random,
    reductions,
    repeating,
    scans,
    scattering,
    shapes,
    sorting,
    statistics,
    trigonometry,
    views,
)
from .activations import sigmoid
from .creation import shape
from .idioms import Size, softmax
from .keywords import keywords

# What these modules publish is also a method, unless it takes no tensor first.
_SUBJECTS = (
    arithmetic,
    casting,
    contraction,
    creation,
    diagonals,
    elementwise,
    filling,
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
    scattering,
    shapes,
    sorting,
    statistics,
    trigonometry,
    views,
)
_NOT_METHODS = """arange as_tensor assign bernoulli cat einsum empty empty_like eye from_numpy full full_like hstack
    linspace logspace meshgrid normal ones ones_like rand rand_like randint randint_like randn randn_like randperm
    searchsorted standard_normal to_tensor uniform vstack zeros zeros_like"""
# Functions with a `name_` form that is a function too, those with a method alone, and those that change no value.
_IN_PLACE = """abs acos acosh addmm asin asinh atan atanh bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor cos cosh cumprod cumsum divide equal erf expm1 floor_divide frac greater_equal
    greater_than index_add index_fill index_put less_equal less_than log log10 log1p log2 logical_and logical_not
    logical_or logical_xor logit masked_fill mod multiply nan_to_num neg not_equal pow remainder scatter scatter_add
    sin sinh square subtract tan tanh tril triu trunc"""
_IN_PLACE_METHODS = "add ceil clip exp floor lerp put_along_axis reciprocal round rsqrt scale sigmoid sqrt"
_RECASTS = "cast flatten reshape squeeze t transpose unsqueeze"
# Second names of functions, and of methods alone.
_ALIASES = {"div_": "divide_", "floor_mod_": "mod_", "less_": "less_than_", "sub_": "subtract_", "swapdims": "swapaxes"}
_METHOD_ALIASES = {"clamp_": "clip_", "mul_": "multiply_", "ndimension": "dim"}
_DTYPES = "bfloat16 bool float16 float32 float64 int8 int16 int32 int64 uint8"
_CONVERTERS = {name: name for name in _DTYPES.split()} | {
    "byte": "uint8",
    "char": "int8",
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "int": "int32",
    "long": "int64",
    "short": "int16",
}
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
    "lshift": logic.bitwise_left_shift,
    "rshift": logic.bitwise_right_shift,
}
_COMPARISONS = {
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less_than,
    "le": logic.less_equal,
    "gt": logic.greater_than,
    "ge": logic.greater_equal,
}
_OPERANDS = (Tensor, int, float, list, tuple, np.ndarray, np.generic, Length)


def _operator(function: Callable[..., Tensor], reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _add_into(total: Array, term: Array) -> None:
    if type(total) is np.ndarray and total.size >= LARGE and kernels.enabled and not np.may_share_memory(total, term):
        add_into(total, term)
    else:
        total += term


_functions = {name: getattr(module, name) for module in _SUBJECTS for name in module.__all__}
_functions |= {"sigmoid": sigmoid, "softmax": softmax}
_functions |= {f"{name}_": in_place.in_place(_functions[name]) for name in f"{_IN_PLACE} {_IN_PLACE_METHODS}".split()}
_functions |= {f"{name}_": in_place.recast_in_place(_functions[name]) for name in _RECASTS.split()}
_functions |= {alias: _functions[name] for alias, name in _ALIASES.items()}

__all__ = [
    "Size",
    "shape",
    "sigmoid",
    "softmax",
    *_ALIASES,
    *filling.__all__,
    *scattering.__all__,
    *views.__all__,
    *(f"{name}_" for name in f"{_IN_PLACE} {_RECASTS}".split()),
]
globals().update({name: _functions[name] for name in __all__ if name in _functions})

add_methods({name: function for name, function in _functions.items() if name not in _NOT_METHODS.split()})
add_methods({alias: getattr(Tensor, name) for alias, name in _METHOD_ALIASES.items()})
add_methods({name: idioms.converter(dtype) for name, dtype in _CONVERTERS.items()})
# There is no `__iadd__`: as in Paddle, `x += y` makes a new tensor.
add_methods({f"__{name}__": _operator(function) for name, function in (_ARITHMETIC | _COMPARISONS).items()})
add_methods({f"__r{name}__": _operator(function, reflected=True) for name, function in _ARITHMETIC.items()})
add_methods(
    {
        "T": property(shapes.reverse_axes),
        "astype": casting.astype,
        "contiguous": views.contiguous,
        "copy_": filling.copy_,
        "detach_": idioms.detach_,
        "element_size": idioms.element_size,
        "is_same": idioms.is_same,
        "exponential_": filling.exponential_,
        "fill_": filling.fill_,
        "fill_diagonal_": filling.fill_diagonal_,
        "is_contiguous": views.is_contiguous,
        "itemsize": property(idioms.element_size),
        "mT": property(shapes.transpose_matrices),
        "new_empty": idioms.new_filled_with(0),
        "new_full": idioms.new_full,
        "new_ones": idioms.new_filled_with(1),
        "new_zeros": idioms.new_filled_with(0),
        "repeat": keywords(repeats="repeat_times")(shapes.tile),
        "requires_grad_": idioms.requires_grad_,
        "shape": property(lambda x: idioms.Size(x._data.shape), doc="The lengths of the axes, as a list."),
        "size": property(idioms.size),
        "stride": views.stride,
        "strides": property(views.stride),
        "type_as": idioms.type_as,
        "uniform_": filling.uniform_,
        "zero_": filling.zero_,
        "__abs__": elementwise.abs,
        "__getitem__": indexing.getitem,
        "__invert__": logic.bitwise_not,
        "__iter__": idioms.rows,
        "__neg__": arithmetic.neg,
        "__pos__": lambda x: x,
        "__setitem__": in_place.setitem,
    }
)

slots.add = arithmetic.add
slots.add_into = _add_into
slots.clone = casting.clone
slots.detach = views._detach
slots.set_value = in_place.record_set_value
slots.full = creation.constant
slots.write_out = in_place.write_out
slots.fit = reductions.fit
