"""Reading and writing by index, with Paddle's meaning.

An index is split into the tensors in it, which are the op's inputs, and a key, which is an attribute and
has `...`, None, integers, slices, and `TENSOR` wherever a tensor stood. Masks become their positions.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.dtypes import bool_, int64, is_floating
from ..core.graph import Shape, Spec
from ..core.mode import mode
from ..core.op import Kind, depends_on_values, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, bools, floats, indices
from ..core.tensor import Tensor, as_array, require_tensor, wrap
from .casting import named
from .creation import arange, constant
from .joining import unbind
from .logic import equal, where
from .shapes import flatten, with_shape
from .specs import as_axis, like_input

__all__ = ["gather", "index_select", "nonzero", "take_along_axis"]

TENSOR = "tensor"
Key = tuple[Any, ...]


def _locate(x: Array, index: Sequence[Array], key: Key) -> tuple[Array, Key]:
    """A view of `x`, and the array library's index into it."""
    if not index:
        return x, key
    # Integers apply first. NumPy would count them as index arrays, and move their axis to the front.
    taking_axes = [part for part in key if part is not None and type(part) is not bool]
    view = x[tuple(part if part is ... or type(part) is int else slice(None) for part in taking_axes)]
    remaining = iter(index)
    return view, tuple(next(remaining) if part == TENSOR else part for part in key if type(part) is not int)


def _selected(x: Spec, *index: Spec, key: Key) -> Spec:
    # Elements of no size: NumPy works out the shape and moves nothing.
    stand_ins = [np.broadcast_to(np.intp(0), spec.shape) for spec in index]
    view, at = _locate(np.empty(x.shape, np.dtype([])), stand_ins, key)
    return Spec(view[at].shape, x.dtype)


_SLICED: Key = (slice(None, None, -2), 1, None, ...)
_PICKED: Key = (slice(1, None), TENSOR, ...)


@op(
    infer=_selected,
    kind=Kind.VIEW,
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


@op(
    infer=lambda values, *index, key, shape: Spec(shape, values.dtype),
    kind=Kind.OPAQUE,
    samples=[
        Sample(floats(2, 1), key=_SLICED, shape=(3, 4)),
        Sample(floats(2, 5), indices(5, below=2), key=_PICKED, shape=(3, 2)),
    ],
)
def _scatter_into_zeros(xp: Namespace, values: Array, *index: Array, key: Key, shape: Shape) -> Array:
    result = xp.zeros(shape, values.dtype)
    if index:
        xp.add.at(*_locate(result, index, key), values)
    else:
        result[key] = values
    return result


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
    view, at = _locate(result, index, key)
    view[at] = value
    return result


@_setitem.gradient("x")
def _(dy: Tensor, index: Sequence[Tensor], key: Key) -> Tensor:
    return _setitem(dy, constant((), 0, dy.dtype), *index, key=key)


@_setitem.gradient("value")
def _(dy: Tensor, index: Sequence[Tensor], key: Key) -> Tensor:
    gradient = _getitem(dy, *index, key=key)
    if not index:
        return gradient
    # Where an index repeats, one write wins. Replaying the writes with serial numbers shows which.
    serials = with_shape(arange(math.prod(gradient.shape)), gradient.shape)
    written = _setitem(constant(dy._data.shape, 0, int64), serials, *index, key=key)
    return where(equal(_getitem(written, *index, key=key), serials), gradient, 0)


@op(infer=depends_on_values, kind=Kind.OPAQUE, samples=[Sample(bools(2, 3))])
def _nonzero(xp: Namespace, x: Array) -> Array:
    return xp.argwhere(x).astype(int64)


def nonzero(x: Tensor, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The positions of the values other than 0: a row for each, or with `as_tuple` a tensor for each axis."""
    positions = _nonzero(x)
    return tuple(unbind(positions, 1)) if as_tuple else positions


def _split_index(x: Tensor, index: object) -> tuple[list[Tensor], Key]:
    parts = [_index_part(part) for part in (index if isinstance(index, tuple) else (index,))]
    if not any(part is ... for part in parts):
        parts.append(...)  # Keeps a 0-d result a view.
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


def _index_part(part: object) -> Any:
    if part is None or part is ... or type(part) in (int, bool):
        return part
    if isinstance(part, slice):
        return slice(*(None if end is None else operator.index(end) for end in (part.start, part.stop, part.step)))
    if isinstance(part, list | tuple | range | np.ndarray | np.generic):
        part = wrap(as_array(part, None if np.size(part) else int64, None))
    if not isinstance(part, Tensor) or is_floating(part.dtype):
        given = part._spec() if isinstance(part, Tensor) else type(part).__name__
        raise IndexError(f"An index holds integers, booleans, slices, None or ..., not {given}.")
    # One number acts as Python's own, so that x[i] is a view to write through.
    return part.item() if part.ndim == 0 and mode.recorder is None else part


def _axes_taken(part: object) -> int:
    if isinstance(part, Tensor):
        return part.ndim if part.dtype == bool_ else 1
    return 0 if part is None or part is ... or isinstance(part, bool) else 1


def _mask_positions(mask: Tensor, x: Tensor, axis: int) -> list[Tensor]:
    if x.shape[axis : axis + mask.ndim] != mask.shape:
        raise IndexError(f"A mask of shape {mask.shape} does not match {x._spec()} from axis {axis} on.")
    return unbind(_nonzero(mask), 1)


def getitem(x: Tensor, index: object) -> Tensor:
    tensors, key = _split_index(x, index)
    return _getitem(x, *tensors, key=key)


def with_item(x: Tensor, index: object, value: Tensor) -> Tensor:
    """A copy of `x` in which `x[index]` is `value`."""
    tensors, key = _split_index(x, index)
    while value.ndim and value.shape[0] == 1:  # Assignment drops these, so the gradient must not have them.
        value = with_shape(value, value.shape[1:])
    return _setitem(x, value, *tensors, key=key)


def write_item(x: Tensor, index: object, value: Tensor) -> None:
    """Overwrite `x[index]`, outside the graph."""
    tensors, key = _split_index(x, index)
    view, at = _locate(x._data, [tensor._data for tensor in tensors], key)
    try:
        view[at] = value._data
    except ValueError:
        raise ValueError(
            f"A value of shape {value.shape} does not broadcast to the shape {list(view[at].shape)} "
            f"that this index selects from {x._spec()}."
        ) from None


def _require_integers(index: Tensor, caller: str) -> Tensor:
    if require_tensor(index, caller).dtype.kind not in "iu":
        raise TypeError(f"{caller} needs integer indices, not {index._spec()}. Cast them with astype('int64').")
    return index


def index_select(x: Tensor, index: Tensor, axis: int = 0, name: str | None = None) -> Tensor:
    """The slices of `x` along an axis at the positions in `index`."""
    before = (slice(None),) * as_axis(axis, require_tensor(x, "index_select").ndim)
    return named(getitem(x, (*before, _require_integers(index, "index_select"))), name)


def gather(x: Tensor, index: Tensor, axis: int | None = None, name: str | None = None) -> Tensor:
    """As `index_select`. A column of indices counts as a vector."""
    is_column = require_tensor(index, "gather").shape[1:] == [1]
    if index.ndim > 1 and not is_column:
        raise ValueError(f"gather needs a vector of indices, not {index._spec()}. Use take_along_axis.")
    return index_select(x, flatten(index) if is_column else index, 0 if axis is None else axis, name)


def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """For each position on the other axes, the values of `arr` at `indices` along `axis`."""
    if require_tensor(arr, "take_along_axis").ndim != _require_integers(indices, "take_along_axis").ndim:
        raise ValueError(f"take_along_axis needs equally many axes, not {arr._spec()} and {indices._spec()}.")
    along, lengths = as_axis(axis, arr.ndim), (arr if broadcast else indices).shape
    grids = [
        indices if each == along else with_shape(arange(length), [length] + [1] * (arr.ndim - 1 - each))
        for each, length in enumerate(lengths)
    ]
    return getitem(arr, tuple(grids))
