"""Matrix products, and the linear layer's fused form."""

from __future__ import annotations

import math

from ..core.dtypes import is_floating
from ..core.graph import Shape, Spec
from ..core.mode import mode
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from ..kernels import dense
from .casting import astype, named, promote, require_one_dtype
from .keywords import keywords
from .reductions import sum
from .shapes import squeeze, unsqueeze, with_shape
from .specs import broadcast_shapes

__all__ = ["addmm", "bmm", "dot", "inner", "matmul", "mm", "mv", "outer"]


def _times(xp: Namespace, x: Array, y: Array) -> Array:
    if x.ndim > 2 and y.ndim == 2 and x.flags.c_contiguous:  # One large product is faster than one for each matrix.
        return xp.matmul(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), y).reshape(*x.shape[:-1], y.shape[1])
    return xp.matmul(x, y)


def _rows(x: Tensor) -> Tensor:
    return with_shape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _product(x: Spec, y: Spec, *, transpose_x: bool, transpose_y: bool) -> Spec:
    rows, inner = x.shape[:-3:-1] if transpose_x else x.shape[-2:]
    other_inner, columns = y.shape[:-3:-1] if transpose_y else y.shape[-2:]
    if inner != other_inner:
        raise ValueError(f"the first has {inner} columns and the second {other_inner} rows. They must be equal.")
    return Spec((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), rows, columns), x.dtype)


@op(
    infer=_product,
    kind=Kind.OPAQUE,
    precision=Precision.LOW,
    kernel=dense.matmul,
    samples=[
        Sample(floats(2, 3), floats(3, 4), transpose_x=False, transpose_y=False),
        Sample(floats(2, 2, 3), floats(4, 3), transpose_x=False, transpose_y=True),
        Sample(floats(2, 3, 2), floats(3, 4), transpose_x=True, transpose_y=False),
        Sample(floats(2, 3), floats(2, 4, 3), transpose_x=False, transpose_y=True),
        Sample(floats(2, 1, 3, 2), floats(2, 1, 3), transpose_x=True, transpose_y=True),
    ],
)
def _matmul(xp: Namespace, x: Array, y: Array, *, transpose_x: bool, transpose_y: bool) -> Array:
    return _times(xp, x.swapaxes(-1, -2) if transpose_x else x, y.swapaxes(-1, -2) if transpose_y else y)


@_matmul.gradient("x")
def _(dy: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    return matmul(y, dy, transpose_y, True) if transpose_x else matmul(dy, y, False, not transpose_y)


@_matmul.gradient("y")
def _(dy: Tensor, x: Tensor, y_shape: Shape, transpose_x: bool, transpose_y: bool) -> Tensor:
    if len(y_shape) == 2 and x.ndim > 2 and not transpose_x:
        x, dy = _rows(x), _rows(dy)  # The product itself then sums over the batch.
    return matmul(dy, x, True, transpose_x) if transpose_y else matmul(x, dy, not transpose_x, False)


def _factors(x: Tensor, y: Tensor, caller: str) -> tuple[Tensor, Tensor]:
    if isinstance(x, Tensor) and isinstance(y, Tensor) and x._data.dtype != y._data.dtype and is_floating(x.dtype):
        if not is_floating(y.dtype):
            return x, astype(y, x.dtype)
        if mode.autocast is not None:  # Dispatch casts them, so promoting first would cast twice.
            return x, y
    return promote(x, y, caller)


@keywords(input="x", other="y", out=True)
def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: str | None = None
) -> Tensor:
    """The product over the last two axes, broadcast over the others. A vector is never transposed."""
    x, y = _factors(x, y, "matmul")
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


@keywords(out=True)
def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """`matmul`, without its options."""
    return matmul(input, mat2, name=name)


@keywords(input="x", mat2="y", out=True)
def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The products of two equally long batches of matrices."""
    if (require_tensor(x, "bmm").ndim, require_tensor(y, "bmm").ndim) != (3, 3) or x.shape[0] != y.shape[0]:
        raise ValueError(f"bmm needs two batches of equal length, not {x._spec()} and {y._spec()}. Use matmul.")
    return matmul(x, y, name=name)


@keywords(input="x", out=True)
def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    if (require_tensor(x, "mv").ndim, require_tensor(vec, "mv").ndim) != (2, 1):
        raise ValueError(f"mv needs a matrix and a vector, not {x._spec()} and {vec._spec()}. Use matmul.")
    return matmul(x, vec, name=name)


@keywords(mat1="x", mat2="y", out=True)
def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: str | None = None
) -> Tensor:
    """`beta * input + alpha * (x @ y)`. With a `beta` of 0, even NaN in `input` has no effect."""
    if (require_tensor(x, "addmm").ndim, require_tensor(y, "addmm").ndim) != (2, 2):
        raise ValueError(f"addmm multiplies two matrices, not {x._spec()} and {y._spec()}. Use matmul.")
    product = matmul(x, y)
    lengths = zip(reversed(require_tensor(input, "addmm").shape), reversed(product.shape), strict=False)
    if input.ndim > 2 or any(own not in (1, wanted) for own, wanted in lengths):
        raise ValueError(f"addmm cannot broadcast its input, {input._spec()}, to the product's shape {product.shape}.")
    offset = input.nan_to_num() if beta == 0 else input
    return named(astype(offset, product.dtype).scale(beta) + product.scale(alpha), name)


@keywords(input="x", other="y", out=True)
def inner(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of each row of `x` with each row of `y`. An operand of one element multiplies the other."""
    if 1 in (require_tensor(x, "inner").size, require_tensor(y, "inner").size):
        return named(x * y, name)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"inner needs equally long last axes, not {x._spec()} and {y._spec()}.")
    return named(with_shape(matmul(_rows(x), _rows(y), False, True), x.shape[:-1] + y.shape[:-1]), name)


@keywords(input="x", vec2="y", out=True)
def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The matrix of the products of each element of `x` with each of `y`."""
    column, row = (require_tensor(x, "outer").size, 1), (require_tensor(y, "outer").size,)
    return named(with_shape(x, column) * with_shape(y, row), name)


@keywords(input="x", tensor="y", out=True)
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
    precision=Precision.LOW,
    kernel=dense.linear,
    backward_kernel=dense.linear_gradients,
    samples=[
        Sample(floats(5, 3), floats(3, 4), floats(4)),
        Sample(floats(2, 2, 3), floats(3, 2)),
        Sample(floats(3), floats(3, 2), floats(2)),
        Sample(floats(0, 3), floats(3, 2), floats(2)),
    ],
)
def _linear(xp: Namespace, x: Array, weight: Array, bias: Array | None = None) -> Array:
    product = _times(xp, x, weight)
    return product if bias is None else product + bias


@_linear.gradient("x")
def _(dy: Tensor, weight: Tensor) -> Tensor:
    return matmul(dy, weight, transpose_y=True)


@_linear.gradient("weight")
def _(dy: Tensor, x: Tensor) -> Tensor:
    return matmul(_rows(x), _rows(dy), transpose_x=True)


@_linear.gradient("bias")
def _(dy: Tensor) -> Tensor:
    return dy  # The walk sums it over the rows.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Tensor:
    """`x @ weight + bias`, for a weight of shape [in_features, out_features]."""
    try:
        data, matrix, offset = x._data, weight._data, None if bias is None else bias._data
    except AttributeError:
        for given in (x, weight, bias):
            require_tensor(given, "linear")
        raise
    dtype, shape = matrix.dtype, matrix.shape
    if data.dtype != dtype:
        require_one_dtype("linear", x, weight)
    if bias is None or offset is None:
        return named(_linear(x, weight) if len(shape) == 2 else matmul(x, weight), name)
    if len(shape) == 2 and offset.shape == (shape[1],) and (offset.dtype == dtype or mode.autocast):
        return _linear(x, weight, bias) if name is None else named(_linear(x, weight, bias), name)
    return named(linear(x, weight) + bias, name)
