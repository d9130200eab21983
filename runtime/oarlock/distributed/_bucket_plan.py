"""Which tensors travel together, by Paddle's rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence

_MOST_PARTS, _SMALLEST_PART, _SMALLEST_REMAINDER = 16, 1 << 18, 1 << 15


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


def cut_into_parts(buckets: Sequence[Sequence[int]], tensors: Sequence[tuple[Hashable, int]]) -> list[list[int]]:
    """Runs of indices that may start one by one, for buckets in the order in which they start.

    On a network, the wait for a bucket's first layer would leave the link idle, and cost more than a few messages.
    A small remainder, such as a bias that the limit has parted from its weight, travels with the next bucket.
    """
    parts: list[list[int]] = []
    remainder: list[int] = []
    for bucket in buckets:
        if remainder and tensors[remainder[0]][0] != tensors[bucket[0]][0]:
            parts.append(remainder)
            remainder = []
        least = max(_SMALLEST_PART, sum(tensors[index][1] for index in bucket) / _MOST_PARTS)
        end, held = len(bucket), 0
        for start in reversed(range(end)):
            held += tensors[bucket[start]][1]
            if not start and end < len(bucket) and held < _SMALLEST_REMAINDER:
                remainder = list(bucket[:end])
            elif held >= least or not start:
                parts.append([*bucket[start:end], *remainder])
                end, held, remainder = start, 0, []
    return [*parts, remainder] if remainder else parts
