"""Join tensors along an axis, and cut them apart."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.graph import Shape, Spec
from ..core.lengths import is_always
from ..core.mode import mode
from ..core.op import REGISTRY, Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from .casting import clone, named
from .keywords import keywords
from .shapes import all_named, with_shape
from .specs import as_ints, axis_of

__all__ = ["cat", "chunk", "concat", "hstack", "split", "stack", "unbind", "unstack", "vstack"]


def _with_length(x: Spec, axis: int, length: int) -> Spec:
    return Spec((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype)


def _joined(*parts: Spec, axis: int, lengths: Shape) -> Spec:
    if any(_with_length(part, axis, 0) != _with_length(parts[0], axis, 0) for part in parts):
        raise ValueError(f"the tensors must have one dtype, and one shape apart from axis {axis}.")
    return _with_length(parts[0], axis, sum(lengths))


@op(infer=_joined, kind=Kind.OPAQUE, samples=[Sample(floats(2, 1), floats(2, 3), axis=1, lengths=(1, 3))])
def _concat(xp: Namespace, *parts: Array, axis: int, lengths: Shape) -> Array:
    return xp.concatenate(parts, axis, dtype=parts[0].dtype, casting="no")


@_concat.gradient("parts")
def _(dy: Tensor, axis: int, lengths: Shape) -> list[Tensor]:
    return _split(dy, axis=axis, lengths=lengths)


@op(
    infer=lambda x, *, axis, lengths: [_with_length(x, axis, length) for length in lengths],
    kind=Kind.OPAQUE,
    samples=[Sample(floats(2, 5), axis=1, lengths=(2, 0, 3)), Sample(floats(2), axis=0, lengths=(2,))],
)
def _split(xp: Namespace, x: Array, *, axis: int, lengths: Shape) -> list[Array]:
    before, order = (slice(None),) * axis, "K" if xp is np else "C"  # Only the host can hide a layout.
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [x[(*before, slice(start, stop))].copy(order) for start, stop in bounds]


@_split.gradient("x")
def _(dy: Tensor | list[Tensor], axis: int, lengths: Shape) -> Tensor:
    return dy if isinstance(dy, Tensor) else _concat(*dy, axis=axis, lengths=lengths)


def _stacked(*parts: Spec, axis: int) -> Spec:
    if parts.count(parts[0]) < len(parts):
        raise ValueError("the tensors must have one shape and one dtype.")
    shape, dtype = parts[0]
    return Spec((*shape[:axis], len(parts), *shape[axis:]), dtype)


def _stack_row_major(*parts: Array, axis: int) -> Array | None:
    """NumPy's result follows the layout of the parts, and the reshape that usually comes next would copy it again."""
    shape, dtype = parts[0].shape, parts[0].dtype
    result = np.empty((*shape[:axis], len(parts), *shape[axis:]), dtype)
    before: tuple[Any, ...] = (slice(None),) * axis
    for position, part in enumerate(parts):
        if part.shape != shape or part.dtype != dtype:
            return None
        result[(*before, position)] = part
    return result


@op(
    infer=_stacked,
    kind=Kind.OPAQUE,
    kernel=_stack_row_major,
    samples=[Sample(floats(2, 3), floats(2, 3), axis=1), Sample(floats(), axis=0)],
)
def _stack(xp: Namespace, *parts: Array, axis: int) -> Array:
    return xp.stack(parts, axis, dtype=parts[0].dtype, casting="no")


@_stack.gradient("parts")
def _(dy: Tensor, axis: int) -> list[Tensor]:
    return _unbind(dy, axis=axis)


@op(
    infer=lambda x, *, axis: [Spec(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)] * x.shape[axis],
    kind=Kind.VIEW,
    precision=Precision.KEEP,
    samples=[Sample(floats(2, 3), axis=1), Sample(floats(1), axis=0)],
)
def _unbind(xp: Namespace, x: Array, *, axis: int) -> list[Array]:
    rows = x.transpose(axis, *range(axis), *range(axis + 1, x.ndim))
    return [rows[row, ...] for row in range(len(rows))]


@_unbind.gradient("x")
def _(dy: Tensor | list[Tensor], axis: int) -> Tensor:
    return _stack(*([dy] if isinstance(dy, Tensor) else dy), axis=axis)


def _require_list(x: Sequence[Tensor], caller: str) -> None:
    if not isinstance(x, list | tuple) or not x:
        raise ValueError(f"{caller} takes a list of one or more tensors.")
    for part in x:
        require_tensor(part, caller)


def _cut_axis(x: Tensor, axis: int | Tensor, caller: str) -> int:
    if require_tensor(x, caller).ndim == 0:
        raise ValueError(f"{caller} needs an axis, and a 0-d tensor has none. Use stack, or reshape it to [1].")
    return axis_of(x, axis, caller)


@keywords(out=True, tensors="x", dim="axis")
def concat(x: Sequence[Tensor], axis: int | Tensor = 0, name: str | None = None) -> Tensor:
    """Join tensors along an axis that they have."""
    _require_list(x, "concat")
    if len({part.ndim for part in x}) > 1:
        raise ValueError(f"concat needs tensors with equally many axes, not {[part.shape for part in x]}.")
    along = _cut_axis(x[0], axis, "concat")
    return named(_concat(*x, axis=along, lengths=tuple(part._data.shape[along] for part in x)), name)


cat = concat


@keywords(out=True, tensors="x", dim="axis")
def stack(x: Sequence[Tensor], axis: int | None = 0, name: str | None = None) -> Tensor:
    """Join tensors of one shape along a new axis."""
    _require_list(x, "stack")
    return named(_stack(*x, axis=axis_of(x[0], 0 if axis is None else axis, "stack", added=1)), name)


def _with_axes(x: Sequence[Tensor], ndim: int, caller: str) -> list[Tensor]:
    _require_list(x, caller)
    return [part if part.ndim >= ndim else with_shape(part, [1] * (ndim - part.ndim) + part.shape) for part in x]


def hstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Join along the second axis, or end to end if they are vectors."""
    parts = _with_axes(x, 1, "hstack")
    return concat(parts, min(parts[0].ndim - 1, 1), name)


def vstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Join along the first axis. Vectors count as rows."""
    return concat(_with_axes(x, 2, "vstack"), 0, name)


def split(x: Tensor, num_or_sections: Any, axis: int | Tensor = 0, name: str | None = None) -> list[Tensor]:
    """Cut into a number of equal parts, or into parts of the given lengths, one of which may be -1."""
    along = _cut_axis(x, axis, "split")
    total = x.shape[along]
    if isinstance(num_or_sections, list | tuple):
        given = as_ints(num_or_sections)
        lengths = tuple(total - sum(given) - 1 if is_always(length, -1) else length for length in given)
        fits = sum(is_always(length, -1) for length in given) <= 1
    else:
        count = operator.index(num_or_sections)
        lengths, fits = (total // max(count, 1),) * count, count > 0
    if not fits or sum(lengths) != total or not lengths or any(length < 0 for length in lengths):
        raise ValueError(
            f"split cannot cut axis {along} of {x._spec()} by {num_or_sections}. "
            f"Give a count that divides {total}, or lengths that add up to it."
        )
    return all_named(_split(x, axis=along, lengths=lengths), name)


@keywords(input="x", dim="axis")
def chunk(x: Tensor, chunks: int, axis: int | Tensor = 0, name: str | None = None) -> list[Tensor]:
    """Cut into `chunks` equal parts."""
    return split(x, chunks, axis, name)


@keywords(dim="axis")
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """The slices along an axis, without that axis. They are views."""
    along = _cut_axis(input, axis, "unbind")
    parts = _unbind(input, axis=along) if input._data.shape[along] else []
    if parts and parts[0]._version is not None and mode.grad_enabled:
        # Each is taken again alone, if a write calls for that.
        index, before = REGISTRY["getitem"], (slice(None),) * along
        for position, part in enumerate(parts):
            parts[0]._version.note_view(part, input, index, {"key": (*before, position, ...)})
    return parts


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Copies of the slices along an axis. `num`, if given, must be their number."""
    along = _cut_axis(x, axis, "unstack")
    if num is not None and num != x.shape[along]:
        raise ValueError(f"unstack got num={num}, but axis {axis} of {x._spec()} has another length. Leave num out.")
    return [clone(part) for part in unbind(x, along)]
