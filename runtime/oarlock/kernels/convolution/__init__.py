"""Direct float32 convolutions on channels-last memory, their transposes and their gradients.

Arguments and results have the references' axes, [batch, channels, ...], but results are views of channels-last memory.
The references multiply the zeros of the padding, which are skipped here. That differs only where they meet an infinity
or a NaN, so those calls are declined.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import gemm, memory
from ..channels import sums_of
from ..dense import sum_rows
from ..threads import thread_count, thread_slots
from . import plans
from .copies import MOST_AXES, channels_last

_FLOAT = np.dtype(np.float32)
_NO_BIAS = np.empty(0, np.float32)
_TO_FIRST = {axes: (0, axes, *range(1, axes)) for axes in range(2, 2 + MOST_AXES)}


def _fits(array: np.ndarray, *shape: int) -> bool:
    return array.dtype == _FLOAT and array.shape == shape and array.flags.aligned and 0 not in shape


def _channels_first(array: np.ndarray) -> np.ndarray:
    return array.transpose(_TO_FIRST[array.ndim - 1])


def _as_depthwise(x: np.ndarray, filters: int, geometry: Any) -> tuple[np.ndarray, Any]:
    """Where each channel has several filters, give each filter a copy of it."""
    copies = np.repeat(channels_last(x), filters // geometry.groups).reshape(len(x), *geometry.inputs, filters)
    return _channels_first(copies), geometry._replace(groups=filters)


def _has_multiplier(channels: int, filters: int, groups: int) -> bool:
    return 1 < groups == channels < filters < groups * plans.FEW_CHANNELS


def _sweep(
    source: np.ndarray, weight: np.ndarray, bias: np.ndarray, geometry: Any, is_transposed: bool
) -> np.ndarray | None:
    filters, channels = len(weight) // geometry.groups, weight.shape[1]
    if is_transposed:
        filters, channels = channels, filters
    plan, packing = plans.for_sweep(len(source), channels, filters, geometry, is_transposed, thread_count())
    packed, zeros = packing(weight)
    # The transposed reference has no padding.
    if (plan.margins if is_transposed else plan.skips_padding) and zeros.any():
        return None
    lengths = geometry.inputs if is_transposed else geometry.outputs
    target = memory.empty((len(source), *lengths, filters * geometry.groups), _FLOAT)
    plan.run(channels_last(source, plan.margins), packed, target.ravel(), bias.ravel())
    return _channels_first(target)


def _is_weight(weight: np.ndarray, geometry: Any) -> bool:
    fits = 0 < len(geometry.size) <= MOST_AXES and _fits(weight, *weight.shape[:2], *geometry.size)
    return fits and len(weight) % geometry.groups == 0 and 0 not in geometry.inputs + geometry.outputs


def forward(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None, *, geometry: Any) -> np.ndarray | None:
    if not (_is_weight(weight, geometry) and _fits(x, len(x), weight.shape[1] * geometry.groups, *geometry.inputs)):
        return None
    if bias is not None and not _fits(bias, len(weight)):
        return None
    if _has_multiplier(x.shape[1], len(weight), geometry.groups):
        x, geometry = _as_depthwise(x, len(weight), geometry)
    return _sweep(x, weight, _NO_BIAS if bias is None else bias, geometry, False)


def input_gradient(pull: np.ndarray, weight: np.ndarray, *, geometry: Any) -> np.ndarray | None:
    if not (_is_weight(weight, geometry) and _fits(pull, len(pull), len(weight), *geometry.outputs)):
        return None
    groups, filters = geometry.groups, len(weight)
    if not _has_multiplier(weight.shape[1] * groups, filters, groups):
        return _sweep(pull, weight, _NO_BIAS, geometry, True)
    shares = _sweep(pull, weight, _NO_BIAS, geometry._replace(groups=filters), True)
    if shares is None:
        return None
    total = sum(channels_last(shares).reshape(-1, filters // groups).T)
    return _channels_first(np.reshape(total, (len(pull), *geometry.inputs, groups)))


def weight_gradient(
    pull: np.ndarray, x: np.ndarray, into: np.ndarray | None = None, *, geometry: Any
) -> np.ndarray | None:
    (batch, channels), filters, groups = x.shape[:2], pull.shape[1], geometry.groups
    if not (_fits(x, batch, channels, *geometry.inputs) and _fits(pull, batch, filters, *geometry.outputs)):
        return None
    if channels % groups or filters % groups or not 0 < len(geometry.size) <= MOST_AXES:
        return None
    result = memory.empty((filters, channels // groups, *geometry.size), _FLOAT) if into is None else into
    if geometry.is_pointwise and groups == 1 and result.size > plans.SLICE:  # Pixels this long are worth packing.
        factors = channels_last(pull).reshape(-1, filters).T, channels_last(x).reshape(-1, channels)
        gemm.product(*factors, into=result.reshape(filters, channels))
        return result
    if _has_multiplier(channels, filters, groups):
        x, geometry = _as_depthwise(x, filters, geometry)
    plan = plans.for_weight_gradient(batch, channels // groups, filters // geometry.groups, geometry, thread_count())
    count = plan.header.parts
    parts = result if count == 1 else memory.empty((count, result.size), _FLOAT)
    sums = memory.empty((thread_slots() * plan.header.c_size,), _FLOAT)
    plan.run(channels_last(x, plan.margins), channels_last(pull), parts.ravel(), sums)
    if count > 1:
        sum_rows(parts, result.ravel())
    # A value of `pull` that is not finite shows in every channel of its filter.
    return None if plan.skips_padding and not np.isfinite(result[:, 0]).all() else result


def _bias_gradient(pull: np.ndarray) -> np.ndarray:
    pixels = channels_last(pull).reshape(1, -1, pull.shape[1])
    return sums_of(pixels, pixels, True, 1)[0, 0].astype(_FLOAT)


def _dense(dy: np.ndarray) -> np.ndarray | None:
    """In channels-last memory, so that it is copied once for all gradients."""
    if not (_fits(dy, *dy.shape) and dy.ndim <= MOST_AXES + 2):
        return None
    return _channels_first(channels_last(dy).reshape(len(dy), *dy.shape[2:], dy.shape[1]))


def backward(
    wanted: Sequence[bool], into: Sequence[Any], dy: np.ndarray, x: np.ndarray, weight: np.ndarray, geometry: Any
) -> Any:
    if (pull := _dense(dy)) is None:
        return None
    return (
        input_gradient(pull, weight, geometry=geometry) if wanted[0] else None,
        weight_gradient(pull, x, into[1], geometry=geometry) if wanted[1] else None,
        _bias_gradient(pull) if any(wanted[2:]) else None,
    )


def transposed_backward(
    wanted: Sequence[bool], into: Sequence[Any], dy: np.ndarray, pull: np.ndarray, weight: np.ndarray, geometry: Any
) -> Any:
    if (x := _dense(dy)) is None:
        return None
    return (
        forward(x, weight, geometry=geometry) if wanted[0] else None,
        weight_gradient(pull, x, into[1], geometry=geometry) if wanted[1] else None,
    )
