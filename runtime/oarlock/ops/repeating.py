"""Copies with elements repeated, reversed or rolled."""

from __future__ import annotations

import operator
from typing import Any

from ..core.dtypes import int64
from ..core.graph import Spec
from ..core.op import Kind, op
from ..core.place import Array, Namespace, refuse
from ..core.samples import Draw, Sample
from ..core.tensor import Tensor, require_tensor
from .casting import clone, named
from .indexing import getitem, index_select, require_indices, sliced
from .joining import concat
from .keywords import keywords
from .shapes import expand, flatten, stretched, with_shape
from .specs import as_ints, axis_of

__all__ = ["flip", "repeat_interleave", "roll"]


def flip(x: Tensor, axis: Any, name: str | None = None) -> Tensor:
    """A copy with the order reversed along one or more axes."""
    axes = [axis_of(x, each, "flip") for each in as_ints(axis)]
    if len(set(axes)) != len(axes):
        raise ValueError(f"flip got the axes {axis}, which name one axis of {x._spec()} twice.")
    key = tuple(slice(None, None, -1 if each in axes else 1) for each in range(require_tensor(x, "flip").ndim))
    return named(clone(getitem(x, key)), name)


@keywords(input="x", dims="axis")
def roll(x: Tensor, shifts: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """Shift along some axes, or through all elements in order. What leaves at one end comes in at the other."""
    steps, axes = as_ints(shifts), () if axis is None else as_ints(axis)
    if len(steps) != max(len(axes), 1):
        raise ValueError(f"roll needs one shift for each axis, but got shifts={list(steps)} and axis={axis}.")
    if not axes or require_tensor(x, "roll").ndim == 0:
        return named(with_shape(roll(flatten(x), steps, axes or 0), x._data.shape), name)
    for step, each in zip(steps, axes, strict=True):
        along = axis_of(x, each, "roll")
        cut = -step % max(x._data.shape[along], 1)
        x = concat([sliced(x, along, cut, None), sliced(x, along, None, cut)], along)
    return named(x, name)


@op(
    infer=lambda repeats, *, total: Spec((total,), int64),
    kind=Kind.OPAQUE,
    samples=[Sample(Draw((3,), "int64", 2, 3), total=6)],
)
def _repeated_positions(xp: Namespace, repeats: Array, *, total: int) -> Array:
    refuse(repeats < 0, "An element cannot be repeated {} times.", repeats)
    count = repeats.sum(keepdims=True)
    refuse(count != total, f"The repeats add up to {{}}, but output_size is {total}.", count)
    return xp.searchsorted(xp.cumsum(repeats, dtype=int64), xp.arange(total), "right").astype(int64, copy=False)


@keywords(input="x", dim="axis")
def repeat_interleave(
    x: Tensor,
    repeats: int | Tensor,
    axis: int | None = None,
    name: str | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each slice along an axis, or each element, in its place. A tensor gives a count for each.

    `output_size` is the sum of those counts. With it, they need not be read on the host.
    """
    if axis is None or require_tensor(x, "repeat_interleave").ndim == 0:
        x, axis = flatten(x), axis or 0
    along = axis_of(x, axis, "repeat_interleave")
    before, length, after = x._data.shape[:along], x._data.shape[along], x._data.shape[along + 1 :]
    if isinstance(repeats, Tensor):
        if require_indices(repeats, "repeat_interleave")._data.shape not in ((), (1,), (length,)):
            raise ValueError(
                f"repeat_interleave needs one count, or one for each of the {length} slices along axis {along} of "
                f"{x._spec()}, but got {repeats._spec()}."
            )
        counts = stretched(repeats, (length,))
        total = int(counts.sum()) if output_size is None else operator.index(output_size)
        return index_select(x, _repeated_positions(counts, total=total), along, name)
    count = operator.index(repeats)
    if count < 0 or output_size not in (None, length * count):
        raise ValueError(
            f"repeat_interleave got repeats={count} and output_size={output_size} for an axis of length {length}. "
            "The count must be 0 or more, and output_size, if given, the length of the result."
        )
    copies = expand(with_shape(x, (*before, length, 1, *after)), (*before, length, count, *after))
    return named(with_shape(copies, (*before, length * count, *after)), name)
