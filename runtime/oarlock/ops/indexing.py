"""Reading and writing by index, with Paddle's meaning.

An index is split into the tensors in it, which are the op's inputs, and a key, which is an attribute and
has `...`, None, integers, slices, and `TENSOR` wherever a tensor stood. Masks become their positions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.dtypes import bool_, int64, is_floating
from ..core.graph import Shape, Spec
from ..core.lengths import Length, as_length, is_open
from ..core.mode import mode
from ..core.op import Kind, Precision, depends_on_values, op
from ..core.place import Array, Namespace, Place, moved, namespace_of, refuse
from ..core.samples import Sample, bools, floats, indices
from ..core.tensor import Tensor, as_array, require_tensor, wrap
from .casting import astype, named
from .creation import constant, positions
from .joining import unbind
from .keywords import axis_first, keywords, written_out
from .logic import equal, where
from .moving import on_place
from .open_indexing import selected_shape
from .shapes import flatten, with_shape
from .specs import axis_of, like_input

__all__ = ["gather", "index_select", "nonzero", "take_along_axis"]

TENSOR = "tensor"
Key = tuple[Any, ...]
_PLAIN_ENDS = (int, type(None))


def _locate(x: Array, index: Sequence[Array], key: Key) -> tuple[Array, Key]:
    """A view of `x`, and the array library's index into it."""
    if not index:
        return x, key
    # Integers apply first. NumPy would count them as index arrays, and move their axis to the front.
    taking_axes = [part for part in key if part is not None and type(part) is not bool]
    view = x[tuple(part if part is ... or type(part) is int else slice(None) for part in taking_axes)]
    remaining = iter(index)
    at = tuple(next(remaining) if part == TENSOR else part for part in key if type(part) is not int)
    if type(x) is not np.ndarray:  # Other libraries wrap an index round in silence.
        _check_range(view, at)
    return view, at


def _check_range(x: Array, at: Key) -> None:
    parts = [part for part in at if part is not None and type(part) is not bool]
    axis = 0
    for part in parts:
        if part is not ... and not isinstance(part, slice):
            length = x.shape[axis]
            complaint = f"The index {{}} is out of range for an axis of length {length}."
            if part.size and not length:  # There would be no memory to wrap round into.
                raise IndexError("An axis of length 0 has no position to index.")
            refuse((part < -length) | (part >= length), complaint, part, IndexError)
        axis += x.ndim - len(parts) + 1 if part is ... else 1


def put(x: Array, at: Key, values: Array) -> None:
    """`x[at] = values`, in which the last write to a place wins on a device too."""
    if type(x) is not np.ndarray and values.size > 1 and any(type(part) is type(x) for part in at):
        xp = namespace_of(x)
        winners = xp.zeros(x.shape, "uint64")
        values = xp.broadcast_to(values, winners[at].shape)
        xp.maximum.at(winners, at, xp.arange(values.size, dtype="uint64").reshape(values.shape))
        values = values.reshape(-1)[winners[at].astype(int64)]
    x[at] = values


def _selected(x: Spec, *index: Spec, key: Key) -> Spec:
    ends = [end for part in key for end in ((part.start, part.stop) if isinstance(part, slice) else (part,))]
    if is_open(*x.shape, *ends, *(length for spec in index for length in spec.shape)):
        return Spec(selected_shape(x.shape, [spec.shape for spec in index], key), x.dtype)
    # Elements of no size: NumPy works out the shape and moves nothing.
    stand_ins = [np.broadcast_to(np.intp(0), spec.shape) for spec in index]
    view, at = _locate(np.empty(x.shape, np.dtype([])), stand_ins, key)
    return Spec(view[at].shape, x.dtype)


_SLICED: Key = (slice(None, None, -2), 1, None, ...)
_PICKED: Key = (slice(1, None), TENSOR, ...)


@op(
    infer=_selected,
    kind=Kind.VIEW,
    precision=Precision.KEEP,
    samples=[
        Sample(floats(3, 4), key=_SLICED),
        Sample(floats(2), key=(1, ...)),
        Sample(floats(2, 3, 4), indices(2, below=4), key=(0, slice(None), TENSOR, ...)),
        Sample(floats(3, 2), indices(5, below=2), key=_PICKED),
    ],
)
def _getitem(xp: Namespace, x: Array, *index: Array, key: Key) -> Array:
    view, at = _locate(x, index, key)
    return view[at]


@_getitem.gradient("x")
def _(dy: Tensor, index: Sequence[Tensor], key: Key, x_shape: Shape) -> Tensor:
    return _scatter_into_zeros(dy, *index, key=key, shape=x_shape)


def _scatter_rows(values: Array, *index: Array, key: Key, shape: Shape) -> Array | None:
    """For tensors on the first axes. NumPy's `add.at` is several times faster on flat arrays than on rows."""
    count = len(index)
    if not count or key != (TENSOR,) * count + (...,):
        return None
    try:
        rows = np.ravel_multi_index(index, shape[:count])
    except ValueError:  # Negative or out of range.
        return None
    if values.shape != rows.shape + shape[count:]:
        return None
    width, result = math.prod(shape[count:]), np.zeros(shape, values.dtype)
    starts, within, flat = rows.reshape(-1, 1) * width, np.arange(width), values.reshape(-1)
    step = 1 + 2**15 // max(width, 1)  # Rows whose offsets stay in the cache.
    for first in range(0, len(starts), step):
        offsets = (starts[first : first + step] + within).reshape(-1)
        np.add.at(result.reshape(-1), offsets, flat[first * width : (first + step) * width])
    return result


@op(
    infer=lambda values, *index, key, shape: Spec(shape, values.dtype),
    kind=Kind.OPAQUE,
    samples=[
        Sample(floats(2, 1), key=_SLICED, shape=(3, 4)),
        Sample(floats(2, 5), indices(5, below=2), key=_PICKED, shape=(3, 2)),
        Sample(floats(2, 3, 2), indices(2, 3, below=4), key=(TENSOR, ...), shape=(4, 2)),
        Sample(floats(2, 5), indices(2, 1, below=2), indices(5, below=3), key=(TENSOR, TENSOR, ...), shape=(2, 3)),
    ],
    kernel=_scatter_rows,
)
def _scatter_into_zeros(xp: Namespace, values: Array, *index: Array, key: Key, shape: Shape) -> Array:
    if not index:
        # On the host in the layout of `values`, which is that of the gradients that this one is added to.
        result = np.zeros_like(values, shape=shape) if xp is np else xp.zeros(shape, values.dtype)
        result[key] = values
        return result
    wide = values if values.dtype.itemsize >= 4 else values.astype("int32")  # A GPU has no narrower atomic addition.
    result = xp.zeros(shape, wide.dtype)
    xp.add.at(*_locate(result, index, key), wide)
    return result.astype(values.dtype, copy=False)


@_scatter_into_zeros.gradient("values")
def _(dy: Tensor, index: Sequence[Tensor], key: Key) -> Tensor:
    return _getitem(dy, *index, key=key)


@op(
    infer=like_input,
    kind=Kind.OPAQUE,
    samples=[
        Sample(floats(3, 4), floats(), key=_SLICED),
        Sample(floats(3, 2), floats(5), indices(5, below=2), key=_PICKED),
    ],
)
def _setitem(xp: Namespace, x: Array, value: Array, *index: Array, key: Key) -> Array:
    result = x.copy()
    put(*_locate(result, index, key), value)
    return result


@_setitem.gradient("x")
def _(dy: Tensor, index: Sequence[Tensor], key: Key) -> Tensor:
    return _setitem(dy, constant((), 0, dy.dtype, dy.place), *index, key=key)


@_setitem.gradient("value")
def _(dy: Tensor, index: Sequence[Tensor], key: Key) -> Tensor:
    gradient = _getitem(dy, *index, key=key)
    if not index:
        return gradient
    # Where an index repeats, one write wins. Replaying the writes with serial numbers shows which.
    serials = with_shape(positions(math.prod(gradient.shape), dy.place), gradient.shape)
    written = _setitem(constant(dy._data.shape, 0, int64, dy.place), serials, *index, key=key)
    return where(equal(_getitem(written, *index, key=key), serials), gradient, 0)


@op(infer=depends_on_values, kind=Kind.OPAQUE, samples=[Sample(bools(2, 3))])
def _nonzero(xp: Namespace, x: Array) -> Array:
    return xp.argwhere(x).astype(int64)


@keywords(input="x")
def nonzero(x: Tensor, as_tuple: bool = False, *, out: Tensor | None = None) -> Tensor | tuple[Tensor, ...]:
    """The positions of the values other than 0: a row for each, or with `as_tuple` a tensor for each axis."""
    found = written_out(_nonzero(x), out)
    return tuple(unbind(found, 1)) if as_tuple else found


def split_index(x: Tensor, index: object) -> tuple[list[Tensor], Key]:
    """The tensors and the key that `x[index]` stands for."""
    parts, has_ellipsis, has_tensor = [], False, False
    for given in index if isinstance(index, tuple) else (index,):
        part = given if type(given) is int else _index_part(given, x)
        parts.append(part)
        has_ellipsis |= part is ...
        has_tensor |= isinstance(part, Tensor)
    if not has_ellipsis:
        parts.append(...)  # Keeps a 0-d result a view.
    if not has_tensor:
        return [], tuple(parts)
    widths = [_axes_taken(part) for part in parts]
    tensors: list[Tensor] = []
    key: list[Any] = []
    axis = 0
    for part, width in zip(parts, widths, strict=True):
        if isinstance(part, Tensor):
            found = [part] if part.dtype != bool_ else _mask_positions(part, x, axis)
            tensors += found
            key += [TENSOR] * len(found)
        else:
            key.append(part)
        axis += x.ndim - sum(widths) if part is ... else width
    return tensors, tuple(key)


def _index_part(part: object, x: Tensor) -> Any:
    if part is None or part is ... or type(part) is bool:
        return part
    if isinstance(part, slice):
        if type(part.start) in _PLAIN_ENDS and type(part.stop) in _PLAIN_ENDS and part.step is None:
            return part
        return slice(*[None if end is None else as_length(end) for end in (part.start, part.stop, part.step)])
    if isinstance(part, int | np.integer | Length):
        return as_length(part)
    if isinstance(part, list | tuple | range | np.ndarray | np.generic):
        part = wrap(as_array(part, None if np.size(part) else int64, x.place))
    if not isinstance(part, Tensor) or is_floating(part.dtype):
        given = part._spec() if isinstance(part, Tensor) else type(part).__name__
        raise IndexError(f"An index holds integers, booleans, slices, None or ..., not {given}.")
    if mode.recorder is not None:
        return part.item() if part.ndim == 0 and getattr(part._data, "known", None) is not None else part
    if part.ndim == 0:  # One number acts as Python's own, so that x[i] is a view to write through.
        return part.item()
    return part if type(part._data) is type(x._data) else wrap(moved(part._data, x.place))


def _axes_taken(part: object) -> int:
    if isinstance(part, Tensor):
        return part.ndim if part.dtype == bool_ else 1
    return 0 if part is None or part is ... or isinstance(part, bool) else 1


def _mask_positions(mask: Tensor, x: Tensor, axis: int) -> list[Tensor]:
    if x.shape[axis : axis + mask.ndim] != mask.shape:
        raise IndexError(f"A mask of shape {mask.shape} does not match {x._spec()} from axis {axis} on.")
    return unbind(_nonzero(mask), 1)


def getitem(x: Tensor, index: object) -> Tensor:
    tensors, key = split_index(x, index)
    return _getitem(x, *tensors, key=key)


def sliced(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    """A view of a range along a non-negative axis."""
    return _getitem(x, key=(*[slice(None)] * axis, slice(start, stop), ...))


def as_values_for(x: Tensor, value: object) -> Tensor:
    """A tensor or data that is to be written into `x`, in its dtype and on its place."""
    if not isinstance(value, Tensor):
        return wrap(as_array(value, x.dtype, x.place))
    return astype(value if mode.recorder is not None else on_place(value, x.place), x.dtype)


def require_indices(index: Tensor, caller: str) -> Tensor:
    if require_tensor(index, caller).dtype.kind not in "iu":
        raise TypeError(f"{caller} needs integer indices, not {index._spec()}. Cast them with astype('int64').")
    return index


def as_vector(index: Tensor, caller: str) -> Tensor:
    """Indices for one axis: a number, a vector, or a column, which counts as a vector."""
    if require_indices(index, caller)._data.shape[1:] not in ((), (1,)):
        raise ValueError(f"{caller} needs a vector of indices, not {index._spec()}. Flatten it, or index x with it.")
    return flatten(index) if index.ndim == 2 else index


def key_along(axis: int) -> Key:
    """The key for one tensor of indices on an axis."""
    return (*[slice(None)] * axis, TENSOR, ...)


def key_for(count: int) -> Key:
    """The key for a tensor of indices on each of the first axes."""
    return (*[TENSOR] * count, ...)


def grids_along(indices: Tensor, axis: int, lengths: Sequence[int], place: Place) -> list[Tensor]:
    """Indices for every axis: the given ones on `axis`, and each position in turn on the others."""
    return [
        indices if each == axis else with_shape(positions(length, place), [length] + [1] * (len(lengths) - 1 - each))
        for each, length in enumerate(lengths)
    ]


def _select_with_axis_first(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    return written_out(index_select(input, index, dim), out)


@axis_first(_select_with_axis_first)
@keywords(out=True, input="x", dim="axis")
def index_select(x: Tensor, index: Tensor, axis: int = 0, name: str | None = None) -> Tensor:
    """A copy of the slices of `x` along an axis at the positions in `index`."""
    key = key_along(axis_of(x, axis, "index_select"))
    is_column = require_indices(index, "index_select")._data.shape[1:] == (1,)
    return named(_getitem(x, flatten(index) if is_column else index, key=key), name)


@keywords(out=True, input="arr", dim="axis")
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """For each position on the other axes, the values of `arr` at `indices` along `axis`.

    Without `broadcast` the result has the shape of `indices`, which may be shorter than `arr` on those axes.
    """
    along = axis_of(arr, axis, "take_along_axis")
    given, own = require_indices(indices, "take_along_axis")._data.shape, arr._data.shape
    if len(given) != len(own) or any(
        each != along and (length != room and 1 not in (length, room) if broadcast else length > room)
        for each, (length, room) in enumerate(zip(given, own, strict=True))
    ):
        raise ValueError(
            f"take_along_axis cannot use indices {indices._spec()} on {arr._spec()}. They need equally many axes, "
            f"and apart from axis {axis} lengths that {'broadcast' if broadcast else 'are no greater'}."
        )
    if not own:
        return with_shape(_getitem(flatten(arr), indices, key=key_for(1)), ())
    return _getitem(arr, *grids_along(indices, along, own if broadcast else given, arr.place), key=key_for(len(own)))


def _gather_with_axis_first(input: Tensor, dim: int, index: Tensor, out: Tensor | None = None) -> Tensor:
    return written_out(take_along_axis(input, index, dim, broadcast=False), out)


@axis_first(_gather_with_axis_first)
def gather(
    x: Tensor, index: Tensor, axis: int | Tensor | None = None, name: str | None = None, out: Tensor | None = None
) -> Tensor:
    """As `index_select`, where a 0-d index drops the axis. `gather(x, axis, index)` is `take_along_axis`."""
    key = key_along(axis_of(x, 0 if axis is None else axis, "gather"))
    return written_out(named(_getitem(x, as_vector(index, "gather"), key=key), name), out)
