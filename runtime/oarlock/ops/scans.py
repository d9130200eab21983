"""Running sums, products and differences along an axis."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ..core.dtypes import DTypeLike, as_dtype, bool_, int64, is_floating
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from .casting import astype, named
from .creation import constant
from .joining import concat
from .keywords import keywords
from .shapes import flatten, with_shape
from .specs import axis_of, like_input

__all__ = ["cumprod", "cumsum", "diff"]


@op(
    infer=like_input,
    kind=Kind.OPAQUE,
    precision=Precision.FULL,
    samples=[Sample(floats(2, 3), axis=1, backwards=False), Sample(floats(3, 2), axis=0, backwards=True)],
)
def _cumsum(xp: Namespace, x: Array, *, axis: int, backwards: bool) -> Array:
    if backwards:
        return xp.ascontiguousarray(xp.flip(xp.cumsum(xp.flip(x, axis), axis, x.dtype), axis))
    return xp.cumsum(x, axis, x.dtype)


@_cumsum.gradient("x")
def _(dy: Tensor, axis: int, backwards: bool) -> Tensor:
    return _cumsum(dy, axis=axis, backwards=not backwards)


@op(
    infer=like_input,
    kind=Kind.OPAQUE,
    precision=Precision.FULL,
    samples=[Sample(floats(2, 6), axis=1), Sample(floats(3, 2), axis=0), Sample(floats(1), axis=0)],
)
def _cumprod(xp: Namespace, x: Array, *, axis: int) -> Array:
    return xp.cumprod(x, axis, x.dtype)


def _part(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    return x[(slice(None),) * axis + (slice(start, stop),)]


def _shifted(x: Tensor, axis: int, steps: int, fill: int) -> Tensor:
    """`x` moved towards the end of an axis, or with negative steps towards its start."""
    gap = constant(tuple(abs(steps) if k == axis else n for k, n in enumerate(x.shape)), fill, x.dtype, x.place)
    return concat([gap, _part(x, axis, None, -steps)] if steps > 0 else [_part(x, axis, -steps, None), gap], axis)


@_cumprod.gradient("x")
def _(dy: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    # Dividing `out` by `x` would fail at zeros. Instead, total[i] = dy[i] + x[i + 1] * total[i + 1] is solved
    # by doubling the reach of each term, in log(n) steps.
    length = x.shape[axis]
    if length < 2:
        return dy
    total, factor, reach = dy, _shifted(x, axis, -1, 0), 1
    while reach < length:
        total = total + factor * _shifted(total, axis, -reach, 0)
        factor, reach = factor * _shifted(factor, axis, -reach, 0), 2 * reach
    return total * _shifted(out, axis, 1, 1)


def _scan(caller: str, step: Callable[[Tensor, int], Tensor], x: Tensor, axis: int | Tensor | None) -> Tensor:
    if axis is None:
        return step(flatten(x), 0)
    along = axis_of(x, axis, caller)
    return step(x, along) if x.ndim else with_shape(step(flatten(x), 0), ())


@keywords(input="x", dim="axis", out=True)
def cumsum(
    x: Tensor, axis: int | Tensor | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Running sums, of the flattened tensor if no axis is given. Booleans and integers are summed as int64."""
    natural = x.dtype if is_floating(require_tensor(x, "cumsum").dtype) else int64
    terms = astype(x, as_dtype(dtype, natural))
    return named(_scan("cumsum", lambda part, along: _cumsum(part, axis=along, backwards=False), terms, axis), name)


@keywords(input="x", axis="dim", out=True)
def cumprod(x: Tensor, dim: int | None = None, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Running products, of the flattened tensor if no axis is given."""
    factors = astype(x, as_dtype(dtype, require_tensor(x, "cumprod").dtype))
    return named(_scan("cumprod", lambda part, along: _cumprod(part, axis=along), factors, dim), name)


@keywords(input="x", dim="axis", out=True)
def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Each value minus the one before it, `n` times over. For booleans, whether they differ."""
    if n < 1 or require_tensor(x, "diff").ndim == 0:
        raise ValueError(f"diff needs an n of 1 or more and a tensor with an axis, not {n} and {x._spec()}.")
    along, step = axis_of(x, axis, "diff"), operator.xor if x.dtype == bool_ else operator.sub
    if prepend is not None or append is not None:
        x = concat([part for part in (prepend, x, append) if part is not None], along)
    for _ in range(n):
        x = step(_part(x, along, 1, None), _part(x, along, None, -1))
    return named(x, name)
