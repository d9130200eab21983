"""Reductions over some or all axes."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

from ..core.dtypes import DType, DTypeLike, as_dtype, bool_, float64, int32, int64, is_floating
from ..core.graph import Shape, Spec
from ..core.lengths import is_always
from ..core.op import Kind, Op, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, bools, floats
from ..core.tensor import Tensor, require_tensor
from ..kernels import sums
from .casting import as_floating, astype, named, promote, widened
from .creation import constant
from .elementwise import abs, exp, log
from .keywords import keywords, written_out
from .logic import equal, isfinite, isnan, where
from .shapes import expand, flatten, move_axis, with_shape
from .specs import as_axes, axis_of

__all__ = [
    "all",
    "allclose",
    "amax",
    "amin",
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
    "sum",
]

_spellings = keywords(input="x", dim="axis", out=True)


def reduced_shape(shape: Shape, axes: Shape, keepdim: bool) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape) if keepdim or axis not in axes)


def reduced_spec(x: Spec, *, axes: Shape, keepdim: bool) -> Spec:
    return Spec(reduced_shape(x.shape, axes, keepdim), x.dtype)


def _reduced_nonempty(x: Spec, *, axes: Shape, keepdim: bool) -> Spec:
    if builtins.any(x.shape[axis] == 0 for axis in axes):
        raise ValueError("an empty axis has no largest or smallest value.")
    return reduced_spec(x, axes=axes, keepdim=keepdim)


def _reduction(
    infer: Callable[..., Spec] = reduced_spec,
    draw: Callable[..., Any] = floats,
    precision: Precision = Precision.FOLLOW,
    **kernels: Any,
) -> Callable[..., Op]:
    cases = [((2, 3, 2), (0, 2), True), ((2, 3), (1,), False), ((2, 2), (0, 1), False), ((), (), False)]
    samples = [Sample(draw(*shape), axes=axes, keepdim=keepdim) for shape, axes, keepdim in cases]
    return op(infer=infer, kind=Kind.REDUCTION, precision=precision, samples=samples, **kernels)


def axes_of(x: Tensor, axis: Any, caller: str) -> Shape:
    """As `as_axes`, with an error that names the caller."""
    ndim = require_tensor(x, caller).ndim
    try:
        return as_axes(axis, ndim)
    except (ValueError, TypeError) as error:
        raise type(error)(f"{caller}({x._spec()}): {error}") from None


def _reduce(definition: Op, x: Tensor, axis: Any, keepdim: bool, name: str | None) -> Tensor:
    axes = axes_of(x, axis, definition.name)
    return named(definition(x, axes=axes, keepdim=bool(keepdim)), name)


def count_over(shape: Shape, axes: Shape) -> int:
    return math.prod(shape[axis] for axis in axes)


@_reduction(precision=Precision.FULL, **sums.OF_SUM)
def _sum(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.sum(axes, dtype=x.dtype, keepdims=keepdim)


@_sum.gradient("x")
def _spread(dy: Tensor, x_shape: Shape, axes: Shape) -> Tensor:
    return expand(with_shape(dy, reduced_shape(x_shape, axes, True)), x_shape)


def _keepdim_third(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Paddle also takes sum(x, axis, keepdim, dtype)."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        if len(args) > 2 and isinstance(args[2], bool):
            return function(*args[:2], **dict(zip(("keepdim", "dtype", "name"), args[2:], strict=False)), **kwargs)
        return function(*args, **kwargs)

    return call


@_keepdim_third
@_spellings
def sum(
    x: Tensor, axis: Any = None, dtype: DTypeLike | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """Booleans and integers are summed as int64, unless `dtype` says otherwise."""
    natural = x.dtype if is_floating(require_tensor(x, "sum").dtype) else int64
    return _reduce(_sum, astype(x, as_dtype(dtype, natural)), axis, keepdim, name)


def fit(gradient: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Undo broadcasting and promotion."""
    given = gradient._data.shape
    if not (len(given) == len(shape) and builtins.all(map(is_always, given, shape))):
        padded = (1,) * (len(given) - len(shape)) + shape
        if len(padded) > len(given) or builtins.any(
            not is_always(n, 1) and n != m for n, m in zip(padded, given, strict=True)
        ):
            raise ValueError(f"A gradient rule gave the shape {list(given)} for an input of shape {list(shape)}.")
        axes = tuple(
            axis for axis, length in enumerate(given) if is_always(padded[axis], 1) and not is_always(length, 1)
        )
        gradient = with_shape(_sum(gradient, axes=axes, keepdim=True), shape)
    return astype(gradient, dtype)


@_reduction(precision=Precision.FULL, **sums.OF_MEAN)
def _mean(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.sum(axes, keepdims=keepdim) / count_over(x.shape, axes)


@_mean.gradient("x")
def _(dy: Tensor, x_shape: Shape, axes: Shape) -> Tensor:
    return _spread(dy / count_over(x_shape, axes), x_shape, axes)


@_spellings
def mean(
    x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The mean of booleans or integers is a float, unless `dtype` says otherwise."""
    require_tensor(x, "mean")
    if dtype is None:
        return _reduce(_mean, as_floating(x), axis, keepdim, name)
    terms = astype(x, dtype)
    return named(
        astype(mean(terms if is_floating(terms.dtype) else astype(terms, float64), axis, keepdim), dtype), name
    )


@_reduction(precision=Precision.FULL)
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
    return with_shape(dy, reduced_shape(x._data.shape, axes, True)) * others


@keywords(input="x", dim="axis")
def prod(
    x: Tensor,
    axis: Any = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The product over `axis`, by default over all."""
    return named(written_out(_reduce(_prod, x if dtype is None else astype(x, dtype), axis, keepdim, None), out), name)


@_reduction(_reduced_nonempty)
def _max(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.max(axes, keepdims=keepdim)


@_reduction(_reduced_nonempty)
def _min(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.min(axes, keepdims=keepdim)


@_max.gradient("x")
@_min.gradient("x")
def _(dy: Tensor, x: Tensor, out: Tensor, axes: Shape) -> Tensor:
    kept = reduced_shape(x._data.shape, axes, True)
    winners = astype(equal(x, with_shape(out, kept)) | isnan(x), x.dtype)
    return winners * (with_shape(dy, kept) / _sum(winners, axes=axes, keepdim=True))


def max(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The largest values. Ties share the gradient."""
    return _reduce(_max, x, axis, keepdim, name)


def min(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The smallest values. Ties share the gradient."""
    return _reduce(_min, x, axis, keepdim, name)


@_spellings
def amax(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """`max`, which also takes `dim`. Paddle's `max` refuses that, since PyTorch's would return the positions too."""
    return max(x, axis, keepdim, name)


@_spellings
def amin(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """`min`, which also takes `dim`."""
    return min(x, axis, keepdim, name)


@_reduction(draw=bools)
def _all(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.all(axes, keepdims=keepdim)


@_spellings
def all(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether every element is true, over `axis` or else over all."""
    return _reduce(_all, astype(require_tensor(x, "all"), bool_), axis, keepdim, name)


@_spellings
def any(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Whether some element is true, over `axis` or else over all."""
    return named(~all(~astype(require_tensor(x, "any"), bool_), axes_of(x, axis, "any"), keepdim), name)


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
    if as_dtype(dtype, int64) not in (int32, int64):
        raise ValueError(f"{definition.name} gives positions as int32 or int64, not {dtype}.")
    axes = as_axes(axis if axis is None else axis_of(x, axis, definition.name), x.ndim)
    result = definition(move_axis(x, axes[0], -1) if len(axes) == 1 else flatten(x))
    if keepdim:
        result = with_shape(result, reduced_shape(x._data.shape, axes, True))
    return astype(result, as_dtype(dtype, int64))


@keywords(input="x", dim="axis", keepdims="keepdim", out=True)
def argmax(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """The position of the first largest value, in the flattened tensor if no axis is given."""
    return named(_position(_argmax, require_tensor(x, "argmax"), axis, keepdim, dtype), name)


@keywords(input="x", dim="axis", keepdims="keepdim", out=True)
def argmin(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """The position of the first smallest value, in the flattened tensor if no axis is given."""
    return named(_position(_argmin, require_tensor(x, "argmin"), axis, keepdim, dtype), name)


@_spellings
def logsumexp(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x = as_floating(require_tensor(x, "logsumexp"))
    terms, axis = widened(x), axes_of(x, axis, "logsumexp")
    peak = max(terms.detach(), axis, True) if x.size else sum(terms.detach(), axis, None, True)
    peak = where(isfinite(peak), peak, 0)
    total = log(sum(exp(terms - peak), axis, None, keepdim))
    return named(astype(total + with_shape(peak, total.shape), x.dtype), name)


@keywords(input="x", other="y")
def isclose(
    x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Where `|x - y| <= atol + rtol * |y|`."""
    x, y = (astype(each.detach(), float64) for each in promote(x, y, "isclose"))
    close = equal(x, y) | (isfinite(y) & (abs(x - y) <= atol + rtol * abs(y)))
    return named(close | (isnan(x) & isnan(y)) if equal_nan else close, name)


@keywords(input="x", other="y")
def allclose(
    x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False, name: str | None = None
) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return all(isclose(x, y, rtol, atol, equal_nan), name=name)


def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Whether shapes and values are the same."""
    same_shape = require_tensor(x, "equal_all").shape == require_tensor(y, "equal_all").shape
    return all(equal(x, y), name=name) if same_shape else named(constant((), False, bool_, x.place), name)
