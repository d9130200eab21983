"""Join tensors along an axis, and cut them apart."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from ..core.graph import Shape, Spec
from ..core.op import Kind, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from .casting import named
from .shapes import squeeze, unsqueeze
from .specs import as_axis, as_ints

__all__ = ["chunk", "concat", "split", "stack", "unbind"]


def _with_length(x: Spec, axis: int, length: int) -> Spec:
    return Spec((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype)


def _joined(*parts: Spec, axis: int, lengths: Shape) -> Spec:
    if len({_with_length(part, axis, 0) for part in parts}) > 1:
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
    return [part.copy() for part in xp.split(x, list(itertools.accumulate(lengths))[:-1], axis)]


@_split.gradient("x")
def _(dy: Tensor | list[Tensor], axis: int, lengths: Shape) -> Tensor:
    return dy if isinstance(dy, Tensor) else _concat(*dy, axis=axis, lengths=lengths)


def _require_list(x: Sequence[Tensor], caller: str) -> None:
    if not isinstance(x, list | tuple) or not x:
        raise ValueError(f"{caller} takes a list of one or more tensors.")
    if len({require_tensor(part, caller).ndim for part in x}) > 1:
        raise ValueError(f"{caller} needs tensors with equally many axes, not {[part.shape for part in x]}.")


def _cut_axis(x: Tensor, axis: int | Tensor, caller: str) -> int:
    if require_tensor(x, caller).ndim == 0:
        raise ValueError(f"{caller} needs an axis, and a 0-d tensor has none. Use stack, or reshape it to [1].")
    return as_axis(axis, x.ndim)


def concat(x: Sequence[Tensor], axis: int | Tensor = 0, name: str | None = None) -> Tensor:
    """Join tensors along an axis that they have."""
    _require_list(x, "concat")
    along = _cut_axis(x[0], axis, "concat")
    return named(_concat(*x, axis=along, lengths=tuple(part.shape[along] for part in x)), name)


def stack(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """Join tensors of one shape along a new axis."""
    _require_list(x, "stack")
    if any(part.shape != x[0].shape for part in x):
        raise ValueError(f"stack needs tensors of one shape, not {[part.shape for part in x]}.")
    return concat([unsqueeze(part, axis) for part in x], axis, name)


def split(x: Tensor, num_or_sections: Any, axis: int | Tensor = 0, name: str | None = None) -> list[Tensor]:
    """Cut into a number of equal parts, or into parts of the given lengths, one of which may be -1."""
    along = _cut_axis(x, axis, "split")
    total = x.shape[along]
    if isinstance(num_or_sections, list | tuple):
        given = as_ints(num_or_sections)
        lengths = tuple(total - sum(given) - 1 if length == -1 else length for length in given)
        fits = given.count(-1) <= 1
    else:
        count = operator.index(num_or_sections)
        lengths, fits = (total // max(count, 1),) * count, count > 0
    if not fits or sum(lengths) != total or min(lengths, default=-1) < 0:
        raise ValueError(
            f"split cannot cut axis {along} of {x._spec()} by {num_or_sections}. "
            f"Give a count that divides {total}, or lengths that add up to it."
        )
    parts = _split(x, axis=along, lengths=lengths)
    return [named(part, name and f"{name}_{index}") for index, part in enumerate(parts)]


def chunk(x: Tensor, chunks: int, axis: int | Tensor = 0, name: str | None = None) -> list[Tensor]:
    """Cut into `chunks` equal parts."""
    return split(x, chunks, axis, name)


def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """The slices along an axis, without that axis."""
    count = input.shape[_cut_axis(input, axis, "unbind")]
    return [squeeze(part, axis) for part in split(input, count, axis)] if count else []
