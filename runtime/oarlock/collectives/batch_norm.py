"""Batch normalisation by the statistics of all ranks' batches together.

One sum over the ranks carries the count and the first two moments, in float64. Each rank takes its own about its own
mean first, so data far from zero loses nothing in float32. The rest is ordinary ops, and so are the gradients.
"""

from __future__ import annotations

import math

from ..core.dtypes import float32, float64, is_half
from ..core.graph import Spec
from ..core.mode import mode, without_autocast
from ..core.op import Kind, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor
from ..ops.casting import astype, widened
from ..ops.creation import constant
from ..ops.elementwise import rsqrt, square
from ..ops.in_place import setitem
from ..ops.joining import concat, split
from ..ops.spatial._standardizing import Groups, rescale, running_moments
from ..ops.spatial.normalization import _channel_view, _flat
from .running import members
from .summing import sum_over_ranks
from .world import Group

PURPOSE = "SyncBatchNorm"  # Of its sums, to which a rank without a batch may add zeros.


def _count(groups: Groups) -> int:
    return math.prod(groups.view[axis] for axis in groups.axes)


def _two_rows(x: Spec, *, groups: Groups) -> Spec:
    return Spec((2, groups.weight_count), float32 if is_half(x.dtype) else x.dtype)


@op(
    infer=_two_rows,
    kind=Kind.OPAQUE,
    precision=Precision.KEEP,
    samples=[Sample(floats(rows, 3, 2), groups=Groups((rows, 3, 2), (0, 2), (1,), 1e-2)) for rows in (2, 0)],
)
def _channel_moments(xp: Namespace, x: Array, *, groups: Groups) -> Array:
    """Each channel's mean and biased variance, which are zeros for an empty batch."""
    zeros = xp.zeros((2, groups.weight_count), x.dtype)
    return xp.stack(running_moments.run([x, *zeros], {"groups": groups, "momentum": 0.0})) if x.size else zeros


@_channel_moments.gradient("x")
def _(dy: Tensor, x: Tensor, out: Tensor, groups: Groups) -> Tensor:
    shares = dy / max(_count(groups), 1)
    return rescale(x, out[0], shares[1] * 2, shares[0], groups=groups)


def _moments(x: Tensor, groups: Groups, group: Group) -> tuple[float, Tensor, Tensor]:
    """How many values each channel has on all ranks, their mean, and their biased variance."""
    count, channels = _count(groups), groups.weight_count
    mean, variance = astype(_channel_moments(x, groups=groups), float64)
    own = [constant((1,), count, float64, x.place), mean * count, (variance + square(mean)) * count]
    totals = sum_over_ranks(concat(own), group_id=group.id, purpose=PURPOSE)
    counted, first, second = split(totals, [1, channels, channels])
    total = counted.item()
    mean = first / max(total, 1)
    variance = second / max(total, 1) - square(mean)
    # Rounding may leave a constant channel just below zero.
    return total, mean, variance - variance.detach().clip(max=0)


@without_autocast
def sync_batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    epsilon: float,
    data_format: str,
    group: Group,
) -> Tensor:
    """What `batch_norm` gives this rank's rows in training, if it gets the rows of all ranks."""
    view, channels = _channel_view(x, data_format, "SyncBatchNorm")
    groups = Groups(view, (0, 3 - channels), (channels,), float(epsilon))
    *running, weight, bias = _flat(
        x, groups, "SyncBatchNorm", running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    count, mean, variance = _moments(x, groups, members(group, "SyncBatchNorm"))
    dtype = widened(running[0].detach()).dtype
    factor = astype(rsqrt(variance + groups.epsilon), dtype)
    factor = factor if weight is None else factor * weight
    # The kernels serve a constant centre, so the mean's gradient, and what rounding it loses, go through the shift.
    centre = astype(mean.detach(), dtype)
    shift = astype(astype(centre, float64) - mean, dtype) * factor
    result = rescale(x, centre, factor, shift if bias is None else shift + bias, groups=groups)
    if count == 1:
        return x + result * 0
    if count and mode.replay is None:
        for old, new in zip(running, (mean, variance), strict=True):
            moved = astype(old.detach(), float64) * momentum + new.detach() * (1 - momentum)
            setitem(old.detach(), ..., astype(moved, old.dtype))
    return result
