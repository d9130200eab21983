"""The same values in another shape. Reshapes and transposes are views where the memory allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..core.graph import Shape, Spec
from ..core.layout import can_view
from ..core.lengths import is_always, is_open
from ..core.mode import mode
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor, wrap
from .casting import clone, named
from .keywords import keywords
from .layouts import as_it_seems, seeming_position
from .specs import as_axis, as_ints, axis_of, broadcast_shapes, separate_lengths

__all__ = [
    "broadcast_shape",
    "broadcast_tensors",
    "broadcast_to",
    "expand",
    "expand_as",
    "flatten",
    "moveaxis",
    "permute",
    "ravel",
    "reshape",
    "squeeze",
    "swapaxes",
    "t",
    "tile",
    "transpose",
    "unflatten",
    "unsqueeze",
]


def _reshaped(x: Spec, *, shape: Shape) -> Spec:
    if math.prod(shape) != math.prod(x.shape):
        raise ValueError(f"its {math.prod(x.shape)} elements do not fill the shape {list(shape)}.")
    return Spec(shape, x.dtype)


@op(
    infer=_reshaped,
    kind=Kind.VIEW,
    precision=Precision.KEEP,
    samples=[Sample(floats(2, 6), shape=(3, 4)), Sample(floats(1), shape=())],
)
def _reshape(xp: Namespace, x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


@_reshape.gradient("x")
def _(dy: Tensor, x_shape: Shape) -> Tensor:
    return with_shape(dy, x_shape)


def with_shape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """A reshape in which 0 and -1 have no special meaning."""
    return _reshape(x, shape=tuple(shape))


def through_twin(x: Tensor, shape: Shape) -> Tensor:
    """A view of `x` that its seeming layout allows, whatever its real one is."""
    view, version = wrap(as_it_seems(x).reshape(shape)), x._shared_version()
    version.admit(view)
    if mode.grad_enabled:
        version.note_view(view, x, _reshape, {"shape": shape})
        _reshape.lend_history([x], view, {"shape": shape})
    return view


def _reshaped_as_it_seems(x: Tensor, shape: Shape) -> Tensor:
    """A view exactly where Paddle's would be one, so that a write reaches the same tensors."""
    position = None if mode.recorder is not None else seeming_position(x)
    if position is None or math.prod(shape) != x._data.size:
        return _reshape(x, shape=shape)
    old = x._data.shape
    seems_viewable, is_viewable = can_view(old, position.strides, shape), can_view(old, x._data.strides, shape)
    if seems_viewable == is_viewable:
        return _reshape(x, shape=shape)
    return through_twin(x, shape) if seems_viewable else clone(_reshape(x, shape=shape))


@keywords(input="x")
@separate_lengths
def reshape(x: Tensor, shape: Any, name: str | None = None) -> Tensor:
    """A length of -1 takes what is left. 0 keeps that axis's length, unless `x` is empty."""
    return named(_reshaped_as_it_seems(x, _resolved(require_tensor(x, "reshape"), as_ints(shape))), name)


def _resolved_with_open_axes(old: Shape, wanted: Shape) -> Shape:
    new = [old[i] if is_always(length, 0) and i < len(old) else length for i, length in enumerate(wanted)]
    given = [length for length in new if not is_always(length, -1)]
    if len(new) - len(given) > 1 or any(length < 0 for length in given):
        raise ValueError(f"reshape cannot make {list(old)} into {list(wanted)}. At most one length may be -1.")
    return tuple(math.prod(old) // math.prod(given) if is_always(length, -1) else length for length in new)


def _resolved(x: Tensor, wanted: Shape) -> Shape:
    if mode.recorder is not None and is_open(*wanted, *x._data.shape):
        return _resolved_with_open_axes(x._data.shape, wanted)
    if wanted and min(wanted) > 0:
        return wanted
    old = x._data.shape
    size = math.prod(old)
    new = list(wanted)
    if 0 in new and size:
        new = [old[i] if length == 0 and i < len(old) else length for i, length in enumerate(wanted)]
    if new and min(new) < 0:
        if 0 in new and not size:  # The empty axes cancel.
            size = math.prod(filter(None, old))
        known = abs(math.prod(filter(None, new)))
        if new.count(-1) > 1 or min(new) < -1 or size % known:
            raise ValueError(
                f"reshape cannot make {x._spec()} into {list(wanted)}. "
                f"At most one length may be -1, and the others must divide {size}."
            )
        new[new.index(-1)] = size // known
    return tuple(new)


@keywords(input="x", start_dim="start_axis", end_dim="stop_axis")
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> Tensor:
    """Merge the axes from `start_axis` to `stop_axis`, both included."""
    start, stop = axis_of(x, start_axis, "flatten"), axis_of(x, stop_axis, "flatten") + 1
    if start >= stop:
        raise ValueError(f"flatten needs start_axis at or before stop_axis, not {start_axis} and {stop_axis}.")
    shape = x._data.shape
    return named(_reshaped_as_it_seems(x, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:])), name)


def ravel(input: Tensor) -> Tensor:
    """All elements in one vector."""
    return flatten(input)


@keywords(input="x", dim="axis", sizes="shape")
def unflatten(x: Tensor, axis: int, shape: Any, name: str | None = None) -> Tensor:
    """Cut one axis into several, one of whose lengths may be -1."""
    along = axis_of(x, axis, "unflatten")
    return reshape(x, [*x._data.shape[:along], *as_ints(shape), *x._data.shape[along + 1 :]], name)


@keywords(input="x", dim="axis")
def squeeze(x: Tensor, axis: Any = None, name: str | None = None) -> Tensor:
    """Drop those of the given axes, or of all, that have length 1."""
    shape = require_tensor(x, "squeeze")._data.shape
    axes = [axis_of(x, each, "squeeze") for each in (() if axis is None else as_ints(axis))] or range(len(shape))
    return named(with_shape(x, [n for i, n in enumerate(shape) if i not in axes or n != 1]), name)


@keywords(input="x", dim="axis")
def unsqueeze(x: Tensor, axis: Any, name: str | None = None) -> Tensor:
    """Insert axes of length 1, one after the other."""
    shape = list(require_tensor(x, "unsqueeze")._data.shape)
    for added, each in enumerate(as_ints(axis), 1):
        shape.insert(axis_of(x, each, "unsqueeze", added), 1)
    return named(with_shape(x, shape), name)


def _transposed(x: Spec, *, perm: Shape) -> Spec:
    if sorted(perm) != list(range(len(x.shape))):
        raise ValueError(f"perm is {list(perm)}, but must name each of the {len(x.shape)} axes once.")
    return Spec(tuple(x.shape[axis] for axis in perm), x.dtype)


@op(infer=_transposed, kind=Kind.VIEW, precision=Precision.KEEP, samples=[Sample(floats(2, 3, 4), perm=(2, 0, 1))])
def _transpose(xp: Namespace, x: Array, *, perm: Shape) -> Array:
    return x.transpose(perm)


@_transpose.gradient("x")
def _(dy: Tensor, perm: Shape) -> Tensor:
    return _transpose(dy, perm=tuple(map(perm.index, range(len(perm)))))


def _swapped(x: Tensor, first: int, second: int) -> Tensor:
    one, other = axis_of(x, first, "transpose"), axis_of(x, second, "transpose")
    return _transpose(x, perm=tuple({one: other, other: one}.get(axis, axis) for axis in range(x.ndim)))


@keywords(input="x", dim0="perm", axis0="perm", dim1="name", axis1="name")
def transpose(x: Tensor, perm: Any, name: str | int | None = None) -> Tensor:
    """Put the axes in the order `perm`. `transpose(x, a, b)` swaps two axes."""
    if isinstance(name, int):
        return _swapped(x, perm, name)
    axes = as_ints(perm)
    if axes and not 0 <= min(axes) <= max(axes) < len(require_tensor(x, "transpose")._data.shape):
        axes = tuple([axis_of(x, axis, "transpose") for axis in axes])
    return named(_transpose(x, perm=axes), name)


swapaxes = transpose


@separate_lengths
def permute(input: Tensor, dims: Any) -> Tensor:
    """As `transpose`, with the axes in a list or one by one."""
    return transpose(input, dims)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    """`moveaxis` for one axis, which gives `x` itself if that is in place."""
    return x if as_axis(source, x.ndim) == as_axis(destination, x.ndim) else moveaxis(x, source, destination)


def moveaxis(x: Tensor, source: Any, destination: Any, name: str | None = None) -> Tensor:
    """Move some axes to new positions. The others keep their order."""
    old, new = ([axis_of(x, axis, "moveaxis") for axis in as_ints(axes)] for axes in (source, destination))
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise ValueError(f"moveaxis needs equally many distinct axes on each side, not {source} and {destination}.")
    moved, others = dict(zip(new, old, strict=True)), (axis for axis in range(x.ndim) if axis not in old)
    return named(_transpose(x, perm=tuple(moved[i] if i in moved else next(others) for i in range(x.ndim))), name)


def transpose_matrices(x: Tensor) -> Tensor:
    """The last two axes swapped."""
    if x.ndim < 2:
        raise ValueError(f"mT needs at least 2 dimensions, not {x._spec()}.")
    return _swapped(x, -2, -1)


def reverse_axes(x: Tensor) -> Tensor:
    """The tensor with its axes in reverse order."""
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


@keywords(input="x", size="shape")
@separate_lengths
def expand(x: Tensor, shape: Any, name: str | None = None) -> Tensor:
    """A copy of `x` broadcast to `shape`, in which -1 keeps an axis's length."""
    wanted = as_ints(shape)
    added = len(wanted) - require_tensor(x, "expand").ndim
    new = tuple(x._data.shape[i - added] if is_always(n, -1) and i >= added >= 0 else n for i, n in enumerate(wanted))
    return named(_expand(x, shape=new), name)


broadcast_to = expand


@keywords(input="x", other="y")
def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`expand` to the shape of `y`."""
    return expand(x, require_tensor(y, "expand_as").shape, name)


def common_shape(caller: str, *shapes: Sequence[int]) -> Shape:
    """The shape that `shapes` broadcast to, or an error that names the caller."""
    try:
        return broadcast_shapes(*map(tuple, shapes))
    except ValueError as error:
        raise ValueError(f"{caller}({', '.join(str(list(shape)) for shape in shapes)}): {error}") from None


def stretched(x: Tensor, shape: Shape) -> Tensor:
    """`x` broadcast to `shape`, with no copy if it has that one."""
    return x if x._data.shape == shape else _expand(x, shape=shape)


def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]:
    """The shape of an elementwise result of tensors with these shapes."""
    return list(common_shape("broadcast_shape", as_ints(x_shape), as_ints(y_shape)))


def broadcast_tensors(input: Sequence[Tensor], name: str | None = None) -> list[Tensor]:
    """Copies of the tensors, all broadcast to one shape."""
    shape = common_shape("broadcast_tensors", *(require_tensor(x, "broadcast_tensors")._data.shape for x in input))
    return all_named([_expand(x, shape=shape) for x in input], name)


def all_named(results: list[Tensor], name: str | None) -> list[Tensor]:
    """Apply a `name` argument to several results, each with its number."""
    return results if name is None else [named(result, f"{name}_{index}") for index, result in enumerate(results)]


@keywords(input="x", dims="repeat_times")
@separate_lengths
def tile(x: Tensor, repeat_times: Any, name: str | None = None) -> Tensor:
    """Repeat `x` whole along each axis."""
    repeats = as_ints(repeat_times)
    ndim = max(require_tensor(x, "tile").ndim, len(repeats))
    if any(times < 0 for times in repeats):
        raise ValueError(f"tile cannot repeat {x._spec()} a negative number of times: {list(repeats)}.")
    pairs = list(zip((1,) * (ndim - len(repeats)) + repeats, [1] * (ndim - x.ndim) + x.shape, strict=True))
    spaced = with_shape(x, [n for _, length in pairs for n in (1, length)])
    repeated = _expand(spaced, shape=tuple(n for pair in pairs for n in pair))
    return named(with_shape(repeated, [times * length for times, length in pairs]), name)
