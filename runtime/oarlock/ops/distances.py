"""Scaling vectors to one length, and scoring pairs of them."""

from __future__ import annotations

from ..core.tensor import Tensor, require_tensor
from .casting import astype, named, promote, require_one_dtype, widened
from .in_place import assign
from .keywords import keywords
from .logic import where
from .magnitudes import vector_norm
from .products import matmul
from .rectifiers import as_floats
from .reductions import sum
from .shapes import expand, transpose, unsqueeze, with_shape
from .specs import broadcast_shapes


def _at_least(x: Tensor, floor: float) -> Tensor:
    return where(x < floor, floor, x)


@keywords(input="x", dim="axis", eps="epsilon")
def normalize(
    x: Tensor,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x` divided by its p-norm along the axis, or by `epsilon` where that is larger."""
    x = as_floats(x, "normalize")
    wide = widened(x)
    result = astype(wide / _at_least(vector_norm(wide, p, axis, keepdim=True), epsilon), x.dtype)
    return named(result if out is None else assign(result, out), name)


def _float_pair(x: Tensor, y: Tensor, caller: str) -> tuple[Tensor, Tensor]:
    """Both in one floating dtype and one shape."""
    x, y = promote(as_floats(x, caller), as_floats(y, caller), caller)
    if x.shape == y.shape:
        return x, y
    try:
        shape = broadcast_shapes(tuple(x.shape), tuple(y.shape))
    except ValueError as error:
        raise ValueError(f"{caller}({x._spec()}, {y._spec()}): {error}") from None
    return expand(x, shape), expand(y, shape)


@keywords(dim="axis")
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The inner product along the axis, divided by the two lengths, or by `eps` where that is larger."""
    x1, x2 = _float_pair(x1, x2, "cosine_similarity")
    first, second = widened(x1), widened(x2)
    scale = _at_least(vector_norm(first, 2, axis) * vector_norm(second, 2, axis), eps)
    return astype(sum(first * second, axis) / scale, x1.dtype)


@keywords(x1="x", x2="y", eps="epsilon")
def pairwise_distance(
    x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The p-norm of x - y + epsilon along the last axis."""
    x, y = _float_pair(x, y, "pairwise_distance")
    return named(astype(vector_norm(widened(x) - widened(y) + epsilon, p, -1, keepdim), x.dtype), name)


def bilinear(x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """For each row, `x1 @ weight[k] @ x2 + bias[0, k]` in column k."""
    require_one_dtype("bilinear", x1, require_tensor(x2, "bilinear"), require_tensor(weight, "bilinear"), bias)
    if x1.ndim != 2 or x2.ndim != 2 or len(x1) != len(x2) or weight.shape[1:] != [x1.shape[1], x2.shape[1]]:
        raise ValueError(
            "bilinear needs inputs of shapes [rows, m] and [rows, n] and a weight of shape [outputs, m, n], "
            f"but got {x1.shape}, {x2.shape} and {weight.shape}."
        )
    rows, (outputs, first, second) = len(x1), weight.shape
    if bias is not None and bias.shape not in ([1, outputs], [outputs]):
        raise ValueError(f"bilinear needs a bias of shape {[1, outputs]} for this weight, not {bias.shape}.")
    forms = matmul(x1, with_shape(transpose(weight, (1, 0, 2)), (first, outputs * second)))
    result = with_shape(matmul(with_shape(forms, (rows, outputs, second)), unsqueeze(x2, 2)), (rows, outputs))
    return named(result if bias is None else result + astype(bias, result.dtype), name)
