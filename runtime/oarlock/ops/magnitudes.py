"""Norms of vectors and matrices, and distances. `statistics` and `oarlock.linalg` publish them."""

from __future__ import annotations

import math
from typing import Any

from ..core.dtypes import DTypeLike, float64
from ..core.graph import Shape
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from .casting import as_floating, astype, named, promote_to_floating, widened
from .elementwise import abs, sign, sqrt, square
from .keywords import keywords, written_out
from .linear_systems import singular_values
from .logic import equal, where
from .products import matmul
from .reductions import axes_of, max, min, reduced_shape, reduced_spec, sum
from .shapes import transpose, unsqueeze, with_shape
from .specs import as_axis, as_ints


@op(
    infer=lambda x, *, p, axes, keepdim: reduced_spec(x, axes=axes, keepdim=keepdim),
    kind=Kind.REDUCTION,
    precision=Precision.FULL,
    samples=[Sample(floats(2, 3), p=p, axes=(1,), keepdim=p > 2) for p in (2, 1, 3.5, -1, math.inf, -math.inf)],
)
def _p_norm(xp: Namespace, x: Array, *, p: float, axes: Shape, keepdim: bool) -> Array:
    if x.size == 0:
        return xp.zeros(reduced_shape(x.shape, axes, keepdim), x.dtype)
    if p == 2:
        return xp.sqrt((x * x).sum(axes, keepdims=keepdim))
    if p == 0:
        return (x != 0).sum(axes, keepdims=keepdim).astype(x.dtype)
    if math.isinf(p):
        return (xp.max if p > 0 else xp.min)(xp.abs(x), axes, keepdims=keepdim)
    return (xp.abs(x) ** p).sum(axes, keepdims=keepdim) ** (1 / p)


@_p_norm.gradient("x")
def _(dy: Tensor, x: Tensor, out: Tensor, p: float, axes: Shape) -> Tensor:
    kept = reduced_shape(x._data.shape, axes, True)
    dy, out = with_shape(dy, kept), with_shape(out, kept)
    if p in (0, 1):
        return dy * sign(x) * p
    if math.isinf(p):
        return where(equal(abs(x), out), dy * sign(x), 0)
    vanishes = equal(out, 0)
    dy, out = where(vanishes, 0, dy), where(vanishes, 1, out)
    if p == 2:
        return x * (dy / out)
    return dy * sign(x) * (where(equal(x, 0), out, abs(x)) / out) ** (p - 1)


def _as_floats(x: Tensor, dtype: DTypeLike | None, caller: str) -> Tensor:
    require_tensor(x, caller)
    return as_floating(x if dtype is None else astype(x, dtype))


@keywords(input="x", ord="p", dim="axis", out=True)
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Any = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The p-norm over the given axes, taken as one vector. p=0 counts what is not zero. Zeros get no gradient."""
    if p is None or isinstance(p, str):
        raise ValueError(f"vector_norm takes a number for p, not {p!r}. For 'fro' and 'nuc', use matrix_norm.")
    x = _as_floats(x, dtype, "vector_norm")
    return named(_p_norm(x, p=float(p), axes=axes_of(x, axis, "vector_norm"), keepdim=bool(keepdim)), name)


@keywords(input="x", ord="p", dim="axis", out=True)
def matrix_norm(
    x: Tensor, p: float | str = "fro", axis: Any = (-2, -1), keepdim: bool = False, name: str | None = None
) -> Tensor:
    """A norm of the matrices whose rows and columns lie along two axes.

    "fro" is the 2-norm of the entries and "nuc" the sum of the singular values. 2 is the largest singular value,
    1 the largest column sum and inf the largest row sum. Their negatives take the smallest.
    """
    x = _as_floats(x, None, "matrix_norm")
    if x.ndim < 2 or len(axes := axes_of(x, axis, "matrix_norm")) != 2:
        raise ValueError(f"matrix_norm needs two axes of a tensor, not {axis} of {x._spec()}. Use vector_norm.")
    if p == "fro":
        return vector_norm(x, 2, axes, keepdim, name)
    if p not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"A matrix norm takes p='fro', 'nuc', 1, 2, inf or their negatives, not {p!r}.")
    order = [k for k in range(x.ndim) if k not in axes] + [as_axis(k, x.ndim) for k in as_ints(axis)]
    matrices = transpose(widened(x), order)
    terms = singular_values(matrices) if p in ("nuc", 2, -2) else sum(abs(matrices), -2 if p in (1, -1) else -1)
    result = sum(terms, -1) if isinstance(p, str) or not terms.size else (max if p > 0 else min)(terms, -1)
    return named(astype(with_shape(result, reduced_shape(x._data.shape, axes, keepdim)), x.dtype), name)


@keywords(input="x", A="x", ord="p", dim="axis")
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Any = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`matrix_norm` over exactly two axes or for "nuc", and otherwise `vector_norm`.

    As in Paddle, p defaults to 2 in both, so over two axes that is the largest singular value.
    """
    x = _as_floats(x, dtype, "norm")
    if p == "nuc" or (axis is not None and len(as_ints(axis)) == 2):
        result = matrix_norm(x, 2 if p is None else p, (-2, -1) if axis is None else axis, keepdim)
    else:
        result = vector_norm(x, 2 if p is None or p == "fro" else p, axis, keepdim)  # type: ignore[arg-type]
    return named(written_out(result, out), name)


@keywords(input="x", other="y")
def dist(x: Tensor, y: Tensor, p: float = 2, name: str | None = None) -> Tensor:
    """The p-norm of all of `x - y`."""
    x, y = promote_to_floating(x, y, "dist")
    return vector_norm(x - y, p, name=name)


_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")


@keywords(x1="x", x2="y")
def cdist(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: str | None = None,
) -> Tensor:
    """The p-norm distance from each row of `x` to each row of `y`, batched over the leading axes.

    For p=2, `compute_mode` says whether a matrix product replaces the table of all differences: beyond 25 rows,
    always or never.
    """
    x, y = promote_to_floating(x, y, "cdist")
    if x.ndim < 2 or y.ndim < 2 or x.shape[-1] != y.shape[-1]:
        raise ValueError(f"cdist needs matrices with equally long rows, not {x._spec()} and {y._spec()}.")
    if p < 0:
        raise ValueError(f"cdist needs a p of 0 or more, not {p}.")
    if compute_mode not in _MODES:
        raise ValueError(f"cdist got compute_mode={compute_mode!r}. Use one of: {', '.join(_MODES)}.")
    many = x.shape[-2] > 25 or y.shape[-2] > 25
    if p != 2 or not (many, True, False)[_MODES.index(compute_mode)]:
        return vector_norm(unsqueeze(x, -2) - unsqueeze(y, -3), p, -1, name=name)
    # For near points the terms cancel, so they are float64, and what is left of their rounding counts as zero.
    first, second = astype(x, float64), astype(y, float64)
    lengths = sum(square(first), -1, None, True) + unsqueeze(sum(square(second), -1), -2)
    squares = lengths - 2 * matmul(first, second, False, True)
    coincide = squares <= lengths * 1e-15
    return named(astype(where(coincide, 0, sqrt(where(coincide, 1, squares))), x.dtype), name)
