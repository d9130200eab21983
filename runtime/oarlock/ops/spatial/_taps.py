"""Primitives that work axis by axis from a table of the inputs that each output reads.

Weighted sums over such tables are average pooling, interpolation, padding from the edges and `unfold`.
Their gradient is the same sum over the transposed tables. The largest value is max pooling.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import int32
from ...core.graph import Shape, Spec
from ...core.op import Kind, op
from ...core.place import Array, Namespace
from ...core.samples import Sample, floats, indices
from ...core.tensor import Tensor
from ...kernels import taps as kernels


class Taps:
    """For one axis of `length` inputs: `sources[k, i]` is the k-th input of output i, or -1 for none.

    The tables depend on shapes alone. Their builders cache them, so each is sent to a device only once.
    """

    def __init__(self, length: int, sources: np.ndarray, weights: np.ndarray | None = None) -> None:
        if not len(sources):
            sources, weights = np.full((1, sources.shape[1]), -1), None
        self.length, self.count, self.sources = length, sources.shape[1], sources
        self.weights = None if weights is None else np.broadcast_to(weights, sources.shape)
        self._tables: dict[tuple[Namespace, Any], tuple[Array, Array, Array]] = {}

    @classmethod
    def spans(cls, length: int, starts: np.ndarray, ends: np.ndarray, weights: np.ndarray | None = None) -> Taps:
        """Output i reads those of `starts[i]:ends[i]` that exist."""
        starts, ends = np.clip(starts, 0, length), np.clip(ends, 0, length)
        sources = starts + np.arange((ends - starts).max(initial=0))[:, None]
        return cls(length, np.where(sources < ends, sources, -1), weights)

    @functools.cached_property
    def transposed(self) -> Taps:
        tap, output = np.nonzero(self.sources >= 0)
        order = np.argsort(self.sources[tap, output], kind="stable")
        tap, output = tap[order], output[order]
        source = self.sources[tap, output]
        slot = np.arange(len(source)) - np.searchsorted(source, source)
        sources = np.full((slot.max(initial=0) + 1, self.length), -1)
        sources[slot, source] = output
        if self.weights is None:
            return Taps(self.count, sources)
        weights = np.zeros(sources.shape)
        weights[slot, source] = self.weights[tap, output]
        return Taps(self.count, sources, weights)

    @functools.cached_property
    def is_identity(self) -> bool:
        is_unweighted = self.weights is None or bool((self.weights == 1).all())
        return is_unweighted and np.array_equal(self.sources, np.arange(self.length)[None])

    def tables(self, xp: Namespace, dtype: Any) -> tuple[Array, Array, Array]:
        """The flat sources, the positions in them that read nothing, and the weights, as arrays of `xp`."""
        if (xp, dtype) not in self._tables:
            flat, weights = self.sources.ravel(), None if self.weights is None else xp.asarray(self.weights, dtype)
            self._tables[xp, dtype] = xp.asarray(flat.clip(0)), xp.asarray(np.flatnonzero(flat < 0)), weights
        return self._tables[xp, dtype]

    def __repr__(self) -> str:
        return f"<{len(self.sources)} taps from {self.length} to {self.count}>"


def _gathered(xp: Namespace, x: Array, taps: Taps, axis: int, absent: Any) -> Array:
    """A fresh array in which the negative `axis` of `x` has become two: the taps, and then the outputs."""
    sources, missing, _ = taps.tables(xp, x.dtype)
    before, after = x.shape[:axis], x.shape[x.ndim + axis + 1 :]
    found = x.take(sources, axis) if taps.length else xp.empty((*before, len(sources), *after), x.dtype)
    if len(missing):
        found[(..., missing, *[slice(None)] * len(after))] = absent
    return found.reshape(*before, *taps.sources.shape, *after)


def _steps(taps: Sequence[Taps]) -> list[tuple[int, Taps]]:
    """The last axes and their tables. The very last is the slowest to pick from, so it sees the least data."""
    steps = [(axis, each) for axis, each in enumerate(taps, -len(taps)) if not each.is_identity]
    return steps[::-1] if taps[-1].count > taps[-1].length else steps


def _resampled(x: Spec, *, taps: Sequence[Taps]) -> Spec:
    return Spec((*x.shape[: -len(taps)], *(each.count for each in taps)), x.dtype)


_WINDOWS = (Taps(3, np.array([[0, 1], [1, 2]])), Taps(4, np.array([[0, 1, 3], [-1, 2, -1]])))
_BLEND = (Taps(3, np.array([[0, 0, 2, -1], [1, 0, -1, -1]]), np.array([[0.5], [-2.0]])),)
_on_windows = functools.partial(op, kind=Kind.OPAQUE, samples=[Sample(floats(2, 1, 3, 4), taps=_WINDOWS)])


@op(
    infer=_resampled,
    kind=Kind.OPAQUE,
    samples=[Sample(floats(2, 3, 4), taps=_WINDOWS), Sample(floats(2, 3), taps=_BLEND)],
    kernel=kernels.weighted,
    backward_kernel=kernels.backward,
)
def weighted_taps(xp: Namespace, x: Array, *, taps: Sequence[Taps]) -> Array:
    """The weighted sums along the last axes, with one table for each."""
    result = x
    for axis, each in _steps(taps):
        terms = _gathered(xp, result, each, axis, 0)
        if each.weights is not None:
            terms *= each.tables(xp, x.dtype)[2].reshape(*each.sources.shape, *[1] * (-axis - 1))
        result = terms.sum(axis - 1, dtype=x.dtype) if len(each.sources) > 1 else terms.squeeze(axis - 1)
    return x.copy() if result is x else result


@weighted_taps.gradient("x")
def _(dy: Tensor, taps: Sequence[Taps]) -> Tensor:
    return weighted_taps(dy, taps=tuple(each.transposed for each in taps))


@_on_windows(infer=_resampled, kernel=kernels.largest, backward_kernel=kernels.backward)
def largest_tap(xp: Namespace, x: Array, *, taps: Sequence[Taps]) -> Array:
    """The largest of what each output reads. The first such input gets the gradient."""
    result = x
    for axis, each in _steps(taps):
        result = _gathered(xp, result, each, axis, -math.inf).max(axis - 1)
    return x.copy() if result is x else result


@_on_windows(infer=lambda x, *, taps: Spec(_resampled(x, taps=taps).shape, int32), kernel=kernels.largest_positions)
def largest_tap_positions(xp: Namespace, x: Array, *, taps: Sequence[Taps]) -> Array:
    """Where in its flattened plane each `largest_tap` is, or -1 if it reads nothing."""
    # Unsigned, -1 is the last position of all. So the losers take it, and the smallest position wins.
    nowhere, plane = np.uint32(0xFFFFFFFF), x.shape[-len(taps) :]
    positions = xp.arange(math.prod(plane), dtype=np.uint32).reshape(plane)
    for axis, each in _steps(taps):
        values = _gathered(xp, x, each, axis, -math.inf)
        largest = values.max(axis - 1, keepdims=True)
        candidates = ((values != largest) & (values == values)) * nowhere
        candidates |= _gathered(xp, positions, each, axis, nowhere)
        x, positions = largest.squeeze(axis - 1), candidates.min(axis - 1)
    return xp.broadcast_to(positions, x.shape).astype(int32, order="C")


@largest_tap.gradient("x")
def _(dy: Tensor, x: Tensor, taps: Sequence[Taps]) -> Tensor:
    return _add_at_positions(dy, largest_tap_positions(x, taps=taps), plane=x._data.shape[2:])


def _flat_positions(xp: Namespace, positions: Array, plane_size: int) -> Array:
    """Into all planes laid end to end, after one spare element that stands for -1."""
    planes = positions.shape[:2]
    starts = xp.arange(math.prod(planes)).reshape(*planes, *[1] * (positions.ndim - 2)) * plane_size + 1
    return (positions + starts) * (positions >= 0)


@op(
    infer=lambda values, positions, *, plane: Spec((*values.shape[:2], *plane), values.dtype),
    kind=Kind.OPAQUE,
    samples=[Sample(floats(2, 2, 1, 3), indices(2, 2, 1, 3, below=4), plane=(2, 2))],
)
def _add_at_positions(xp: Namespace, values: Array, positions: Array, *, plane: Shape) -> Array:
    shape = (*values.shape[:2], *plane)
    result = xp.zeros(math.prod(shape) + 1, values.dtype)
    xp.add.at(result, _flat_positions(xp, positions, math.prod(plane)).ravel(), values.ravel())
    return result[1:].reshape(shape)


@_add_at_positions.gradient("values")
def _(dy: Tensor, positions: Tensor) -> Tensor:
    return _take_positions(dy, positions)


@op(
    infer=lambda x, positions: Spec(positions.shape, x.dtype),
    kind=Kind.OPAQUE,
    samples=[Sample(floats(2, 2, 2, 2), indices(2, 2, 1, 3, below=4))],
)
def _take_positions(xp: Namespace, x: Array, positions: Array) -> Array:
    flat = xp.concatenate([xp.zeros(1, x.dtype), x.ravel()])
    return flat.take(_flat_positions(xp, positions, math.prod(x.shape[2:])))


@_take_positions.gradient("x")
def _(dy: Tensor, positions: Tensor, x_shape: Shape) -> Tensor:
    return _add_at_positions(dy, positions, plane=x_shape[2:])
