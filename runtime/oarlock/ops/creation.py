"""New tensors, from data or from a rule."""

from __future__ import annotations

import math
from typing import Any

from ..core.dtypes import DType, DTypeLike, as_dtype, bool_, float32, int64
from ..core.graph import Shape
from ..core.op import Kind, op
from ..core.place import Array, Namespace, Place
from ..core.samples import Sample
from ..core.tensor import Tensor, as_array, require_tensor, wrap
from .casting import Number, as_number, named
from .specs import as_ints, from_attributes, separate_lengths

__all__ = [
    "arange",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "is_tensor",
    "linspace",
    "numel",
    "ones",
    "ones_like",
    "to_tensor",
    "zeros",
    "zeros_like",
]


def to_tensor(
    data: object, dtype: DTypeLike | None = None, place: Place | str | None = None, stop_gradient: bool = True
) -> Tensor:
    """A tensor with a copy of `data`. Arrays keep their dtype, and Python floats get the default one."""
    tensor = wrap(as_array(data, dtype, place))
    tensor.stop_gradient = stop_gradient
    return tensor


def is_tensor(x: object) -> bool:
    return isinstance(x, Tensor)


def as_scalar(value: object) -> Number:
    number = value.item() if isinstance(value, Tensor) else as_number(value)
    if number is None:
        raise TypeError(f"Expected a number or a tensor of one element, not {type(value).__name__}.")
    return number


@op(infer=from_attributes, kind=Kind.ELEMENTWISE, samples=[Sample(shape=(2, 3), value=1.5, dtype=float32)])
def _full(xp: Namespace, *, shape: Shape, value: Number, dtype: DType, place: Place | None = None) -> Array:
    result = xp.empty(shape, dtype)
    result.fill(value)
    return result


def constant(shape: Shape, value: Number, dtype: DType, place: Place | None = None) -> Tensor:
    return _full(shape=shape, value=value, dtype=dtype, place=place)


def full(shape: Any, fill_value: Number | Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor of one value. Its dtype is the default floating one, unless the value is a bool."""
    value = as_scalar(fill_value)
    return named(constant(as_ints(shape), value, as_dtype(dtype, bool_ if isinstance(value, bool) else None)), name)


@separate_lengths
def zeros(shape: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full(shape, 0, dtype, name)


@separate_lengths
def ones(shape: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full(shape, 1, dtype, name)


@separate_lengths
def empty(shape: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor whose values are not promised."""
    return zeros(shape, dtype, name)


def full_like(
    x: Tensor, fill_value: Number | Tensor, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    return full(require_tensor(x, "full_like").shape, fill_value, as_dtype(dtype, x.dtype), name)


def zeros_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full_like(x, 0, dtype, name)


def ones_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return full_like(x, 1, dtype, name)


def empty_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return zeros_like(x, dtype, name)


@op(infer=from_attributes, kind=Kind.OPAQUE, samples=[Sample(shape=(4,), start=1, step=0.5, dtype=float32)])
def _arange(
    xp: Namespace, *, shape: Shape, start: Number, step: Number, dtype: DType, place: Place | None = None
) -> Array:
    return (start + step * xp.arange(shape[0])).astype(dtype)


def positions(count: int, place: Place) -> Tensor:
    """0, 1, ... as int64."""
    return _arange(shape=(count,), start=0, step=1, dtype=int64, place=place)


def arange(
    start: Number | Tensor = 0,
    end: Number | Tensor | None = None,
    step: Number | Tensor = 1,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Evenly spaced values from `start` up to `end`, as int64 if all three are integers."""
    first, last, stride = map(as_scalar, (0, start, step) if end is None else (start, end, step))
    if stride == 0:
        raise ValueError("arange needs a step other than 0.")
    whole = all(isinstance(number, int) for number in (first, last, stride))
    count = max(0, math.ceil((last - first) / stride))
    result = _arange(shape=(count,), start=first, step=stride, dtype=as_dtype(dtype, int64 if whole else None))
    return named(result, name)


def linspace(
    start: Number | Tensor, stop: Number | Tensor, num: int, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included."""
    first, last, shape = as_scalar(start), as_scalar(stop), as_ints(num)
    if shape[0] < 0:
        raise ValueError(f"linspace needs a num of 0 or more, not {num}.")
    step = (last - first) / max(shape[0] - 1, 1)
    return named(_arange(shape=shape, start=first, step=step, dtype=as_dtype(dtype)), name)


@op(infer=from_attributes, kind=Kind.OPAQUE, samples=[Sample(shape=(2, 3), dtype=float32)])
def _eye(xp: Namespace, *, shape: Shape, dtype: DType) -> Array:
    return xp.eye(*shape, dtype=dtype)


def eye(
    num_rows: int, num_columns: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Ones on the diagonal, zeros elsewhere."""
    shape = as_ints([num_rows, num_rows if num_columns is None else num_columns])
    return named(_eye(shape=shape, dtype=as_dtype(dtype)), name)


def numel(x: Tensor, name: str | None = None) -> Tensor:
    """The number of elements, as a 0-d tensor."""
    return full([], require_tensor(x, "numel").size, int64, name)
