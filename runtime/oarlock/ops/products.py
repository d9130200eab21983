"""Matrix products, and the linear layer's fused form."""

from __future__ import annotations

import math

from ..core.graph import Spec
from ..core.op import Kind, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from ..kernels import dense
from .casting import named, promote
from .reductions import sum
from .shapes import squeeze, unsqueeze, with_shape
from .specs import broadcast_shapes

__all__ = ["bmm", "dot", "matmul", "mm"]


def _product(x: Spec, y: Spec, *, transpose_x: bool, transpose_y: bool) -> Spec:
    rows, inner = x.shape[:-3:-1] if transpose_x else x.shape[-2:]
    other_inner, columns = y.shape[:-3:-1] if transpose_y else y.shape[-2:]
    if inner != other_inner:
        raise ValueError(f"the first has {inner} columns and the second {other_inner} rows. They must be equal.")
    return Spec((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), rows, columns), x.dtype)


@op(
    infer=_product,
    kind=Kind.OPAQUE,
    samples=[
        Sample(floats(2, 3), floats(3, 4), transpose_x=False, transpose_y=False),
        Sample(floats(2, 3, 2), floats(3, 4), transpose_x=True, transpose_y=False),
        Sample(floats(2, 3), floats(2, 4, 3), transpose_x=False, transpose_y=True),
        Sample(floats(2, 1, 3, 2), floats(2, 1, 3), transpose_x=True, transpose_y=True),
    ],
)
def _matmul(xp: Namespace, x: Array, y: Array, *, transpose_x: bool, transpose_y: bool) -> Array:
    return xp.matmul(x.swapaxes(-1, -2) if transpose_x else x, y.swapaxes(-1, -2) if transpose_y else y)


@_matmul.gradient("x")
def _(dy: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    return matmul(y, dy, transpose_y, True) if transpose_x else matmul(dy, y, False, not transpose_y)


@_matmul.gradient("y")
def _(dy: Tensor, x: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    return matmul(dy, x, True, transpose_x) if transpose_y else matmul(x, dy, not transpose_x, False)


def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: str | None = None
) -> Tensor:
    """The product over the last two axes, broadcast over the others. A vector is never transposed."""
    x, y = promote(x, y, "matmul")
    if not (x.ndim and y.ndim):
        raise ValueError(f"matmul({x._spec()}, {y._spec()}) has a 0-d operand. Use * to multiply by a scalar.")
    result = _matmul(
        unsqueeze(x, 0) if x.ndim == 1 else x,
        unsqueeze(y, 1) if y.ndim == 1 else y,
        transpose_x=bool(transpose_x) and x.ndim > 1,
        transpose_y=bool(transpose_y) and y.ndim > 1,
    )
    added = [axis for axis, operand in ((-2, x), (-1, y)) if operand.ndim == 1]
    return named(squeeze(result, added) if added else result, name)


def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    return matmul(input, mat2, name=name)


def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The products of two equally long batches of matrices."""
    if (require_tensor(x, "bmm").ndim, require_tensor(y, "bmm").ndim) != (3, 3) or len(x) != len(y):
        raise ValueError(f"bmm needs two batches of equal length, not {x._spec()} and {y._spec()}. Use matmul.")
    return matmul(x, y, name=name)


def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of two vectors, or of two matrices row by row."""
    if require_tensor(x, "dot").shape != require_tensor(y, "dot").shape or x.ndim not in (1, 2):
        raise ValueError(f"dot needs vectors or matrices of one shape, not {x._spec()} and {y._spec()}.")
    product = x * y
    return sum(product, -1, product.dtype, name=name)


def _projected(x: Spec, weight: Spec, bias: Spec | None = None) -> Spec:
    if x.shape[-1:] != weight.shape[:1]:
        raise ValueError(f"the input's last axis must have the weight's {weight.shape[0]} input features.")
    return Spec((*x.shape[:-1], weight.shape[1]), x.dtype)


@op(
    infer=_projected,
    kind=Kind.OPAQUE,
    kernel=dense.linear,
    samples=[
        Sample(floats(5, 3), floats(3, 4), floats(4)),
        Sample(floats(2, 2, 3), floats(3, 2)),
        Sample(floats(3), floats(3, 2), floats(2)),
        Sample(floats(0, 3), floats(3, 2), floats(2)),
    ],
)
def _linear(xp: Namespace, x: Array, weight: Array, bias: Array | None = None) -> Array:
    product = xp.matmul(x, weight)
    return product if bias is None else product + bias


def _rows(x: Tensor) -> Tensor:
    return with_shape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


@_linear.gradient("x", kernel=dense.linear_input_gradient)
def _(dy: Tensor, weight: Tensor) -> Tensor:
    return matmul(dy, weight, transpose_y=True)


@_linear.gradient("weight", kernel=dense.linear_weight_gradient)
def _(dy: Tensor, x: Tensor) -> Tensor:
    return matmul(_rows(x), _rows(dy), transpose_x=True)


@_linear.gradient("bias", kernel=dense.linear_bias_gradient)
def _(dy: Tensor) -> Tensor:
    return dy  # The walk sums it over the rows.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x @ weight + bias`, for a weight of shape [in_features, out_features]."""
    data, matrix = require_tensor(x, "linear")._data, require_tensor(weight, "linear")._data
    if data.dtype != matrix.dtype:
        raise TypeError(
            f"linear got an input of {x._spec()} for a weight of {weight._spec()}. "
            f"Cast the input, e.g. with astype('{matrix.dtype}')."
        )
    if bias is None:
        return named(_linear(x, weight) if matrix.ndim == 2 else matmul(x, weight), name)
    offset = require_tensor(bias, "linear")._data
    if matrix.ndim == 2 and offset.shape == matrix.shape[1:] and offset.dtype == matrix.dtype:
        return named(_linear(x, weight, bias), name)
    return named(linear(x, weight) + bias, name)
