"""Copies, casts, and Paddle's rules for the dtype of a mixed expression."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import slots
from ..core.dtypes import DType, DTypeLike, as_dtype, bool_, float32, float64, int64, is_floating, is_half, wider
from ..core.graph import Spec
from ..core.lengths import Length
from ..core.mode import mode
from ..core.op import Kind, Op, Precision, op, quiet_context
from ..core.place import Array, Namespace, Place
from ..core.samples import Sample, floats, indices
from ..core.tensor import Tensor, as_array, require_tensor, wrap
from .keywords import keywords
from .specs import like_input

__all__ = ["cast", "clone"]

Number = bool | int | float
Operand = Tensor | Number | np.ndarray


def named(result: Tensor, name: str | None) -> Tensor:
    """Apply the `name` argument that Paddle's functions end with."""
    if name is not None:
        if not isinstance(name, str):
            raise TypeError(f"One argument too many: {name!r} stands where the name belongs. Pass axes as one list.")
        result.name = name
    return result


@op(infer=like_input, kind=Kind.ELEMENTWISE, precision=Precision.KEEP, samples=[Sample(floats(2, 3)), Sample(floats())])
def _clone(xp: Namespace, x: Array, *, row_major: bool = False) -> Array:
    may_hide = xp is np and not row_major  # Only the host can hide a layout.
    stays_channels_last = may_hide and x.ndim > 3 and x.transpose(0, *range(2, x.ndim), 1).flags.c_contiguous
    return xp.array(x, order="K" if stays_channels_last else "C")


@_clone.gradient("x")
def _(dy: Tensor) -> Tensor:
    return dy


def clone(x: Tensor, name: str | None = None) -> Tensor:
    """A copy with memory of its own, through which gradients flow."""
    return named(_clone(x), name)


@op(
    infer=lambda x, *, dtype: Spec(x.shape, dtype),
    kind=Kind.ELEMENTWISE,
    precision=Precision.KEEP,
    samples=[Sample(floats(2, 3), dtype=float64), Sample(indices(3, below=9), dtype=float32)],
)
def _cast(xp: Namespace, x: Array, *, dtype: DType) -> Array:
    return x.astype(dtype)


@_cast.gradient("x")
def _(dy: Tensor) -> Tensor:
    return dy  # The walk casts it back.


def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` in another dtype, or `x` itself if it has that one. Floats become integers by truncation."""
    target = as_dtype(dtype)
    return x if require_tensor(x, "astype")._data.dtype == target else _cast(x, dtype=target)


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """A copy of `x` in a dtype, even if it has that one."""
    return _cast(x, dtype=as_dtype(dtype))


def as_floating(x: Tensor) -> Tensor:
    return x if is_floating(x._data.dtype) else astype(x, as_dtype(None))


def widened(x: Tensor) -> Tensor:
    """`x`, in float32 if it has 16 bits. For a composed function whose steps must not each be rounded."""
    return astype(x, float32) if is_half(x._data.dtype) else x


def require_one_dtype(caller: str, x: Tensor, *others: Tensor | None) -> None:
    """For an input and its weights. Under `amp.auto_cast` floats may differ, since dispatch then casts them."""
    dtype = require_tensor(x, caller)._data.dtype
    for other in others:
        if other is None or require_tensor(other, caller)._data.dtype == dtype:
            continue
        if mode.autocast is None or not (is_floating(dtype) and is_floating(other.dtype)):
            raise TypeError(
                f"{caller} got an input of {x._spec()} beside {other._spec()}. "
                f"Cast the input, e.g. with astype('{other.dtype}')."
            )


def as_number(value: object) -> Number | None:
    """The Python number that `value` is, if it is one. NumPy's scalars count."""
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, int) and type(value) not in (int, bool):  # NumPy would take `x.size` for an int64.
        value = int(value)
    return value if isinstance(value, int | float) else None


def widened_for(x: Tensor, number: Number) -> Tensor:
    """`x` in a dtype of the number's kind. A number never changes the width of a tensor."""
    dtype = x._data.dtype
    if is_floating(dtype) or isinstance(number, bool):
        return x
    if isinstance(number, float):
        return as_floating(x)
    return astype(x, int64) if dtype == bool_ else x


def promote(x: Operand, y: Operand, caller: str) -> tuple[Tensor, Tensor]:
    """Both operands as tensors of one dtype."""
    if not isinstance(x, Tensor):
        if not isinstance(y, Tensor):
            return promote(_as_operand(x, None, caller), y, caller)
        y, x = promote(y, x, caller)
        return x, y
    if not isinstance(y, Tensor):
        number: Any = y if isinstance(y, Length) else as_number(y)
        if number is None:
            return promote(x, _as_operand(y, x.place, caller), caller)
        x = widened_for(x, number)
        if mode.recorder is not None:
            return x, slots.full((), number, x.dtype, x.place)
        try:
            return x, wrap(quiet_context().run(x.place._namespace.asarray, number, x.dtype))
        except OverflowError:
            raise ValueError(f"{caller} got {number}, which {x.dtype} cannot hold. Cast the tensor first.") from None
    if x._data.dtype == y._data.dtype:
        return x, y
    dtype = _common_dtype(x, y, caller)
    return astype(x, dtype), astype(y, dtype)


def promote_to_floating(x: Operand, y: Operand, caller: str) -> tuple[Tensor, Tensor]:
    """Both operands as tensors of one floating dtype. A number need not fit an integer tensor beside it."""
    if isinstance(x, Tensor) and not isinstance(y, Tensor):
        return promote(as_floating(x), y, caller)
    x, y = promote(x, as_floating(y) if isinstance(y, Tensor) and not isinstance(x, Tensor) else y, caller)
    return (x, y) if is_floating(x._data.dtype) else (as_floating(x), as_floating(y))


def _as_operand(value: object, place: Place | None, caller: str) -> Tensor:
    if not isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
        raise TypeError(f"{caller} takes tensors and numbers, not {type(value).__name__}.")
    return wrap(as_array(value, None, place))


def _common_dtype(x: Tensor, y: Tensor, caller: str) -> DType:
    if is_floating(x.dtype) != is_floating(y.dtype):
        floating = x.dtype if is_floating(x.dtype) else y.dtype
        if x.ndim and y.ndim:
            raise TypeError(
                f"{caller}({x._spec()}, {y._spec()}) mixes floats with integers or booleans. "
                f"Cast one of them, e.g. with astype('{floating}')."
            )
        return floating
    if (x.ndim == 0) != (y.ndim == 0) and bool_ not in (x.dtype, y.dtype):
        return x.dtype if x.ndim else y.dtype
    return wider(x.dtype, y.dtype)


def _published(function: Any, definition: Op) -> Any:
    function.__name__ = function.__qualname__ = definition.name
    function.__module__, function.__doc__ = definition.reference.__module__, definition.reference.__doc__
    return function


def unary(definition: Op, floating: bool = False) -> Callable[..., Tensor]:
    """Paddle's function for an op of one tensor. With `floating`, integers are cast first."""

    def function(x: Tensor, name: str | None = None) -> Tensor:
        if floating and isinstance(x, Tensor):
            x = as_floating(x)
        return named(definition(x), name)

    return keywords(input="x", out=True)(_published(function, definition))


def binary(definition: Op, floating: bool = False) -> Callable[..., Tensor]:
    """Paddle's function for an op of two broadcast operands."""
    operands = promote_to_floating if floating else promote

    def function(x: Operand, y: Operand, name: str | None = None) -> Tensor:
        return named(definition(*operands(x, y, definition.name)), name)

    return keywords(input="x", other="y", out=True)(_published(function, definition))
