"""Batch, instance and group normalisation: a sweep for sums, a small table made from them, and a sweep to apply it.

Statistics belong to a set of samples, which is each one or all, and to a group of adjacent channels.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import compiled

from .channels import CENTRE, PULL_SCALE, SCALE, SHIFT, as_block, lies_last, scaled, sums_of
from .native import start_of


class _Batch(NamedTuple):
    view: tuple[int, int, int]
    is_given_last: bool  # Where the channels are in `view`, whatever the memory.
    sets: int
    width: int  # The channels in a group.
    length: int  # The values in one channel of a set.

    def channels_first(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.view).transpose(0, 2, 1) if self.is_given_last else x.reshape(self.view)

    def block(self, x: np.ndarray) -> tuple[np.ndarray, bool]:
        """`x` in the layout that it has, or is nearest to, and whether that has the channels last."""
        view = self.channels_first(x)
        is_last = lies_last(view)
        return as_block(view, is_last), is_last

    def restored(self, block: np.ndarray, is_last: bool, shape: tuple[int, ...]) -> np.ndarray:
        return (block if is_last == self.is_given_last else block.transpose(0, 2, 1)).reshape(shape)


@functools.lru_cache(1024)
def _batch_of(groups: Any) -> _Batch:
    view, first, last = groups.view, groups.weight_axes[0], groups.weight_axes[-1]
    merged = (*view[:first], groups.weight_count, *view[last + 1 :])
    sets = 1 if 0 in groups.axes else view[0]
    return _Batch(merged, first == 2, sets, view[last] if last > first else 1, view[0] // sets * merged[3 - first])


@compiled()
def _forward_table(sums: Any, length: int, width: int, epsilon: float, weight: Any, bias: Any, table: Any) -> None:
    """Also turns `sums` into the mean and the variance of each channel's group."""
    sets, _, channels = sums.shape
    for each in range(sets):
        moments, entry = start_of(sums) + 2 * each * channels, start_of(table) + 4 * each * channels
        for left in range(0, channels, width):
            mean = variance = 0.0
            for c in range(left, left + width):
                mean += moments[c]
                variance += moments[channels + c]
            mean /= length * width
            variance = variance / (length * width) - mean * mean
            variance = 0.0 if variance < 0 else variance
            centre, factor = np.float32(mean), 1 / math.sqrt(variance + epsilon)
            for c in range(left, left + width):
                scale = factor * start_of(weight)[c]
                moments[c], moments[channels + c] = mean, variance
                entry[CENTRE * channels + c], entry[SCALE * channels + c] = centre, scale
                entry[SHIFT * channels + c] = start_of(bias)[c] - (mean - centre) * scale


def forward(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, groups: Any) -> tuple[np.ndarray, np.ndarray]:
    """The result, and the means and variances as float64 [sets, 2, channels]."""
    batch = _batch_of(groups)
    block, is_last = batch.block(x)
    moments, table = sums_of(block, block, is_last, batch.sets), np.empty((batch.sets, 4, len(weight)), np.float32)
    _forward_table(moments, batch.length, batch.width, groups.epsilon, weight, bias, table)
    return batch.restored(scaled(block, table, is_last), is_last, x.shape), moments


@compiled()
def _backward_table(
    sums: Any, moments: Any, length: int, width: int, epsilon: float, weight: Any, table: Any, dw: Any, db: Any
) -> None:
    sets, _, channels = sums.shape
    for left in range(0, channels, width):
        for each in range(sets):
            own, entry = start_of(sums) + 2 * each * channels, start_of(table) + 4 * each * channels
            mean = start_of(moments)[2 * each * channels + left]
            factor = 1 / math.sqrt(start_of(moments)[(2 * each + 1) * channels + left] + epsilon)
            pull = along = 0.0
            for c in range(left, left + width):
                own[channels + c] = (own[channels + c] - mean * own[c]) * factor
                pull += own[c] * start_of(weight)[c]
                along += own[channels + c] * start_of(weight)[c]
            centre, scale = np.float32(mean), -along * factor * factor / (length * width)
            for c in range(left, left + width):
                entry[CENTRE * channels + c], entry[SCALE * channels + c] = centre, scale
                entry[SHIFT * channels + c] = -pull * factor / (length * width) - (mean - centre) * scale
                entry[PULL_SCALE * channels + c] = factor * start_of(weight)[c]
    for c in range(channels):
        pull = along = 0.0
        for each in range(sets):
            pull += start_of(sums)[2 * each * channels + c]
            along += start_of(sums)[(2 * each + 1) * channels + c]
        start_of(dw)[c], start_of(db)[c] = along, pull


def backward(
    dy: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    groups: Any,
    moments: np.ndarray,
    wants_dx: bool,
    dw: Any,
    db: Any,
) -> np.ndarray | None:
    """Fills `dw` and `db`, and returns the gradient of `x` if that is wanted."""
    batch = _batch_of(groups)
    block, is_last = batch.block(x)
    pull = as_block(batch.channels_first(dy), is_last)
    sums, table = sums_of(pull, block, is_last, batch.sets), np.empty((batch.sets, 4, len(weight)), np.float32)
    _backward_table(sums, moments, batch.length, batch.width, groups.epsilon, weight, table, dw, db)
    return batch.restored(scaled(block, table, is_last, pull), is_last, x.shape) if wants_dx else None


def moments_of(x: np.ndarray, groups: Any) -> np.ndarray:
    """Those that `forward` gives."""
    batch, unused = _batch_of(groups), np.zeros(groups.weight_count, np.float32)
    block, is_last = batch.block(x)
    moments, table = sums_of(block, block, is_last, batch.sets), np.empty((batch.sets, 4, len(unused)), np.float32)
    _forward_table(moments, batch.length, batch.width, groups.epsilon, unused, unused, table)
    return moments


@compiled()
def move_towards(moments: Any, momentum: float, mean: Any, variance: Any) -> None:
    """Move running statistics, in place, towards the average over the sets."""
    sets, _, channels = moments.shape
    for c in range(channels):
        means = variances = 0.0
        for each in range(sets):
            means += start_of(moments)[2 * each * channels + c]
            variances += start_of(moments)[(2 * each + 1) * channels + c]
        start_of(mean)[c] = start_of(mean)[c] * momentum + means / sets * (1 - momentum)
        start_of(variance)[c] = start_of(variance)[c] * momentum + variances / sets * (1 - momentum)


def _fixed_table(centre: Any, scale: np.ndarray, shift: Any) -> np.ndarray:
    table = np.empty((1, 4, len(scale)), np.float32)
    table[0, CENTRE], table[0, SCALE], table[0, SHIFT] = centre, scale, shift
    return table


def rescale(x: np.ndarray, centre: np.ndarray, scale: np.ndarray, shift: Any, groups: Any) -> tuple[np.ndarray, bool]:
    """The result, and whether it has the channels last."""
    batch = _batch_of(groups)
    block, is_last = batch.block(x)
    table = _fixed_table(centre, scale, 0 if shift is None else shift)
    return batch.restored(scaled(block, table, is_last), is_last, x.shape), is_last


def rescale_backward(
    wanted: Sequence[bool], _into: Any, dy: np.ndarray, x: Any, centre: Any, scale: Any, groups: Any, by_products: Any
) -> list[Any]:
    batch, is_last, dx, dscale, dshift = _batch_of(groups), by_products["is_last"], None, None, None
    pull = as_block(batch.channels_first(dy), is_last)
    if any(wanted[2:]):
        block = as_block(batch.channels_first(x), is_last) if wanted[2] else pull
        pulls, products = sums_of(pull, block, is_last, 1)[0]
        dscale, dshift = (products - centre * pulls).astype(np.float32) if wanted[2] else None, pulls.astype(np.float32)
    if wanted[0]:
        dx = batch.restored(scaled(pull, _fixed_table(0, scale, 0), is_last), is_last, dy.shape)
    return [dx, None, dscale, dshift]
