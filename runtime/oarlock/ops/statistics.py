"""Spread, medians, counts, and sums that skip NaN. It also publishes the norms and distances of `magnitudes`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ..core.dtypes import DTypeLike, bool_, float32, float64, int64, is_floating
from ..core.graph import Shape, Spec
from ..core.mode import mode, without_autocast
from ..core.op import Kind, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from .casting import as_floating, astype, named, widened
from .creation import constant, positions
from .elementwise import sqrt, square
from .keywords import keywords
from .logic import equal, isnan, where
from .magnitudes import cdist, dist, norm
from .reductions import any, argmax, argmin, axes_of, count_over, mean, reduced_shape, sum
from .shapes import flatten, move_axis, with_shape

__all__ = ["cdist", "count_nonzero", "dist", "median", "nanmean", "nansum", "norm", "std", "var"]


def _spread_of(
    caller: str, x: Tensor, axis: Any, unbiased: bool | None, keepdim: bool, correction: float
) -> tuple[Tensor, Tensor]:
    """The variance in at least 32 bits, and a tensor of the result's dtype."""
    if unbiased is not None and correction != 1:
        raise ValueError(f"{caller} got both unbiased={unbiased} and correction={correction}. Pass one.")
    x = as_floating(require_tensor(x, caller))
    wide, axes = widened(x), axes_of(x, axis, caller)
    freedom = count_over(x._data.shape, axes) - (correction if unbiased is None else bool(unbiased))
    return _mean_square(wide, axes, keepdim, max(freedom, 0)), x if mode.autocast is None else wide


@without_autocast
def _mean_square(x: Tensor, axes: Shape, keepdim: bool, count: float) -> Tensor:
    return sum(square(x - mean(x, axes, True)), axes, None, keepdim) / count


@keywords(input="x", dim="axis", out=True)
def var(
    x: Tensor,
    axis: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: float = 1,
) -> Tensor:
    """The squared deviations' sum over n - `correction`, or over n if `unbiased` is False."""
    variance, x = _spread_of("var", x, axis, unbiased, keepdim, correction)
    return named(astype(variance, x.dtype), name)


@keywords(input="x", dim="axis", out=True)
def std(x: Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The square root of `var`."""
    variance, x = _spread_of("std", x, axis, unbiased, keepdim, 1)
    return named(astype(sqrt(variance), x.dtype), name)


@op(
    infer=lambda x, *, average: Spec((*x.shape[:-1], 1), x.dtype),
    kind=Kind.OPAQUE,
    samples=[Sample(floats(2, length), average=average) for length, average in ((4, True), (3, True), (4, False))],
)
def _median(xp: Namespace, x: Array, *, average: bool) -> Array:
    ordered, lower = xp.sort(x, -1), (x.shape[-1] - 1) // 2
    middle, last = ordered[..., lower : lower + 1], ordered[..., -1:]
    if average and x.shape[-1] % 2 == 0:
        middle = middle / 2 + ordered[..., lower + 1 : lower + 2] / 2
    return xp.where(last != last, last, middle)  # NaN sorts last.


def _only_at(position: Tensor, x: Tensor) -> Tensor:
    return equal(positions(x.shape[-1], x.place), position)


@_median.gradient("x")
def _(dy: Tensor, x: Tensor, out: Tensor) -> Tensor:
    # The values equal to the median share its gradient. If there are none, its two neighbours do.
    ties = equal(x, out) | isnan(x)
    below = _only_at(argmax(where(x < out, x, -math.inf), -1, True), x)
    above = _only_at(argmin(where(x > out, x, math.inf), -1, True), x)
    takers = astype(where(any(ties, -1, True), ties, below | above), dy.dtype)
    return takers * (dy / sum(takers, -1, None, True))


def _lower_under_aliases(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 4 and kwargs.keys() & {"input", "dim"}:
            kwargs.setdefault("mode", "min")
        return function(*args, **kwargs)

    return call


@_lower_under_aliases
@keywords(input="x", dim="axis", out=True)
def median(
    x: Tensor, axis: int | None = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Tensor | tuple[Tensor, Tensor]:
    """The middle value, or NaN if there is one. Of two, "avg" gives their mean as a float, and "min" the lower.

    With "min" and an axis, the result is the values and their first positions. As in Paddle, "min" is the
    default of a call that says `input` or `dim`.
    """
    if mode not in ("avg", "min"):
        raise ValueError(f"median takes mode='avg' or 'min', not {mode!r}.")
    if isinstance(axis, list | tuple):
        raise ValueError(f"median takes one axis or none, not {axis}. Merge those axes first, e.g. with flatten.")
    axes = axes_of(x, axis, "median")
    shape = reduced_shape(x._data.shape, axes, keepdim)
    rows = move_axis(x, axes[0], -1) if len(axes) == 1 else flatten(x)
    if mode == "avg" and x.dtype != float64:
        rows = astype(rows, float32)
    if rows.shape[-1] == 0:
        if not is_floating(rows.dtype):
            raise ValueError(f"median found an empty axis in {x._spec()}, and integers have no NaN. Cast to floats.")
        rows = constant((*rows.shape[:-1], 1), math.nan, rows.dtype, x.place)
    if mode == "avg" or axis is None:
        return named(with_shape(_median(rows, average=mode == "avg"), shape), name)
    position = argmax(equal(rows, _median(rows.detach(), average=False)) | isnan(rows), -1, True)
    values = sum(where(_only_at(position, rows), rows, False), -1, rows.dtype)
    return named(with_shape(values, shape), name), with_shape(position, shape)


@keywords(input="x", dim="axis", out=True)
def nansum(
    x: Tensor, axis: Any = None, dtype: DTypeLike | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """`sum`, in which NaN counts as 0."""
    return sum(where(isnan(require_tensor(x, "nansum")), 0, x), axis, dtype, keepdim, name)


@keywords(input="x", dim="axis", out=True)
def nanmean(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The mean of the values that are not NaN."""
    x = as_floating(require_tensor(x, "nanmean"))
    total = nansum(widened(x), axis, None, keepdim)
    return named(astype(total / astype(count_nonzero(~isnan(x), axis, keepdim), total.dtype), x.dtype), name)


@keywords(input="x", dim="axis")
def count_nonzero(x: Tensor, axis: Any = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """How many elements are not 0, as int64."""
    return sum(astype(require_tensor(x, "count_nonzero"), bool_), axis, int64, keepdim, name)
