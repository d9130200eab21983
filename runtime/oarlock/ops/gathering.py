"""Read the elements that ranges, indices or a mask pick."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence
from typing import Any

from ..core.dtypes import bool_
from ..core.graph import Shape
from ..core.tensor import Tensor, require_tensor
from .casting import named
from .indexing import (
    _getitem,
    getitem,
    key_for,
    require_indices,
    sliced,
    take_along_axis,
)
from .joining import unbind
from .keywords import keywords
from .shapes import common_shape, expand, flatten, stretched
from .specs import as_ints, axis_of

__all__ = ["gather_nd", "index_sample", "masked_select", "narrow", "slice", "strided_slice"]


def _ranges(x: Tensor, axes: Sequence[int], caller: str, *bounds: Any) -> Tensor:
    listed, columns = [axis_of(x, axis, caller) for axis in as_ints(axes)], [list(as_ints(each)) for each in bounds]
    if {len(set(listed)), *map(len, columns)} != {len(listed)}:
        raise ValueError(
            f"{caller} needs one start and one end for each of some distinct axes, "
            f"but got {' and '.join(map(str, columns))} for the axes {listed}."
        )
    ranges = dict(zip(listed, map(builtins.slice, *columns), strict=True))
    return getitem(x, tuple(ranges.get(axis, builtins.slice(None)) for axis in range(x.ndim)))


def slice(input: Tensor, axes: Sequence[int], starts: Any, ends: Any) -> Tensor:
    """A view of a range along each of `axes`. The ends work as in Python's slices."""
    return _ranges(input, axes, "slice", starts, ends)


def strided_slice(
    x: Tensor, axes: Sequence[int], starts: Any, ends: Any, strides: Any, name: str | None = None
) -> Tensor:
    """As `slice`, with a step along each axis."""
    return named(_ranges(x, axes, "strided_slice", starts, ends, strides), name)


def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """A view of `length` slices along an axis, from `start` on."""
    along, first = axis_of(input, dim, "narrow"), operator.index(start)
    room = input._data.shape[along] if input.ndim else -1
    first += room if first < 0 else 0
    if not 0 <= first <= first + length <= room:
        raise ValueError(
            f"narrow cannot take {length} slices from {int(start)} on along axis {dim} of {input._spec()}."
        )
    return sliced(input, along, first, first + length)


@keywords(out=True, input="x")
def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """A vector of the elements where `mask` holds, once both are broadcast."""
    if require_tensor(mask, "masked_select").dtype != bool_:
        raise TypeError(f"masked_select needs a bool mask, not {mask._spec()}. Compare it, e.g. with != 0.")
    shape = common_shape("masked_select", require_tensor(x, "masked_select").shape, mask.shape)
    return named(getitem(flatten(stretched(x, shape)), flatten(stretched(mask, shape))), name)


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """From each row of a matrix, the elements that the same row of `index` names."""
    if require_tensor(x, "index_sample").ndim != 2 or require_indices(index, "index_sample").shape[:-1] != x.shape[:1]:
        raise ValueError(
            f"index_sample needs two matrices with equally many rows, not {x._spec()} and {index._spec()}."
        )
    return take_along_axis(x, index, 1)


def coordinates(index: Tensor, shape: Shape, caller: str) -> tuple[list[Tensor], Shape]:
    """The indices for each axis, which lie along the last axis of `index`, and the shape that they pick."""
    if not require_indices(index, caller).ndim or index.shape[-1] > len(shape):
        raise ValueError(
            f"{caller} cannot use {index._spec()} as positions in the shape {list(shape)}. "
            f"Its last axis holds the coordinates, so its length must be at most {len(shape)}."
        )
    return unbind(index, -1), index._data.shape[:-1] + shape[index.shape[-1] :]


def gather_nd(x: Tensor, index: Tensor, name: str | None = None) -> Tensor:
    """The elements or slices of `x` at the coordinates that lie along the last axis of `index`."""
    found, shape = coordinates(index, require_tensor(x, "gather_nd")._data.shape, "gather_nd")
    return named(_getitem(x, *found, key=key_for(len(found))) if found else expand(x, shape), name)
