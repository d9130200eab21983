"""Memory whose axes lie in another order than they seem to.

In Paddle an op's result is row-major, and that decides which reshapes are views. Here it may lie in any order, such as
channels last, and still behaves as if it were row-major. A view that only row-major memory allows is taken of a twin: a
row-major copy. For as long as the twin lives, a write to either is copied to the other.
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Position(NamedTuple):
    """Where a view lies in a row-major array, counted in elements."""

    offset: int
    strides: list[int]


def row_major_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory to the innermost. One that takes no steps keeps its place."""
    order, varying = list(range(len(shape))), [axis for axis, n in enumerate(shape) if n > 1 and strides[axis]]
    for place, axis in zip(varying, sorted(varying, key=lambda axis: -abs(strides[axis])), strict=True):
        order[place] = axis
    return order


def order_of_result(shape: Sequence[int], operands: Sequence[Sequence[int]]) -> list[int]:
    """That of the first operand, given by its strides, that is not broadcast. Row-major if all are."""
    whole = (own for own in operands if all(stride or n <= 1 for n, stride in zip(shape, own, strict=True)))
    return memory_order(shape, next(whole, [0] * len(shape)))


def can_view(shape: Sequence[int], strides: Sequence[int], new_shape: Sequence[int]) -> bool:
    """Whether such memory can be shown in `new_shape`: each gap in it must fall between two of the new axes."""
    axes = [(length, stride) for length, stride in zip(shape, strides, strict=True) if length != 1]
    ends, size = set(itertools.accumulate(new_shape, operator.mul)), 1
    for (length, stride), (next_length, next_stride) in itertools.pairwise(axes):
        size *= length
        if stride != next_length * next_stride and size not in ends:
            return False
    return True


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _no_twin() -> None:
    return None


class HiddenLayout:
    """For `whole`, an op's result that is not row-major."""

    __slots__ = ("_twin", "_whole", "pinned")

    def __init__(self, whole: np.ndarray) -> None:
        self._whole = whole
        self._twin: Callable[[], np.ndarray | None] = _no_twin  # Later a weak reference.
        self.pinned: np.ndarray | None = None  # Keeps the twin alive, once its address has been given out.

    def position_of(self, view: np.ndarray) -> Position | None:
        """Where `view` would lie if the whole were row-major. None if it is just what it seems, as the twin is."""
        whole = self._whole
        if view is whole:
            return Position(0, row_major_strides(whole.shape))
        if view.itemsize != whole.itemsize or not np.may_share_memory(view, whole):
            return None
        axes = self._merged_axes()
        if any(stride <= 0 for _, stride, _ in axes):
            return None

        def index_at(byte: int) -> list[int]:
            index = []
            for _, stride, _ in axes:
                count, byte = divmod(byte, stride)
                index.append(count)
            return index

        start = _address(view) - _address(whole)
        first = index_at(start)
        steps = [
            list(map(operator.sub, index_at(start + stride * (length > 1)), first))
            for length, stride in zip(view.shape, view.strides, strict=True)
        ]
        for axis, (limit, _, _) in enumerate(axes):  # A view that runs over an axis's end has no row-major strides.
            spans = [step[axis] * (length - 1) for step, length in zip(steps, view.shape, strict=True)]
            low, high = sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)
            if first[axis] + low < 0 or first[axis] + high >= limit:
                return None
        offset, *strides = (sum(n * axis[2] for n, axis in zip(index, axes, strict=True)) for index in (first, *steps))
        for axis in reversed(range(view.ndim)):  # An axis of length 1 takes no step, so it gets the usual stride.
            if view.shape[axis] == 1:
                strides[axis] = strides[axis + 1] * view.shape[axis + 1] if axis + 1 < view.ndim else 1
        return Position(offset, strides)

    def _merged_axes(self) -> list[tuple[int, int, int]]:
        """Length, stride in bytes and row-major stride, outermost first. Neighbours in both orders count as one."""
        whole = self._whole
        axes: list[tuple[int, int, int]] = []
        for length, stride, seeming in zip(whole.shape, whole.strides, row_major_strides(whole.shape), strict=True):
            if axes and length > 1 and axes[-1][1] == length * stride:
                axes[-1] = axes[-1][0] * length, stride, seeming
            elif length > 1:
                axes.append((length, stride, seeming))
        return sorted(axes, key=lambda axis: -axis[1])

    def in_twin(self, view: np.ndarray, position: Position) -> np.ndarray:
        """The same elements as `view`, at its `position` in the twin."""
        twin = self._twin()
        if twin is None:
            twin = np.empty(self._whole.nbytes, np.uint8)  # Every view of it keeps this very object alive.
            self._twin = weakref.ref(twin)
            self._shaped(twin)[...] = self._whole
        offset, strides = position.offset * view.itemsize, [stride * view.itemsize for stride in position.strides]
        return np.ndarray(view.shape, view.dtype, twin, offset, strides)

    def spread_write(self, written: np.ndarray) -> None:
        """`written` is a view of the whole or of the twin, and has changed."""
        twin = self._twin()
        if twin is None:
            return
        if np.may_share_memory(written, twin):
            self._whole[...] = self._shaped(twin)
        else:
            self._shaped(twin)[...] = self._whole

    def _shaped(self, twin: np.ndarray) -> np.ndarray:
        return twin.view(self._whole.dtype).reshape(self._whole.shape)


def hidden_layout(whole: object) -> HiddenLayout | None:
    return HiddenLayout(whole) if type(whole) is np.ndarray and not whole.flags.c_contiguous else None
