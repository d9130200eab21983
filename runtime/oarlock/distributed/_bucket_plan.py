"""Which tensors travel together, by Paddle's rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence

_MOST_PARTS, _SMALLEST_PART = 16, 1 << 18


def assign_buckets(
    tensors: Sequence[tuple[Hashable, int]], limits: Sequence[int], alone: Collection[int] = ()
) -> list[list[int]]:
    """Group tensors, given as dtype and bytes, into buckets of indices, sorted by their first index.

    Each dtype fills a bucket of its own, which closes once it reaches its limit. A dtype's n-th bucket has
    the n-th limit, or the last. The indices in `alone`, such as sparse gradients, share with no other.
    """
    buckets: list[list[int]] = []
    filling: dict[Hashable, list[int]] = {}
    held: Counter[Hashable] = Counter()
    closed: Counter[Hashable] = Counter()
    for index, (dtype, size) in enumerate(tensors):
        if index in alone:
            buckets.append([index])
            continue
        if dtype not in filling:
            buckets.append(filling.setdefault(dtype, []))
        filling[dtype].append(index)
        held[dtype] += size
        if held[dtype] >= limits[min(closed[dtype], len(limits) - 1)]:
            del filling[dtype], held[dtype]
            closed[dtype] += 1
    return buckets


def cut_into_parts(bucket: Sequence[int], sizes: Sequence[int]) -> list[list[int]]:
    """Runs of a bucket's indices that may start one by one, the last first. `sizes` has the bytes for each index.

    On a network, the wait for a bucket's first layer would leave the link idle, and cost more than a few messages.
    """
    least = max(_SMALLEST_PART, sum(sizes[index] for index in bucket) / _MOST_PARTS)
    parts, end, held = [], len(bucket), 0
    for start in reversed(range(end)):
        held += sizes[bucket[start]]
        if held >= least or not start:
            parts.append(list(bucket[start:end]))
            end, held = start, 0
    return parts
