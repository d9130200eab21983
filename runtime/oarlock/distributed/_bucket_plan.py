"""Which tensors travel together, by Paddle's rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence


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
