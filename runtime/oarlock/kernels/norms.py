"""The kernels of the normalising ops: which calls they serve, and whether by rows or by channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ascontiguousarray

from . import channel_norms, row_norms
from .epilogues import Epilogue

_FLOAT32 = np.dtype(np.float32)


def _serves(x: np.ndarray, groups: Any, *vectors: np.ndarray | None) -> bool:
    shape = (groups.weight_count,)
    for vector in vectors:
        if vector is not None and (vector.dtype != _FLOAT32 or vector.shape != shape):
            return False
    return x.dtype == _FLOAT32 and x.size == math.prod(groups.view) > 0


def standardize(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    groups: Any,
    by_products: Any = None,
    epilogue: Epilogue | None = None,
) -> np.ndarray | None:
    family = row_norms if len(groups.view) == 2 else channel_norms
    if not _serves(x, groups, weight, bias) or (family is channel_norms and not channel_norms.pays(groups)):
        return None
    bias = np.zeros(len(weight), _FLOAT32) if bias is None else ascontiguousarray(bias)
    y, statistics = family.forward(x, ascontiguousarray(weight), bias, groups, epilogue)
    if by_products is not None:
        by_products["statistics"] = statistics
    return y


def standardize_backward(
    wanted: Sequence[bool],
    into: Sequence[Any],
    dy: np.ndarray,
    x: Any,
    weight: Any,
    groups: Any,
    by_products: Any,
    *,
    epilogue: Epilogue | None = None,
) -> tuple[Any, ...] | None:
    if x is None:  # Only the bias wants a gradient, which is a plain sum.
        return None
    count = groups.weight_count
    weight = np.ones(count, _FLOAT32) if weight is None else ascontiguousarray(weight)
    dw = np.empty(count, _FLOAT32) if into[1] is None else into[1]
    db = np.empty(count, _FLOAT32) if len(into) < 3 or into[2] is None else into[2]
    arguments = dy, x, weight, groups, by_products["statistics"], wanted[0], dw, db, epilogue
    dx = row_norms.backward(*arguments) if len(groups.view) == 2 else channel_norms.backward(*arguments, into[0] is dy)
    return dx, dw, db


standardize_backward.overwrites = True  # type: ignore[attr-defined]


def running_moments(
    x: np.ndarray, mean: np.ndarray, variance: np.ndarray, *, groups: Any, momentum: float
) -> list[np.ndarray] | None:
    if not _serves(x, groups, mean, variance):
        return None
    moved = [mean.copy(), variance.copy()]
    channel_norms.move_towards(channel_norms.moments_of(x, groups), momentum, *moved)
    return moved


def move_running(mean: np.ndarray, variance: np.ndarray, momentum: float, by_products: Any) -> bool:
    """Do in place what `running_moments` would, from the by-products of `standardize`. False if it cannot."""
    for array in (mean, variance):
        if type(array) is not np.ndarray or array.dtype != _FLOAT32 or not array.flags.carray:
            return False
    channel_norms.move_towards(by_products["statistics"], momentum, mean, variance)
    return True


def moved_running(
    by_products: Any, _x: np.ndarray, mean: np.ndarray, variance: np.ndarray, *, groups: Any, momentum: float
) -> list[np.ndarray] | None:
    """`running_moments`, after `standardize`."""
    moved = [mean.copy(), variance.copy()]
    serves = len(groups.view) > 2 and mean.shape == variance.shape == (groups.weight_count,)
    return moved if serves and move_running(moved[0], moved[1], momentum, by_products) else None


def row_factors(by_products: Any) -> np.ndarray:
    """What `standardize` multiplied each row by."""
    return by_products["statistics"][:, row_norms.FACTOR].copy()


def rescale(
    x: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    shift: Any = None,
    *,
    groups: Any,
    by_products: Any = None,
    epilogue: Epilogue | None = None,
) -> np.ndarray | None:
    if not _serves(x, groups, centre, scale, shift):
        return None
    y, plan = channel_norms.rescale(x, centre, scale, shift, groups, epilogue)
    if by_products is not None:
        by_products["plan"] = plan
    return y
