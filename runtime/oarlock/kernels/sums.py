"""Sums and means over axes that, in the order of memory, are the positions in a batch of channels."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.graph import Shape
from ..core.layout import memory_order
from .channels import Sweep, summed, sweep_of
from .memory import empty

_LARGE = 1 << 15  # Below this many elements, NumPy is as good.
_FEWEST_TERMS = 16


class _Plan(NamedTuple):
    order: Shape  # The axes as they lie in memory.
    sweep: Sweep
    kept: Shape  # The result's shape in that order, with every axis.


@functools.lru_cache(1024)
def _orders(shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
    """The axes from the outermost in memory to the innermost, and the transposition that undoes that one."""
    order = memory_order(shape, strides)
    return tuple(order), tuple(map(order.index, range(len(order))))


@functools.lru_cache(1024)
def _plan(shape: Shape, strides: Shape, axes: Shape) -> _Plan | None:
    order, _ = _orders(shape, strides)
    runs = itertools.groupby((axis for axis in order if shape[axis] > 1), axes.__contains__)
    summed, lengths = zip(*((is_summed, math.prod(shape[a] for a in run)) for is_summed, run in runs), strict=True)
    if len(lengths) > 3 or True not in summed:
        return None
    block, is_last = (1,) * (3 - len(lengths)) + lengths, not summed[-1]
    samples, channels, length = (block[0], block[2], block[1]) if is_last else block
    if length < _FEWEST_TERMS:
        return None
    kept = tuple(1 if axis in axes else shape[axis] for axis in order)
    return _Plan(order, sweep_of(samples, channels, length, is_last, samples if is_last else 1), kept)


def _reduce(averages: bool, x: np.ndarray, *, axes: Shape, keepdim: bool, by_products: Any = None) -> np.ndarray | None:
    if by_products is not None:  # Backward needs nothing else, so it also serves the calls that are declined here.
        by_products["strides"] = x.strides
    plan = _plan(x.shape, x.strides, axes) if x.size >= _LARGE and x.dtype == np.float32 else None
    if plan is None or not x.transpose(plan.order).flags.c_contiguous:
        return None
    totals = summed(x, x, plan.sweep)[:, 0]
    result = (totals / (x.size // totals.size) if averages else totals).astype(np.float32)
    result = result.reshape(plan.kept).transpose(_orders(x.shape, x.strides)[1])
    return result if keepdim else result.squeeze(axes)


def _spread(averages: bool, into: Any, dy: np.ndarray, shape: Shape, axes: Shape, strides: Shape) -> list[np.ndarray]:
    """The gradient lies in memory as the input did, because that is how its neighbours in backward will."""
    if into is None:
        order, back = _orders(shape, strides)
        into = empty(tuple([shape[axis] for axis in order]), dy.dtype).transpose(back)
    terms = dy / math.prod([shape[axis] for axis in axes]) if averages else dy
    into[...] = terms.reshape([1 if axis in axes else length for axis, length in enumerate(shape)])
    return [into]


def _kernels(averages: bool) -> dict[str, Any]:
    def backward(
        _wanted: Sequence[bool], into: Sequence[Any], dy: np.ndarray, x_shape: Shape, axes: Shape, by_products: Any
    ) -> list[np.ndarray]:
        return _spread(averages, into[0], dy, x_shape, axes, by_products["strides"])

    return {"kernel": functools.partial(_reduce, averages), "backward_kernel": backward}


OF_SUM, OF_MEAN = _kernels(averages=False), _kernels(averages=True)
