"""Reductions over some or all axes."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from ..core.dtypes import DType, DTypeLike, as_dtype, bool_, float16, float32, int64, is_floating
from ..core.graph import Shape, Spec
from ..core.op import Kind, Op, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, bools, floats
from ..core.tensor import Tensor, require_tensor
from .casting import as_floating, astype, named, promote
from .elementwise import abs, exp, log, sqrt, square
from .logic import equal, isfinite, isnan, where
from .shapes import expand, flatten, move_axis, with_shape
from .specs import as_axes, as_axis

__all__ = [
    "all",
    "allclose",
    "any",
    "argmax",
    "argmin",
    "equal_all",
    "isclose",
    "logsumexp",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


def _kept(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def _reduced(x: Spec, *, axes: Shape, keepdim: bool) -> Spec:
    dropped = tuple(length for axis, length in enumerate(x.shape) if axis not in axes)
    return Spec(_kept(x.shape, axes) if keepdim else dropped, x.dtype)


def _reduced_nonempty(x: Spec, *, axes: Shape, keepdim: bool) -> Spec:
    if builtins.any(x.shape[axis] == 0 for axis in axes):
        raise ValueError("an empty axis has no largest or smallest value.")
    return _reduced(x, axes=axes, keepdim=keepdim)


def _reduction(infer: Callable[..., Spec] = _reduced, draw: Callable[..., Any] = floats) -> Callable[..., Op]:
    cases = [((2, 3, 2), (0, 2), True), ((2, 3), (1,), False), ((2, 2), (0, 1), False), ((), (), False)]
    samples = [Sample(draw(*shape), axes=axes, keepdim=keepdim) for shape, axes, keepdim in cases]
    return op(infer=infer, kind=Kind.REDUCTION, samples=samples)


def _reduce(definition: Op, x: Tensor, axis: Any, keepdim: bool, name: str | None) -> Tensor:
    axes = as_axes(axis, require_tensor(x, definition.name).ndim)
    return named(definition(x, axes=axes, keepdim=bool(keepdim)), name)


def _count(shape: Shape, axes: Shape) -> int:
    return math.prod(shape[axis] for axis in axes)


def _wide_sum(x: Array, axes: Shape, keepdim: bool) -> Array:
    return x.sum(axes, dtype=float32 if x.dtype == float16 else x.dtype, keepdims=keepdim)


@_reduction()
def _sum(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return _wide_sum(x, axes, keepdim).astype(x.dtype, copy=False)


@_sum.gradient("x")
def _spread(dy: Tensor, x_shape: Shape, axes: Shape) -> Tensor:
    return expand(with_shape(dy, _kept(x_shape, axes)), x_shape)


def sum(
    x: Tensor, axis: Any = None, dtype: DTypeLike | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """Booleans and integers are summed as int64, unless `dtype` says otherwise."""
    if isinstance(dtype, bool):  # Paddle also takes sum(x, axis, keepdim).
        dtype, keepdim = None, dtype
    natural = x.dtype if is_floating(require_tensor(x, "sum").dtype) else int64
    return _reduce(_sum, astype(x, as_dtype(dtype, natural)), axis, keepdim, name)


def fit(gradient: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Undo broadcasting and promotion."""
    given = gradient._data.shape
    if given != shape:
        padded = (1,) * (len(given) - len(shape)) + shape
        axes = tuple(axis for axis, length in enumerate(given) if length != padded[axis])
        gradient = with_shape(_sum(gradient, axes=axes, keepdim=True), shape)
    return astype(gradient, dtype)


@_reduction()
def _mean(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return (_wide_sum(x, axes, keepdim) / _count(x.shape, axes)).astype(x.dtype, copy=False)


@_mean.gradient("x")
def _(dy: Tensor, x_shape: Shape, axes: Shape) -> Tensor:
    return _spread(dy / _count(x_shape, axes), x_shape, axes)


def mean(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The mean of booleans or integers is a float."""
    return _reduce(_mean, as_floating(require_tensor(x, "mean")), axis, keepdim, name)


@_reduction()
def _prod(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.prod(axes, dtype=x.dtype, keepdims=keepdim)


@_prod.gradient("x")
def _(dy: Tensor, x: Tensor, axes: Shape) -> Tensor:
    # The product of the others. Zeros are kept out of the division, and enter as factors of their own.
    is_zero = equal(x, 0)
    nonzero, zeros, count = where(is_zero, 1, x), where(is_zero, x, 0), astype(is_zero, int64)
    other_zeros = _sum(count, axes=axes, keepdim=True) - count
    the_other_zero = where(equal(other_zeros, 1), _sum(zeros, axes=axes, keepdim=True) - zeros, 0)
    others = _prod(nonzero, axes=axes, keepdim=True) / nonzero * where(equal(other_zeros, 0), 1, the_other_zero)
    return with_shape(dy, _kept(x._data.shape, axes)) * others


def prod(
    x: Tensor, axis: Any = None, keepdim: bool = False, dtype: DTypeLike | None = None, *, name: str | None = None
) -> Tensor:
    return _reduce(_prod, x if dtype is None else astype(x, dtype), axis, keepdim, name)


@_reduction(_reduced_nonempty)
def _max(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.max(axes, keepdims=keepdim)


@_reduction(_reduced_nonempty)
def _min(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.min(axes, keepdims=keepdim)


@_max.gradient("x")
@_min.gradient("x")
def _(dy: Tensor, x: Tensor, out: Tensor, axes: Shape) -> Tensor:
    kept = _kept(x._data.shape, axes)
    winners = astype(equal(x, with_shape(out, kept)) | isnan(x), x.dtype)
    return winners * (with_shape(dy, kept) / _sum(winners, axes=axes, keepdim=True))


def max(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The largest values. Ties share the gradient."""
    return _reduce(_max, x, axis, keepdim, name)


def min(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The smallest values. Ties share the gradient."""
    return _reduce(_min, x, axis, keepdim, name)


@_reduction(draw=bools)
def _all(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.all(axes, keepdims=keepdim)


def all(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    return _reduce(_all, astype(x, bool_), axis, keepdim, name)


def any(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    return named(~all(~astype(x, bool_), axis, keepdim), name)


def _position_op(reference: Callable[..., Array]) -> Op:
    def infer(x: Spec) -> Spec:
        return Spec(_reduced_nonempty(x, axes=(len(x.shape) - 1,), keepdim=False).shape, int64)

    return op(infer=infer, kind=Kind.REDUCTION, samples=[Sample(floats(2, 3))])(reference)


@_position_op
def _argmax(xp: Namespace, x: Array) -> Array:
    return x.argmax(-1).astype(int64)


@_position_op
def _argmin(xp: Namespace, x: Array) -> Array:
    return x.argmin(-1).astype(int64)


def _position(definition: Op, x: Tensor, axis: Any, keepdim: bool, dtype: DTypeLike) -> Tensor:
    whole = axis is None or require_tensor(x, definition.name).ndim == 0
    result = definition(flatten(x) if whole else move_axis(x, axis, -1))
    if keepdim:
        result = with_shape(result, _kept(x._data.shape, as_axes(None if whole else as_axis(axis, x.ndim), x.ndim)))
    return astype(result, dtype)


def argmax(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """The position of the first largest value, in the flattened tensor if no axis is given."""
    return named(_position(_argmax, x, axis, keepdim, dtype), name)


def argmin(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """The position of the first smallest value, in the flattened tensor if no axis is given."""
    return named(_position(_argmin, x, axis, keepdim, dtype), name)


def var(
    x: Tensor, axis: Any = None, unbiased: bool | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The variance, divided by n - 1 unless `unbiased` is False."""
    squares = square(as_floating(require_tensor(x, "var")) - mean(x, axis, keepdim=True))
    count = _count(x._data.shape, as_axes(axis, x.ndim)) - (unbiased is None or bool(unbiased))
    return named(sum(squares, axis, keepdim=keepdim) / builtins.max(count, 0), name)


def std(x: Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None) -> Tensor:
    return sqrt(var(x, axis, unbiased, keepdim), name)


def logsumexp(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    peak = max(as_floating(require_tensor(x, "logsumexp")).detach(), axis, keepdim=True)
    peak = where(isfinite(peak), peak, 0)
    total = log(sum(exp(as_floating(x) - peak), axis, keepdim=keepdim))
    return named(total + with_shape(peak, total.shape), name)


def isclose(
    x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Where `|x - y| <= atol + rtol * |y|`."""
    x, y = map(as_floating, promote(x, y, "isclose"))
    close = equal(x, y) | (isfinite(y) & (abs(x - y) <= atol + rtol * abs(y)))
    return named(close | (isnan(x) & isnan(y)) if equal_nan else close, name)


def allclose(
    x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    return all(isclose(x, y, rtol, atol, equal_nan), name=name)


def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Whether shapes and values are the same."""
    same_shape = require_tensor(x, "equal_all").shape == require_tensor(y, "equal_all").shape
    return all(equal(x, y), name=name) if same_shape else named(Tensor(False), name)
