"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator

from ..core.graph import Shape, Spec
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from .casting import Number, astype, clone, named
from .creation import constant
from .keywords import keywords
from .specs import axis_of
from .views import _write_view

__all__ = ["diag", "diag_embed", "diagonal", "trace", "tril", "triu"]


def _diagonal_spec(x: Spec, *, offset: int, axes: tuple[int, int]) -> Spec:
    length = min(x.shape[axes[0]] + min(offset, 0), x.shape[axes[1]] - max(offset, 0))
    return Spec((*(n for axis, n in enumerate(x.shape) if axis not in axes), max(length, 0)), x.dtype)


@op(
    infer=_diagonal_spec,
    kind=Kind.VIEW,
    precision=Precision.KEEP,
    samples=[Sample(floats(3, 2, 4), offset=-1, axes=(2, 0)), Sample(floats(2, 3), offset=1, axes=(0, 1))],
)
def _diagonal(xp: Namespace, x: Array, *, offset: int, axes: tuple[int, int]) -> Array:
    shown = x.diagonal(offset, *axes)
    if not getattr(shown.flags, "writeable", True) and x.flags.writeable:  # NumPy hands it out read-only.
        shown.flags.writeable = True
    return shown


@_diagonal.gradient("x")
def _(dy: Tensor, x_shape: Shape, offset: int, axes: tuple[int, int]) -> Tensor:
    return _with_diagonal(constant(x_shape, 0, dy.dtype, dy.place), dy, offset, axes)


def _with_diagonal(x: Tensor, values: Tensor, offset: int, axes: tuple[int, int]) -> Tensor:
    return _write_view(x, values, view=_diagonal.name, attrs={"offset": offset, "axes": axes})


def _diagonal_of(x: Tensor, offset: int, axis1: int, axis2: int, caller: str) -> Tensor:
    axes = axis_of(x, axis1, caller), axis_of(x, axis2, caller)
    if axes[0] == axes[1]:
        raise ValueError(f"{caller} needs two different axes of {x._spec()}, not {axis1} and {axis2}.")
    return _diagonal(x, offset=operator.index(offset), axes=axes)


@keywords(input="x", dim1="axis1", dim2="axis2")
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """A view in which a diagonal, as the last axis, replaces two axes. A positive `offset` goes along `axis2`."""
    return named(_diagonal_of(x, offset, axis1, axis2, "diagonal"), name)


@keywords(input="x")
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Tensor:
    """The sum along `diagonal`."""
    return named(astype(_diagonal_of(x, offset, axis1, axis2, "trace").sum(-1), x.dtype), name)


def diag(x: Tensor, offset: int = 0, padding_value: Number = 0, name: str | None = None) -> Tensor:
    """A square matrix with the vector `x` on a diagonal, or a copy of a diagonal of the matrix `x`."""
    if require_tensor(x, "diag").ndim > 2:
        raise ValueError(f"diag takes a vector or a matrix, not {x._spec()}. Use diagonal for a batch.")
    if x.ndim == 2:
        return named(clone(diagonal(x, offset)), name)
    offset = operator.index(offset)
    side = x._data.size + abs(offset)
    return named(_with_diagonal(constant((side, side), padding_value, x.dtype, x.place), x, offset, (0, 1)), name)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices in the axes `dim1` and `dim2`, with the last axis of `input` on a diagonal."""
    axes = axis_of(input, dim1, "diag_embed", added=1), axis_of(input, dim2, "diag_embed", added=1)
    if axes[0] == axes[1]:
        raise ValueError(f"diag_embed needs two different axes for {input._spec()}, not {dim1} and {dim2}.")
    *shape, length = input._data.shape
    for axis in sorted(axes):
        shape.insert(axis, length + abs(offset))
    return _with_diagonal(constant(tuple(shape), 0, input.dtype, input.place), input, offset, axes)


def _triangle_spec(x: Spec, *, diagonal: int, upper: bool) -> Spec:
    if len(x.shape) < 2:
        raise ValueError("tril and triu need a matrix, or a batch of them.")
    return x


@op(
    infer=_triangle_spec,
    kind=Kind.OPAQUE,
    samples=[Sample(floats(2, 3, 4), diagonal=1, upper=True), Sample(floats(3, 2), diagonal=-1, upper=False)],
)
def _triangle(xp: Namespace, x: Array, *, diagonal: int, upper: bool) -> Array:
    rows, columns = x.shape[-2:]
    offsets = xp.arange(columns) - xp.arange(rows)[:, None]
    return xp.where(offsets >= diagonal if upper else offsets <= diagonal, x, xp.zeros((), x.dtype))


@_triangle.gradient("x")
def _(dy: Tensor, diagonal: int, upper: bool) -> Tensor:
    return _triangle(dy, diagonal=diagonal, upper=upper)


@keywords(out=True, input="x")
def tril(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """The matrices in the last two axes, with zeros above a diagonal."""
    return named(_triangle(x, diagonal=operator.index(diagonal), upper=False), name)


@keywords(out=True, input="x")
def triu(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor:
    """The matrices in the last two axes, with zeros below a diagonal."""
    return named(_triangle(x, diagonal=operator.index(diagonal), upper=True), name)
