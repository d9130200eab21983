"""Batch normalisation by the statistics of all ranks' batches together.

One sum over the ranks carries the count and the first two moments, in float64. Each rank takes its own about its own
mean first, so data far from zero loses nothing in float32. The rest is ordinary ops, and so are the gradients.
"""

from __future__ import annotations

import math

from ..core.dtypes import float64
from ..core.mode import mode, without_autocast
from ..core.tensor import Tensor
from ..ops.casting import astype, widened
from ..ops.creation import constant
from ..ops.elementwise import rsqrt, square
from ..ops.in_place import setitem
from ..ops.joining import concat, split
from ..ops.reductions import sum
from ..ops.shapes import with_shape
from ..ops.spatial._standardizing import Groups, rescale
from ..ops.spatial.normalization import _channel_view, _flat
from .running import members
from .summing import sum_over_ranks
from .world import Group


def _moments(x: Tensor, groups: Groups, group: Group) -> tuple[float, Tensor, Tensor]:
    """How many values each channel has on all ranks, their mean, and their biased variance."""
    count, channels = math.prod(groups.view[axis] for axis in groups.axes), groups.weight_count
    values = with_shape(widened(x), groups.view)
    near = sum(values.detach(), groups.axes) / max(count, 1)
    offsets = values - with_shape(near, groups.weight_view)
    first, second = (astype(sum(each, groups.axes), float64) for each in (offsets, square(offsets)))
    near = astype(near, float64)
    own = [constant((1,), count, float64, x.place), first + near * count, second + near * (first * 2 + near * count)]
    totals = sum_over_ranks(concat(own), group_id=group.id, purpose="SyncBatchNorm")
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
    result = rescale(x, astype(mean, dtype), factor, *([] if bias is None else [bias]), groups=groups)
    if count == 1:
        return x + result * 0
    if count and mode.replay is None:
        for old, new in zip(running, (mean, variance), strict=True):
            moved = astype(old.detach(), float64) * momentum + new.detach() * (1 - momentum)
            setitem(old.detach(), ..., astype(moved, old.dtype))
    return result
