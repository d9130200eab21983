"""Shape and dtype rules that several ops share."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from ..core.dtypes import DType, bool_
from ..core.graph import Shape, Spec
from ..core.lengths import as_length, is_open
from ..core.mode import mode
from ..core.tensor import Tensor, require_tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def like_input(x: Spec, *_: Spec, **__: Any) -> Spec:
    return x


def bool_like_input(x: Spec) -> Spec:
    return Spec(x.shape, bool_)


def from_attributes(*_: Spec, shape: Shape, dtype: DType, **__: Any) -> Spec:
    if any(length < 0 for length in shape):
        raise ValueError(f"the shape {list(shape)} has a negative length.")
    return Spec(shape, dtype)


def _common_length(lengths: Sequence[int]) -> int:
    """Open lengths are taken to agree with the others. Each run of the program checks that."""
    (fixed,) = np.broadcast_shapes((1,), *((length,) for length in lengths if not is_open(length)))
    return next(filter(is_open, lengths), 1) if fixed == 1 else fixed


def broadcast_shapes(*shapes: Shape) -> Shape:
    try:
        if mode.recorder is not None and any(is_open(*shape) for shape in shapes):
            columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
            return tuple(map(_common_length, columns))[::-1]
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            "the shapes do not broadcast. Counted from the last axis, lengths must be equal or 1."
        ) from None


def broadcast(*inputs: Spec) -> Spec:
    return Spec(broadcast_shapes(*(spec.shape for spec in inputs)), inputs[-1].dtype)


def broadcast_to_bool(x: Spec, y: Spec) -> Spec:
    return Spec(broadcast_shapes(x.shape, y.shape), bool_)


def as_axis(axis: Any, ndim: int) -> int:
    """A non-negative axis. As in Paddle, a 0-d tensor accepts 0 and -1."""
    axis, count = operator.index(axis), max(ndim, 1)
    if not -count <= axis < count:
        raise ValueError(f"Axis {axis} is out of range for {ndim} dimensions. Use {-count} to {count - 1}.")
    return axis % count


def axis_of(x: Tensor, axis: Any, caller: str, added: int = 0) -> int:
    """As `as_axis`, with an error that names the caller. `added` counts the axes that `x` is about to gain."""
    ndim = len(require_tensor(x, caller)._data.shape) + added
    if type(axis) is int and -ndim <= axis < ndim:
        return axis % ndim
    try:
        return as_axis(axis, ndim)
    except (ValueError, TypeError) as error:
        raise type(error)(f"{caller}({x._spec()}): {error}") from None


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Sorted, distinct axes. None and the empty list mean all of them."""
    listed: Sequence[int] = () if axis is None else as_ints(axis)
    axes = tuple(sorted(as_axis(each, ndim) for each in listed))
    if len(set(axes)) != len(axes):
        raise ValueError(f"The axes {list(listed)} name one axis twice.")
    return axes if axes and ndim else tuple(range(ndim))


def as_ints(value: Any) -> tuple[int, ...]:
    """One integer, or a list, array or tensor of them."""
    if hasattr(value, "tolist"):
        value = (value._values("lengths or axes") if isinstance(value, Tensor) else value).tolist()
    index = operator.index if mode.recorder is None else as_length
    try:
        return tuple(map(index, value)) if isinstance(value, (list, tuple)) else (index(value),)
    except TypeError:
        raise TypeError(f"Expected an integer or a list of integers, but got {value!r}.") from None


def separate_lengths(function: _Function) -> _Function:
    """Also accept the shape as separate arguments, as in `zeros(2, 3)` and `x.reshape(-1, 1)`."""
    first = 1 if function.__code__.co_varnames[0] in ("x", "input") else 0

    @functools.wraps(function)
    def either_form(*args: Any, **kwargs: Any) -> Any:
        if len(args) > first + 1 and hasattr(args[first + 1], "__index__"):
            args = (*args[:first], args[first:])
        return function(*args, **kwargs)

    return cast(_Function, either_form)
