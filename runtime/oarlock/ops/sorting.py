"""Order values, and look them up. NaN counts as the largest value, and equal values keep their order."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import DTypeLike, as_dtype, float32, float64, int32, int64
from ..core.graph import Spec
from ..core.op import Kind, Precision, depends_on_values, op
from ..core.place import CPU, Array, Namespace, moved
from ..core.samples import Sample, floats, indices
from ..core.tensor import Tensor, require_tensor
from .casting import astype, named
from .creation import constant
from .indexing import _scatter_into_zeros, index_select, key_for, require_indices, take_along_axis
from .keywords import keywords, written_out
from .shapes import flatten
from .specs import axis_of

__all__ = ["argsort", "bincount", "bucketize", "searchsorted", "sort", "topk", "unique"]


def _select_few(x: Array, *, axis: int, descending: bool, count: int) -> Array | None:
    """Sort only the values that are wanted, unless a tie or a NaN makes it matter which the partition took."""
    length = x.shape[axis]
    if not 0 < count * 8 <= length or x.size < 2048:
        return None
    rows = np.moveaxis(x, axis, -1)
    edge = length - count if descending else count - 1
    limit = np.partition(rows, edge)[..., edge, None]
    wanted = ~(rows < limit if descending else rows > limit)
    if np.count_nonzero(wanted) != limit.size * count:
        return None
    chosen = (np.flatnonzero(wanted) % length).reshape(*rows.shape[:-1], count)
    order = _order.reference(np, np.take_along_axis(rows, chosen, -1), axis=-1, descending=descending, count=count)
    return np.moveaxis(np.take_along_axis(chosen, order, -1), -1, axis)


@op(
    infer=lambda x, *, axis, descending, count: Spec((*x.shape[:axis], count, *x.shape[axis + 1 :]), int64),
    kind=Kind.OPAQUE,
    precision=Precision.KEEP,
    samples=[
        Sample(indices(2, 9, below=3), axis=1, descending=True, count=9),
        Sample(floats(600, 4), axis=0, descending=True, count=3),
        Sample(floats(4, 600), axis=1, descending=False, count=3),
    ],
    kernel=_select_few,
)
def _order(xp: Namespace, x: Array, *, axis: int, descending: bool, count: int) -> Array:
    """The positions of the first `count` values in sorted order."""
    if descending:  # Negating would misplace NaN, and unsigned or lowest integers.
        order = x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = xp.argsort(x, axis, kind="stable")
    return xp.ascontiguousarray(order[(slice(None),) * (axis % x.ndim) + (slice(count),)], int64)


def _ranked(x: Tensor, axis: int, descending: bool, count: int | None, caller: str) -> Tensor:
    along = axis_of(x, axis, caller)
    length = x._data.shape[along] if x.ndim else 1
    if count is not None and not 0 <= count <= length:
        raise ValueError(f"{caller} cannot take {count} values along axis {axis} of {x._spec()}. Use k <= {length}.")
    if not x.ndim:
        return constant((), 0, int64, x.place)
    return _order(x, axis=along, descending=bool(descending), count=length if count is None else count)


@keywords(input="x", dim="axis")
def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None
) -> Tensor:
    """The positions that put `x` in order along an axis. It is stable whatever `stable` says."""
    return named(_ranked(x, axis, descending, None, "argsort"), name)


def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None) -> Tensor:
    """The values in order along an axis. It is stable whatever `stable` says."""
    return named(take_along_axis(x, _ranked(x, axis, descending, None, "sort"), axis), name)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


@keywords(input="x", dim="axis")
def topk(
    x: Tensor,
    k: int | Tensor,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
    *,
    out: tuple[Tensor, Tensor] | None = None,
) -> TopK:
    """The `k` largest or smallest values along an axis, and their positions. In order whatever `sorted` says."""
    along = -1 if axis is None else axis
    order = _ranked(x, along, largest, operator.index(k), "topk")
    values_out, order_out = (None, None) if out is None else out
    return TopK(written_out(named(take_along_axis(x, order, along), name), values_out), written_out(order, order_out))


@op(
    infer=depends_on_values,
    kind=Kind.OPAQUE,
    precision=Precision.KEEP,
    samples=[Sample(indices(9, below=4), axis=0), Sample(indices(2, 9, below=2), axis=1)],
)
def _distinct(xp: Namespace, x: Array, *, axis: int) -> list[Array]:
    """Where each distinct slice first occurs, which of them each slice is, and how often each occurs."""
    if x.ndim > 1 and xp is not np:  # CuPy would compare the slices in Python, waiting each time.
        return [xp.asarray(part) for part in _distinct.reference(np, moved(x, CPU), axis=axis)]
    _, *found = xp.unique(x, True, True, True, axis if x.ndim > 1 else None, equal_nan=False)
    return [part.reshape(-1).astype(int64) for part in found]


def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
    name: str | None = None,
) -> Any:
    """The distinct elements, or slices along an axis, as a constant. In order whatever `sorted` says.

    If asked, they are followed by where each first occurs, which of them each element is, and their counts.
    """
    if as_dtype(dtype) not in (int32, int64):
        raise TypeError(f"unique gives its indices as int32 or int64, not {as_dtype(dtype)}.")
    along = 0 if axis is None else axis_of(x, axis, "unique")
    source = (flatten(x) if axis is None or not x.ndim else x).detach()
    found = _distinct(source, axis=along)
    values = index_select(source, found[0], along, name)
    asked = (return_index, return_inverse, return_counts)
    extras = [astype(part, dtype) for part, wanted in zip(found, asked, strict=True) if wanted]
    return (values, *extras) if extras else values


def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0, name: str | None = None) -> Tensor:
    """How often each number from 0 up occurs in a vector, or the sum of its weights, as a constant."""
    if require_indices(x, "bincount").ndim != 1:
        raise ValueError(f"bincount takes a vector, not {x._spec()}. Flatten it first.")
    if weights is None:
        weights = constant(x._data.shape, 1, int64, x.place)
    elif require_tensor(weights, "bincount").shape == x.shape:
        weights = astype(weights.detach(), float32 if weights.dtype == float32 else float64)
    else:
        raise ValueError(f"bincount needs one weight for each number of {x._spec()}, not {weights._spec()}.")
    lowest, highest = (int(x.min()), int(x.max())) if len(x) else (0, -1)
    if min(lowest, operator.index(minlength)) < 0:
        raise ValueError(f"bincount takes no negative number or minlength, but got {min(lowest, int(minlength))}.")
    shape = (max(highest + 1, operator.index(minlength)),)
    return named(_scatter_into_zeros(weights, x, key=key_for(1), shape=shape), name)


@op(
    infer=lambda sequence, values, *, right: Spec(values.shape, int64),
    kind=Kind.OPAQUE,
    precision=Precision.KEEP,
    samples=[Sample(floats(1), floats(2, 3), right=True), Sample(floats(2, 1), floats(2, 3), right=False)],
)
def _insertion_points(xp: Namespace, sequence: Array, values: Array, *, right: bool) -> Array:
    if sequence.ndim == 1:
        return xp.searchsorted(sequence, values, "right" if right else "left").astype(int64)
    # A binary search in all rows at once, which settles one bit of each answer at a time.
    length, found = sequence.shape[-1], xp.zeros(values.shape, int64)
    for bit in reversed(range(length.bit_length())):
        trial = xp.minimum(found + (1 << bit), length)
        last = xp.take_along_axis(sequence, trial - 1, -1)
        is_before = (last <= values) | (values != values) if right else ~(last >= values) & (last == last)
        found = xp.where(is_before, trial, found)
    return found


@keywords(out=True, input="values")
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in a sorted vector, or in its own row of several: before equal ones, or after.

    `side="right"` stands for `right=True`. `sorter` holds the positions that sort a sequence which is not.
    """
    rows, given = require_tensor(sorted_sequence, "searchsorted").shape, require_tensor(values, "searchsorted").shape
    if not rows or (len(rows) > 1 and rows[:-1] != given[:-1]):
        raise ValueError(
            f"searchsorted cannot look {values._spec()} up in {sorted_sequence._spec()}. "
            "The sequence must be a vector, or have the values' shape apart from the last axis."
        )
    if side not in (None, "left", "right"):
        raise ValueError(f"searchsorted takes side='left' or 'right', not {side!r}.")
    sequence = sorted_sequence if sorter is None else take_along_axis(sorted_sequence, sorter, -1)
    found = _insertion_points(sequence, values, right=bool(right) or side == "right")
    return named(astype(found, int32 if out_int32 else int64), name)


@keywords(out=True, input="x", boundaries="sorted_sequence")
def bucketize(
    x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False, name: str | None = None
) -> Tensor:
    """The bucket that each value falls into, between the boundaries in a sorted vector."""
    if require_tensor(sorted_sequence, "bucketize").ndim != 1:
        raise ValueError(f"bucketize needs a vector of boundaries, not {sorted_sequence._spec()}. Use searchsorted.")
    return searchsorted(sorted_sequence, x, out_int32, right, name)
