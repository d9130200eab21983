"""Inverses, solutions and singular values of batches of matrices. `contraction` and `oarlock.linalg` publish them."""

from __future__ import annotations

import numpy as np

from ..core.graph import Spec
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace, refuse
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from .casting import as_floating, named, promote_to_floating
from .elementwise import square
from .keywords import keywords
from .logic import equal, where
from .products import matmul
from .shapes import move_axis, squeeze, unsqueeze
from .specs import broadcast_shapes


def _transposed(x: Tensor) -> Tensor:
    return move_axis(x, -1, -2)


def _checked(xp: Namespace, result: Array, *inputs: Array) -> Array:
    """NumPy raises for a singular matrix. CuPy gives inf or NaN."""
    if xp is not np:
        is_singular = ~xp.isfinite(result)
        for given in inputs:
            is_singular &= xp.isfinite(given).all()
        refuse(is_singular, "Singular matrix: its inverse would hold {}.", result)
    return result


def _square(x: Spec) -> Spec:
    if len(x.shape) < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError("the last two axes must form square matrices.")
    return x


@op(infer=_square, kind=Kind.OPAQUE, precision=Precision.FULL, samples=[Sample(floats(3, 3)), Sample(floats(2, 2, 2))])
def _inverse(xp: Namespace, x: Array) -> Array:
    return _checked(xp, xp.linalg.inv(x), x)


@_inverse.gradient("x")
def _(dy: Tensor, out: Tensor) -> Tensor:
    return -matmul(matmul(out, dy, True), out, False, True)


@keywords(input="x", A="x", out=True)
def inverse(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of each matrix. A singular one raises."""
    return named(_inverse(as_floating(require_tensor(x, "inverse"))), name)


def _solution(x: Spec, y: Spec) -> Spec:
    if _square(x).shape[-1] != y.shape[-2]:
        raise ValueError(f"there are {x.shape[-1]} equations, but right-hand sides for {y.shape[-2]}.")
    return Spec((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), *y.shape[-2:]), x.dtype)


@op(
    infer=_solution,
    kind=Kind.OPAQUE,
    precision=Precision.FULL,
    samples=[Sample(floats(3, 3), floats(2, 3, 2)), Sample(floats(2, 2, 2), floats(2, 1))],
)
def _solve(xp: Namespace, x: Array, y: Array) -> Array:
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    solution = xp.linalg.solve(xp.broadcast_to(x, batch + x.shape[-2:]), xp.broadcast_to(y, batch + y.shape[-2:]))
    return _checked(xp, solution, x, y)


@_solve.gradient("x")
def _(dy: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return -matmul(_solve(_transposed(x), dy), out, False, True)


@_solve.gradient("y")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return _solve(_transposed(x), dy)


@keywords(A="x", B="y", out=True)
def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None) -> Tensor:
    """The solution of `x @ result = y`, or with `left=False` of `result @ x = y`.

    `y` holds vectors if it has one axis, or the shape of `x` without the last.
    """
    x, y = promote_to_floating(x, y, "solve")
    if x.ndim < 2 or y.ndim < (1 if left else 2):
        wanted = "vectors or matrices" if left else "matrices, for left=False"
        raise ValueError(f"solve needs matrices and then {wanted}, not {x._spec()} and {y._spec()}.")
    if not left:
        return named(_transposed(_solve(_transposed(x), _transposed(y))), name)
    if y.ndim == 1 or y.shape == x.shape[:-1]:
        return named(squeeze(_solve(x, unsqueeze(y, -1)), -1), name)
    return named(_solve(x, y), name)


def _factors(x: Spec) -> list[Spec]:
    *batch, rows, columns = x.shape
    rank = min(rows, columns)
    return [Spec((*batch, *last), x.dtype) for last in ((rows, rank), (rank,), (rank, columns))]


@op(infer=_factors, kind=Kind.OPAQUE, precision=Precision.FULL, samples=[Sample(floats(3, 2)), Sample(floats(2, 2, 3))])
def _svd(xp: Namespace, x: Array) -> list[Array]:
    left, values, right = xp.linalg.svd(x, full_matrices=False)
    if not x.size:
        return [left, values, right]
    signs = xp.where(left[..., :1, :] < 0, -1, 1).astype(x.dtype)  # Libraries choose them differently.
    return [left * signs, values, right * signs.swapaxes(-1, -2)]


def _reciprocal_or_zero(x: Tensor) -> Tensor:
    return where(equal(x, 0), 0, 1 / where(equal(x, 0), 1, x))


@_svd.gradient("x")
def _(dy: list[Tensor], x: Tensor) -> Tensor:
    # The terms in du and dvh serve the higher derivatives of the singular values.
    (du, ds, dvh), (u, s, vh) = dy, _svd(x)
    across, down = unsqueeze(s, -2), unsqueeze(s, -1)
    left, right = matmul(u, du, True), matmul(vh, dvh, False, True)
    turns = (left - _transposed(left)) * across + down * (right - _transposed(right))
    inside = matmul(u, turns * _reciprocal_or_zero(square(across) - square(down))) + u * unsqueeze(ds, -2)
    beyond_u = (du - matmul(u, left)) * _reciprocal_or_zero(across)
    beyond_vh = (dvh - matmul(right, vh, True)) * _reciprocal_or_zero(down)
    return matmul(inside + beyond_u, vh) + matmul(u, beyond_vh)


def singular_values(x: Tensor) -> Tensor:
    return _svd(x)[1]
