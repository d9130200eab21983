"""Copies of a tensor with values put where indices or a mask say. Where an index repeats, the last write wins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.dtypes import DType, bool_, is_floating
from ..core.graph import Shape
from ..core.op import Kind, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, indices, positives
from ..core.tensor import Tensor, require_tensor
from .casting import Number, Operand, astype, named, require_one_dtype
from .creation import constant
from .gathering import coordinates
from .indexing import (
    Key,
    _getitem,
    _locate,
    _scatter_into_zeros,
    _setitem,
    as_values_for,
    as_vector,
    getitem,
    grids_along,
    key_along,
    key_for,
    require_indices,
    sliced,
    split_index,
)
from .keywords import axis_first, keywords, written_out
from .logic import equal, where
from .shapes import common_shape, flatten, stretched, with_shape
from .specs import as_ints, axis_of, like_input

__all__ = [
    "index_add",
    "index_fill",
    "index_put",
    "masked_fill",
    "put_along_axis",
    "scatter",
    "scatter_add",
    "scatter_nd",
    "scatter_nd_add",
]


def masked_fill(x: Tensor, mask: Tensor, value: Operand, name: str | None = None) -> Tensor:
    """`value` where `mask` is other than 0, and `x` elsewhere."""
    values = as_values_for(require_tensor(x, "masked_fill"), value)
    common_shape("masked_fill", x.shape, require_tensor(mask, "masked_fill").shape, values.shape)
    return named(where(astype(mask, bool_), values, x), name)


def index_fill(x: Tensor, index: Tensor, axis: int, value: Number | Tensor, name: str | None = None) -> Tensor:
    """`x` with the slices that `index_select` reads set to one value."""
    key, values = key_along(axis_of(x, axis, "index_fill")), with_shape(as_values_for(x, value), ())
    return named(_setitem(x, values, as_vector(index, "index_fill"), key=key), name)


def index_put(
    x: Tensor, indices: Sequence[Tensor], value: Operand, accumulate: bool = False, name: str | None = None
) -> Tensor:
    """`x` with `x[indices]` set to `value`, or with `accumulate` increased by it."""
    (tensors, key), values = split_index(require_tensor(x, "index_put"), tuple(indices)), as_values_for(x, value)
    if accumulate:
        return named(x + _scatter_into_zeros(values, *tensors, key=key, shape=x._data.shape), name)
    return named(_setitem(x, values, *tensors, key=key), name)


def _require_shape(values: Tensor, shape: Shape, caller: str) -> Tensor:
    if require_tensor(values, caller)._data.shape != shape:
        raise ValueError(f"{caller} needs values of shape {list(shape)} for these indices, not {values._spec()}.")
    return values


def _summed_at(index: Tensor, updates: Tensor, shape: Shape, caller: str) -> Tensor:
    found, picked = coordinates(index, shape, caller)
    _require_shape(updates, picked, caller)
    if not found:  # With no coordinates, each update covers the whole.
        return astype(with_shape(updates, (math.prod(index.shape[:-1]), *shape)).sum(0), updates.dtype)
    return _scatter_into_zeros(updates, *found, key=key_for(len(found)), shape=shape)


def scatter_nd(index: Tensor, updates: Tensor, shape: Any, name: str | None = None) -> Tensor:
    """`scatter_nd_add` on zeros of the given shape."""
    return named(_summed_at(index, updates, as_ints(shape), "scatter_nd"), name)


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: str | None = None) -> Tensor:
    """`x` with `updates` added at the places that `gather_nd` reads."""
    require_one_dtype("scatter_nd_add", x, updates)
    return named(x + _summed_at(index, updates, x._data.shape, "scatter_nd_add"), name)


def _add_with_axis_first(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1, out: Tensor | None = None
) -> Tensor:
    return written_out(index_add(input, index, dim, source, alpha), out)


@axis_first(keywords(value="source")(_add_with_axis_first))
@keywords(out=True, input="x", dim="axis", source="value")
def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: Number = 1, name: str | None = None) -> Tensor:
    """`x` with `alpha * value` added to the slices that `index_select` reads."""
    require_one_dtype("index_add", x, value)
    along, shape, picks = axis_of(x, axis, "index_add"), x._data.shape, as_vector(index, "index_add")
    _require_shape(value, shape[:along] + picks._data.shape + shape[along + 1 :], "index_add")
    scaled = value if alpha == 1 else astype(value * alpha, value.dtype)
    return named(x + _scatter_into_zeros(scaled, picks, key=key_along(along), shape=shape), name)


def _scatter_with_axis_first(
    input: Tensor, dim: int, index: Tensor, src: Operand, reduce: str | None = None, out: Tensor | None = None
) -> Tensor:
    return written_out(put_along_axis(input, index, src, dim, reduce or "assign", broadcast=False), out)


@axis_first(keywords(value="src")(_scatter_with_axis_first))
def scatter(
    x: Tensor,
    index: Tensor,
    updates: Tensor,
    overwrite: bool = True,
    name: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`x` with the rows at `index` replaced. Without `overwrite`, the updates for one row are summed.

    `scatter(x, axis, index, src, reduce)` is `put_along_axis`.
    """
    require_one_dtype("scatter", x, updates)
    rows = as_vector(index, "scatter")
    if rows.ndim and updates.ndim and len(updates) > len(rows):
        updates = sliced(updates, 0, None, len(rows))
    _require_shape(updates, rows._data.shape + x._data.shape[1:], "scatter")
    result = _combined(x, updates, [rows], "assign" if overwrite else "add", include_self=False)
    return written_out(named(result, name), out)


def _fold_on_host(x: Array, values: Array, *index: Array, key: Key, how: str) -> Array:
    result = x.copy()
    getattr(np, how).at(*_locate(result, index, key), values)
    return result


@op(
    kernel=_fold_on_host,
    infer=like_input,
    kind=Kind.OPAQUE,
    samples=[
        Sample(positives(3), positives(6), indices(6, below=2), key=key_for(1), how=how)
        for how in ("multiply", "maximum", "minimum")
    ],
)
def _fold(xp: Namespace, x: Array, values: Array, *index: Array, key: Key, how: str) -> Array:
    """A copy of `x` with `values` folded in at the indices, by the array library's function `how`."""
    # CuPy's `at` lacks products. So sort by place, and fold each run of one place in steps that double.
    view, at = _locate(xp.arange(x.size).reshape(x.shape), index, key)
    places, combine, result = view[at].reshape(-1), getattr(xp, how), x.flatten()
    order = xp.argsort(places)
    places, folded = places[order], values.reshape(-1)[order]
    for step in (1 << bit for bit in range(len(places).bit_length())):
        later = folded[step:]
        later[...] = xp.where(places[step:] == places[:-step], combine(later, folded[:-step]), later)
    result[places] = combine(result[places], folded[xp.searchsorted(places, places, "right") - 1])
    return result.reshape(x.shape)


def _share_of_each_tie(dy: Tensor, x: Tensor, won: Tensor, out: Tensor, index: Sequence[Tensor], key: Key) -> Tensor:
    ties = _scatter_into_zeros(astype(won, dy.dtype), *index, key=key, shape=x._data.shape)
    ties = ties + astype(equal(x, out), dy.dtype)
    return dy / where(equal(ties, 0), 1, ties)  # A NaN ties with nothing.


@_fold.gradient("x")
def _(dy: Tensor, x: Tensor, values: Tensor, index: Sequence[Tensor], out: Tensor, key: Key, how: str) -> Tensor:
    if how == "multiply":
        return _fold(dy, values, *index, key=key, how=how)
    won = equal(values, _getitem(out, *index, key=key))
    return where(equal(x, out), _share_of_each_tie(dy, x, won, out, index, key), 0)


@_fold.gradient("values")
def _(dy: Tensor, x: Tensor, values: Tensor, index: Sequence[Tensor], out: Tensor, key: Key, how: str) -> Tensor:
    if how != "multiply":
        won = equal(values, _getitem(out, *index, key=key))
        return where(won, _getitem(_share_of_each_tie(dy, x, won, out, index, key), *index, key=key), 0)
    # The product of the other factors, without dividing by a zero.
    is_zero = astype(equal(values, 0), values.dtype)
    factors = values + is_zero
    zeros = _getitem(_scatter_into_zeros(is_zero, *index, key=key, shape=x._data.shape), *index, key=key)
    product = _getitem(_fold(dy * x, factors, *index, key=key, how=how), *index, key=key)
    return where(equal(zeros, is_zero), product / factors, 0)


_FOLDS = {"mul": "multiply", "multiply": "multiply", "amax": "maximum", "amin": "minimum"}
_REDUCTIONS = ("assign", "add", "mean", *_FOLDS)


def _neutral(reduce: str, dtype: DType) -> Number:
    if reduce not in ("amax", "amin"):
        return int(reduce in _FOLDS)
    lowest, highest = (-math.inf, math.inf) if is_floating(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if reduce == "amax" else highest


def _combined(x: Tensor, values: Tensor, index: Sequence[Tensor], reduce: str, include_self: bool) -> Tensor:
    key = key_for(len(index))
    if reduce == "assign":
        return _setitem(x, values, *index, key=key)
    start = (
        x if include_self else _setitem(x, constant((), _neutral(reduce, x.dtype), x.dtype, x.place), *index, key=key)
    )
    if reduce in _FOLDS:
        return _fold(start, values, *index, key=key, how=_FOLDS[reduce])
    total = start + _scatter_into_zeros(values, *index, key=key, shape=x._data.shape)
    if reduce == "add":
        return total
    ones, each = (constant(tensor._data.shape, 1, total.dtype, x.place) for tensor in (x, values))
    counts = _combined(ones, each, index, "add", include_self)
    return total / counts if is_floating(x.dtype) else total // counts


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Operand,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """`arr` with `values` put at the places that `take_along_axis` reads.

    `reduce` says how the values for one place combine: "assign", "add", "mul", "mean", "amax" or "amin".
    With `include_self`, the one that was there takes part.
    """
    along, own = axis_of(arr, axis, "put_along_axis"), arr._data.shape
    shape, new = require_indices(indices, "put_along_axis")._data.shape, as_values_for(arr, values)
    if reduce not in _REDUCTIONS:
        raise ValueError(f"put_along_axis has no reduce={reduce!r}. Use one of: {', '.join(_REDUCTIONS)}.")
    if len(shape) != len(own) or any(shape[each] > own[each] for each in range(len(own)) if each != along):
        raise ValueError(
            f"put_along_axis cannot use indices {indices._spec()} on {arr._spec()}. "
            f"They need equally many axes, and apart from axis {axis} lengths that are no greater."
        )
    if not own:
        return with_shape(put_along_axis(flatten(arr), flatten(indices), new, 0, reduce, include_self), ())
    if broadcast and shape[along] <= own[along]:  # Paddle leaves more indices than places as they are.
        shape = common_shape("put_along_axis", shape, (*own[:along], shape[along], *own[along + 1 :]))
    elif not broadcast and new.ndim == len(shape):
        new = getitem(new, tuple(map(slice, shape)))
    if common_shape("put_along_axis", new.shape, shape) != shape:
        raise ValueError(f"put_along_axis needs values that broadcast to {list(shape)}, not {new._spec()}.")
    return _combined(arr, stretched(new, shape), grids_along(indices, along, shape, arr.place), reduce, include_self)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`put_along_axis` that adds, and does not broadcast."""
    return put_along_axis(input, index, src, dim, "add", broadcast=False)
