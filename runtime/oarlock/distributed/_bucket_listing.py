"""What printing a DataParallel says of its buckets."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence

from ..core.dtypes import DType
from ..core.tensor import Tensor
from ._bucket_plan import assign_buckets
from ._hooked_buckets import name_of
from ._layout import Layout

_Named = Sequence[tuple[str, Tensor]]

_WIDTH = 110
_MOST_BUCKETS, _MOST_PARAMETERS = 24, 8


def list_buckets(parameters: _Named, layout: Layout | None, limits: Sequence[int]) -> list[str]:
    """Numbered as in a timeline. Without a `layout` there is one rank, and the buckets are those of more."""
    if layout is None:
        heading = "no buckets on one rank. On more, these would start in this order:"
        trainable = [(path, parameter) for path, parameter in parameters if not parameter.stop_gradient]
        plan = assign_buckets([((p.place, p.dtype), p.size * p.dtype.itemsize) for _, p in trainable], limits)
        buckets = [([trainable[index] for index in bucket], trainable[bucket[0]][1].dtype) for bucket in reversed(plan)]
    else:
        hook = "" if layout.hook is None else f", through the comm hook {name_of(layout.hook)}"
        heading = f"buckets{', cut up for the network' * layout.is_in_parts}, in the order in which they start{hook}:"
        named = dict(zip(layout.leaves, parameters, strict=True))
        buckets = [([named[leaf] for leaf in leaves], leaves[0].outputs[0][1]) for leaves in layout.members]
    entries = [_entry(number, *bucket) for number, bucket in enumerate(buckets)]
    statistics = sum(getattr(parameter, "_is_running_statistic", False) for _, parameter in parameters)
    frozen = len(parameters) - statistics - sum(len(members) for members, _ in buckets)
    entries = _abridged(entries, _MOST_BUCKETS, "buckets")
    entries += [f"last, {statistics} running statistics, in float64"] * bool(statistics)
    entries += [f"in no bucket: {frozen} frozen parameter{'s' * (frozen > 1)}"] * bool(frozen)
    wrapper = textwrap.TextWrapper(_WIDTH, "  ", "      ", break_long_words=False, break_on_hyphens=False)
    return [heading, *(line for entry in entries for line in wrapper.wrap(entry))]


def _entry(number: int, members: _Named, dtype: DType) -> str:
    size = sum(math.prod(parameter.shape) for _, parameter in members) * dtype.itemsize
    shapes = [f"{path}[{','.join(map(str, parameter.shape))}]" for path, parameter in members]
    return f"{number}: {_amount(size)} of {dtype}: {', '.join(_abridged(shapes, _MOST_PARAMETERS, 'parameters'))}"


def _abridged(items: list[str], most: int, what: str) -> list[str]:
    if len(items) <= most + 1:
        return items
    return [*items[: most // 2], f"... {len(items) - most} more {what} ...", *items[-(most // 2) :]]


def _amount(size: int) -> str:
    return f"{size} bytes" if size < 2**10 else f"{size / 2**10:.1f} KB" if size < 2**20 else f"{size / 2**20:.1f} MB"
