"""Writing through a view, and what shows how a tensor lies in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..core.dtypes import DType, as_dtype
from ..core.graph import Spec
from ..core.layout import row_major_strides
from ..core.mode import mode
from ..core.op import REGISTRY, Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats, indices
from ..core.tensor import Tensor, require_tensor
from .casting import _clone, named
from .creation import constant
from .keywords import keywords
from .layouts import seeming_position
from .shapes import reshape, through_twin, with_shape
from .specs import like_input, separate_lengths

__all__ = ["view", "view_as"]


@op(
    infer=like_input,
    kind=Kind.OPAQUE,
    samples=[
        Sample(floats(2, 3), floats(3, 2), view="transpose", attrs={"perm": (1, 0)}),
        Sample(floats(2, 3), floats(), view="diagonal", attrs={"offset": 1, "axes": (0, 1)}),
    ],
)
def _write_view(xp: Namespace, x: Array, value: Array, *, view: str, attrs: Mapping[str, Any]) -> Array:
    """A copy of `x` in which the part that the op named `view` shows is `value`."""
    result = xp.array(x, order="C")
    REGISTRY[view].reference(xp, result, **attrs)[...] = value
    return result


@_write_view.gradient("x")
def _(dy: Tensor, view: str, attrs: Mapping[str, Any]) -> Tensor:
    return _write_view(dy, constant((), 0, dy.dtype, dy.place), view=view, attrs=attrs)


@_write_view.gradient("value")
def _(dy: Tensor, view: str, attrs: Mapping[str, Any]) -> Tensor:
    return REGISTRY[view](dy, **attrs)


def _reinterpreted(x: Spec, *, dtype: DType) -> Spec:
    if dtype.itemsize == x.dtype.itemsize:
        return Spec(x.shape, dtype)
    if not x.shape or x.shape[-1] * x.dtype.itemsize % dtype.itemsize:
        raise ValueError(f"the bytes along its last axis do not make up whole values of {dtype}.")
    return Spec((*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize), dtype)


@op(
    infer=_reinterpreted,
    kind=Kind.VIEW,
    precision=Precision.KEEP,
    samples=[Sample(indices(2, 3, below=9), dtype=as_dtype("float64"))],
)
def _reinterpret(xp: Namespace, x: Array, *, dtype: DType) -> Array:
    return x.view(dtype)


@keywords(size="shape_or_dtype", dtype="shape_or_dtype")
@separate_lengths
def view(x: Tensor, shape_or_dtype: Any, name: str | None = None) -> Tensor:
    """The same memory in another shape, or read as another dtype. Unlike `reshape`, it never copies."""
    if not isinstance(shape_or_dtype, list | tuple | int | Tensor):
        dtype = as_dtype(shape_or_dtype)
        if require_tensor(x, "view").dtype.itemsize != dtype.itemsize and seeming_position(x):
            x = through_twin(x, x._data.shape)
        return x if x.dtype == dtype else named(_reinterpret(x, dtype=dtype), name)
    result = reshape(x, shape_or_dtype, name)
    if result._version is None and x._data.size and mode.recorder is None:
        raise ValueError(
            f"view cannot show this {x._spec()} as {result.shape}, because of how it lies in memory. "
            "Use reshape, which copies when it must."
        )
    return result


def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor:
    """`view` in the shape of `other`."""
    return view(x, require_tensor(other, "view_as").shape, name)


def is_contiguous(x: Tensor) -> bool:
    """Whether the elements lie in memory in row-major order, without gaps."""
    if mode.recorder is not None:
        return True
    position = seeming_position(x)
    return x._data.flags.c_contiguous if position is None else position.strides == row_major_strides(x._data.shape)


def contiguous(x: Tensor) -> Tensor:
    """`x` if it is contiguous, and else a copy that is."""
    if mode.recorder is not None:
        return with_shape(x, x._data.shape)  # Which is a view or a copy, just as this is.
    if not is_contiguous(x):
        return _clone(x, row_major=True)
    # Whoever asks may hand the memory on, so it must be what it seems.
    return x if x._data.flags.c_contiguous else through_twin(x, x._data.shape)


def stride(x: Tensor, dim: int | None = None) -> list[int] | int:
    """How many elements apart in memory the neighbours along each axis, or along one, are."""
    position = seeming_position(x)
    steps = [step // x.dtype.itemsize for step in x._data.strides] if position is None else position.strides
    return steps if dim is None else steps[dim]


@op(infer=like_input, kind=Kind.VIEW, precision=Precision.KEEP, samples=[Sample(floats(2, 3))])
def _detach(xp: Namespace, x: Array) -> Array:
    """In a recorded graph, where no gradient passes."""
    return x
