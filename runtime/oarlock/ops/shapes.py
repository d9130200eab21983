"""The same values in another shape. Reshapes and transposes are views where the memory allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..core.graph import Shape, Spec
from ..core.op import Kind, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from .casting import named
from .specs import as_axes, as_axis, as_ints, broadcast_shapes, separate_lengths

__all__ = [
    "broadcast_to",
    "expand",
    "expand_as",
    "flatten",
    "reshape",
    "squeeze",
    "t",
    "tile",
    "transpose",
    "unsqueeze",
]


def _reshaped(x: Spec, *, shape: Shape) -> Spec:
    if math.prod(shape) != math.prod(x.shape):
        raise ValueError(f"its {math.prod(x.shape)} elements do not fill the shape {list(shape)}.")
    return Spec(shape, x.dtype)


@op(infer=_reshaped, kind=Kind.VIEW, samples=[Sample(floats(2, 6), shape=(3, 4)), Sample(floats(1), shape=())])
def _reshape(xp: Namespace, x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


@_reshape.gradient("x")
def _(dy: Tensor, x_shape: Shape) -> Tensor:
    return with_shape(dy, x_shape)


def with_shape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """A reshape in which 0 and -1 have no special meaning."""
    return _reshape(x, shape=tuple(shape))


@separate_lengths
def reshape(x: Tensor, shape: Any, name: str | None = None) -> Tensor:
    """A length of -1 takes what is left, and 0 keeps that axis's length."""
    old, wanted = require_tensor(x, "reshape").shape, as_ints(shape)
    new = [old[i] if length == 0 and i < len(old) and x.size else length for i, length in enumerate(wanted)]
    known = math.prod(length for length in new if length != -1)
    if new.count(-1) > 1 or min(new, default=0) < -1 or (-1 in new and (not known or x.size % known)):
        raise ValueError(
            f"reshape cannot make {x._spec()} into {list(wanted)}. "
            f"At most one length may be -1, and the others must divide {x.size}."
        )
    return named(with_shape(x, [x.size // known if length == -1 else length for length in new]), name)


def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> Tensor:
    """Merge the axes from `start_axis` to `stop_axis`, both included."""
    shape = require_tensor(x, "flatten").shape
    start, stop = as_axis(start_axis, x.ndim), as_axis(stop_axis, x.ndim) + 1
    if start >= stop:
        raise ValueError(f"flatten needs start_axis at or before stop_axis, not {start_axis} and {stop_axis}.")
    return named(with_shape(x, [*shape[:start], math.prod(shape[start:stop]), *shape[stop:]]), name)


def squeeze(x: Tensor, axis: Any = None, name: str | None = None) -> Tensor:
    """Drop those of the given axes, or of all, that have length 1."""
    axes = as_axes(axis, require_tensor(x, "squeeze").ndim)
    return named(with_shape(x, [n for i, n in enumerate(x.shape) if n != 1 or i not in axes]), name)


def unsqueeze(x: Tensor, axis: Any, name: str | None = None) -> Tensor:
    """Insert axes of length 1, one after the other."""
    shape = require_tensor(x, "unsqueeze").shape
    for each in as_ints(axis):
        shape.insert(as_axis(each, len(shape) + 1), 1)
    return named(with_shape(x, shape), name)


def _transposed(x: Spec, *, perm: Shape) -> Spec:
    if sorted(perm) != list(range(len(x.shape))):
        raise ValueError(f"perm is {list(perm)}, but must name each of the {len(x.shape)} axes once.")
    return Spec(tuple(x.shape[axis] for axis in perm), x.dtype)


@op(infer=_transposed, kind=Kind.VIEW, samples=[Sample(floats(2, 3, 4), perm=(2, 0, 1))])
def _transpose(xp: Namespace, x: Array, *, perm: Shape) -> Array:
    return x.transpose(perm)


@_transpose.gradient("x")
def _(dy: Tensor, perm: Shape) -> Tensor:
    return _transpose(dy, perm=tuple(perm.index(axis) for axis in range(len(perm))))


def transpose(x: Tensor, perm: Any, name: str | int | None = None) -> Tensor:
    """Put the axes in the order `perm`. `transpose(x, a, b)` swaps two axes."""
    ndim = require_tensor(x, "transpose").ndim
    if isinstance(name, int):
        swapped = {as_axis(perm, ndim): name, as_axis(name, ndim): perm}
        return transpose(x, [swapped.get(axis, axis) for axis in range(ndim)])
    return named(_transpose(x, perm=tuple(as_axis(axis, ndim) for axis in as_ints(perm))), name)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    perm = list(range(x.ndim))
    perm.insert(as_axis(destination, x.ndim), perm.pop(as_axis(source, x.ndim)))
    return x if perm == sorted(perm) else transpose(x, perm)


def reverse_axes(x: Tensor) -> Tensor:
    return transpose(x, list(reversed(range(x.ndim))))


def t(input: Tensor, name: str | None = None) -> Tensor:
    """Transpose a matrix. Vectors and scalars stay as they are."""
    if require_tensor(input, "t").ndim > 2:
        raise ValueError(f"t takes at most 2 dimensions, not {input._spec()}. Use transpose(x, perm).")
    return named(reverse_axes(input), name)


def _expanded(x: Spec, *, shape: Shape) -> Spec:
    if min(shape, default=0) < 0 or broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"only axes of length 1 can grow, so it cannot become {list(shape)}.")
    return Spec(shape, x.dtype)


@op(infer=_expanded, kind=Kind.ELEMENTWISE, samples=[Sample(floats(3, 1), shape=(2, 3, 4))])
def _expand(xp: Namespace, x: Array, *, shape: Shape) -> Array:
    if x.ndim > len(shape):
        raise ValueError("it has more axes than the new shape.")
    result = xp.empty(shape, x.dtype)
    result[...] = x
    return result


@_expand.gradient("x")
def _(dy: Tensor) -> Tensor:
    return dy  # The walk sums it back.


@separate_lengths
def expand(x: Tensor, shape: Any, name: str | None = None) -> Tensor:
    """A copy of `x` broadcast to `shape`, in which -1 keeps an axis's length."""
    wanted = as_ints(shape)
    added = len(wanted) - require_tensor(x, "expand").ndim
    new = tuple(x.shape[i - added] if n == -1 and i >= added >= 0 else n for i, n in enumerate(wanted))
    return named(_expand(x, shape=new), name)


broadcast_to = expand


def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    return expand(x, require_tensor(y, "expand_as").shape, name)


@separate_lengths
def tile(x: Tensor, repeat_times: Any, name: str | None = None) -> Tensor:
    """Repeat `x` whole along each axis."""
    repeats = as_ints(repeat_times)
    ndim = max(require_tensor(x, "tile").ndim, len(repeats))
    pairs = list(zip((1,) * (ndim - len(repeats)) + repeats, [1] * (ndim - x.ndim) + x.shape, strict=True))
    spaced = with_shape(x, [n for _, length in pairs for n in (1, length)])
    repeated = _expand(spaced, shape=tuple(n for pair in pairs for n in pair))
    return named(with_shape(repeated, [times * length for times, length in pairs]), name)
