"""Batch, instance and group normalisation: a sweep for sums, a small table made from them, and a sweep to apply it.

Statistics belong to a set of samples, which is each one or all, and to a group of adjacent channels.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import compiled, inlined

from ..core.graph import Shape
from .batches import as_block, lies_last
from .channels import CENTRE, F32, F64, PULL_SCALE, SCALE, SHIFT, Sweep, aligned, scaled, summed, sweep_of, table_for
from .epilogues import Epilogue
from .native import data_of


class _Plan(NamedTuple):
    sweep: Sweep
    numbers: tuple[int, ...]  # For the tables: sets, channels, columns, and the channels and the values in a group.


def _merged(groups: Any) -> tuple[Shape, bool]:
    """The view as samples, channels and length, and whether the input has its channels last, whatever its memory."""
    view, first, last = groups.view, groups.weight_axes[0], groups.weight_axes[-1]
    return (view[0], groups.weight_count, view[1] if first == 2 else view[last + 1]), first == 2


def pays(groups: Any) -> bool:
    """Whether the table is smaller than the input. Group normalisation of plain rows has an entry for each element."""
    return 0 in groups.axes or _merged(groups)[0][2] > 2


def _is_dense(shape: Shape, strides: Shape, order: Sequence[int]) -> bool:
    steps = [4 * math.prod(shape[inner] for inner in order[place + 1 :]) for place in range(len(order))]
    return all(shape[axis] == 1 or strides[axis] == step for axis, step in zip(order, steps, strict=True))


@functools.lru_cache(1024)
def _plan(shape: Shape, strides: Shape, groups: Any) -> _Plan | None:
    """None if such an array is in neither layout."""
    (samples, channels, length), is_last = _merged(groups)
    if not _is_dense(shape, strides, range(len(shape))):
        axis, others = len(shape) - 1 if is_last else 1, list(range(1, len(shape)))
        moved = [0, axis, *others[:-1]] if is_last else [0, *others[1:], axis]
        if len(shape) < 2 or (shape[0], shape[axis]) != (samples, channels) or not _is_dense(shape, strides, moved):
            return None
        is_last = not is_last
    sets, width = 1 if 0 in groups.axes else samples, channels // groups.view[groups.weight_axes[0]]
    sweep = sweep_of(samples, channels, length, length == 1 or (is_last and channels > 1), sets)
    return _Plan(sweep, (sets, channels, sweep.columns, width, samples // sets * length * width))


def _laid_out(x: np.ndarray, groups: Any, is_last: bool | None = None) -> np.ndarray:
    """`x` with the channels last in memory or not. None picks the layout that is nearer."""
    (samples, channels, length), is_given_last = _merged(groups)
    view = x.reshape(samples, length, -1).swapaxes(1, 2) if is_given_last else x.reshape(samples, channels, -1)
    is_last = lies_last(view) if is_last is None else is_last
    block = as_block(view, is_last)
    return (block if is_last == is_given_last else block.swapaxes(1, 2)).reshape(x.shape)


def _dense(x: np.ndarray, groups: Any) -> tuple[np.ndarray, _Plan]:
    if plan := _plan(x.shape, x.strides, groups):
        return x, plan
    x = _laid_out(x, groups)
    plan = _plan(x.shape, x.strides, groups)
    return (x, plan) if plan else _dense(np.ascontiguousarray(x), groups)


def _as_planned(x: np.ndarray, groups: Any, plan: _Plan) -> np.ndarray:
    return x if _plan(x.shape, x.strides, groups) == plan else _laid_out(x, groups, plan.sweep.is_last)


@inlined
def _enter(table: int, each: int, channel: int, channels: int, columns: int, entry: Any) -> None:
    row = aligned(table, F32) + each * 4 * columns
    for at in range(channel, columns, channels):
        row[CENTRE * columns + at], row[SCALE * columns + at] = entry[CENTRE], entry[SCALE]
        row[SHIFT * columns + at], row[PULL_SCALE * columns + at] = entry[SHIFT], entry[PULL_SCALE]


@compiled()
def _forward_table(sums: int, weight: int, bias: int, table: int, epsilon: float, *numbers: int) -> None:
    """Also turns `sums` into the mean and the variance of each channel's group."""
    sets, channels, columns, width, count = numbers
    for each in range(sets):
        moments = data_of(sums, F64) + 2 * each * channels
        for left in range(0, channels, width):
            mean = variance = 0.0
            for c in range(left, left + width):
                mean, variance = mean + moments[c], variance + moments[channels + c]
            mean /= count
            variance = variance / count - mean * mean
            variance = 0.0 if variance < 0 else variance
            centre, factor = np.float64(np.float32(mean)), 1 / math.sqrt(variance + epsilon)
            for c in range(left, left + width):
                moments[c], moments[channels + c] = mean, variance
                scale = factor * data_of(weight, F32)[c]
                shift = data_of(bias, F32)[c] - (mean - centre) * scale
                _enter(table, each, c, channels, columns, (centre, scale, shift, 0.0))


def _measure(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, epsilon: float, plan: _Plan) -> Any:
    moments, table = summed(x, x, plan.sweep), table_for(plan.sweep)
    _forward_table(id(moments), id(weight), id(bias), id(table), epsilon, *plan.numbers)
    return moments, table


def forward(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, groups: Any, epilogue: Epilogue | None
) -> tuple[np.ndarray, np.ndarray]:
    """The result, and the means and variances as float64 [sets, 2, channels]."""
    x, plan = _dense(x, groups)
    moments, table = _measure(x, weight, bias, groups.epsilon, plan)
    return scaled(x, table, plan.sweep, None, epilogue), moments


def moments_of(x: np.ndarray, groups: Any) -> np.ndarray:
    """Those that `forward` gives."""
    (x, plan), zeros = _dense(x, groups), np.zeros(groups.weight_count, np.float32)
    return _measure(x, zeros, zeros, groups.epsilon, plan)[0]


@compiled()
def _backward_table(
    sums: int, kept: int, weight: int, table: int, dw: int, db: int, epsilon: float, *numbers: int
) -> None:
    sets, channels, columns, width, count = numbers
    weights, first = data_of(weight, F32), data_of(sums, F64)
    for each in range(sets):
        own, moments = first + 2 * each * channels, data_of(kept, F64) + 2 * each * channels
        for left in range(0, channels, width):
            mean, factor = moments[left], 1 / math.sqrt(moments[channels + left] + epsilon)
            pull = along = 0.0
            for c in range(left, left + width):
                product = (own[channels + c] - mean * own[c]) * factor
                pull, along = pull + own[c] * weights[c], along + product * weights[c]
                # The first set's sums become those of all sets so far.
                first[channels + c] = first[channels + c] + product if each else product
                first[c] = first[c] + own[c] if each else own[c]
                data_of(dw, F32)[c], data_of(db, F32)[c] = first[channels + c], first[c]
            centre, scale = np.float64(np.float32(mean)), -along * factor * factor / count
            shift = -pull * factor / count - (mean - centre) * scale
            for c in range(left, left + width):
                _enter(table, each, c, channels, columns, (centre, scale, shift, factor * weights[c]))


def backward(
    dy: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    groups: Any,
    moments: Any,
    wants_dx: bool,
    dw: Any,
    db: Any,
    epilogue: Epilogue | None,
    is_spare: bool,
) -> np.ndarray | None:
    """Fills `dw` and `db`, and returns the gradient of `x` if that is wanted: in `dy`, if that `is_spare`."""
    x, plan = _dense(x, groups)
    pull = dy if dy.strides == x.strides else _as_planned(dy, groups, plan)
    sums, table = summed(pull, x, plan.sweep), table_for(plan.sweep)
    _backward_table(id(sums), id(moments), id(weight), id(table), id(dw), id(db), groups.epsilon, *plan.numbers)
    return scaled(x, table, plan.sweep, pull, epilogue, is_spare and pull is dy) if wants_dx else None


@compiled()
def _move(moments: int, mean: int, variance: int, sets: int, channels: int, momentum: float) -> None:
    for row in range(2):
        running = data_of(variance if row else mean, F32)
        for c in range(channels):
            new = 0.0
            for each in range(sets):
                new += data_of(moments, F64)[(2 * each + row) * channels + c]
            running[c] = running[c] * momentum + new / sets * (1 - momentum)


def move_towards(moments: np.ndarray, momentum: float, mean: np.ndarray, variance: np.ndarray) -> None:
    """Move running statistics, in place, towards the average over the sets."""
    _move(id(moments), id(mean), id(variance), len(moments), len(mean), momentum)


@compiled()
def _fixed_table(centre: int, scale: int, shift: int, table: int, sets: int, channels: int, columns: int) -> None:
    for each in range(sets):
        for c in range(channels):
            entry = data_of(centre, F32)[c], data_of(scale, F32)[c], data_of(shift, F32)[c], F32
            _enter(table, each, c, channels, columns, entry)


def _rescaled(x: np.ndarray, plan: _Plan, *given: np.ndarray | None, epilogue: Epilogue | None = None) -> np.ndarray:
    table, count = table_for(plan.sweep), plan.sweep.channels
    vectors = [np.zeros(count, np.float32) if each is None else np.ascontiguousarray(each) for each in given]
    _fixed_table(*map(id, vectors), id(table), *plan.numbers[:3])
    return scaled(x, table, plan.sweep, None, epilogue)


def rescale(
    x: np.ndarray, centre: np.ndarray, scale: np.ndarray, shift: Any, groups: Any, epilogue: Epilogue | None
) -> tuple[np.ndarray, Any]:
    """The result, and what `rescale_backward` needs."""
    x, plan = _dense(x, groups)
    return _rescaled(x, plan, centre, scale, shift, epilogue=epilogue), plan


def rescale_backward(
    wanted: Sequence[bool], _into: Any, dy: np.ndarray, x: Any, centre: Any, scale: Any, groups: Any, by_products: Any
) -> list[Any]:
    plan, dscale, dshift = by_products["plan"], None, None
    pull = _as_planned(dy, groups, plan)
    if any(wanted[2:]):
        pulls, products = summed(pull, _as_planned(x, groups, plan) if wanted[2] else pull, plan.sweep).sum(0)
        dscale, dshift = (products - centre * pulls).astype(np.float32) if wanted[2] else None, pulls.astype(np.float32)
    return [_rescaled(pull, plan, None, scale, None) if wanted[0] else None, None, dscale, dshift]
