"""Share what is left of a DistributedBatchSampler's epoch among another number of ranks, each sample once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np


def unseen(order: np.ndarray, taken: int) -> np.ndarray:
    """What follows the first `taken` indices, without the padding: those among them, and second occurrences."""
    _, firsts = np.unique(order, return_index=True)
    return order[np.sort(firsts[firsts >= taken])]


def step_bounds(count: int, replicas: int, batch_size: int, drop_last: bool) -> list[int]:
    """Where each step starts among `count` samples, and where the last one ends."""
    whole = replicas * batch_size
    bounds = list(range(0, count + 1, whole))
    if count % whole and not drop_last:
        bounds.append(count)
        if count >= (len(bounds) - 1) * replicas:  # Earlier steps then spare enough for every rank to have a sample.
            for step in range(len(bounds) - 2, 0, -1):
                bounds[step] = min(bounds[step], bounds[step + 1] - replicas)
    return bounds


def repeats(bounds: list[int], replicas: int) -> int:
    """How many samples `deal` gives twice, because a rank would be left without a batch."""
    return max(0, replicas - (bounds[-1] - bounds[-2])) if len(bounds) > 1 else 0


def deal(rest: np.ndarray, bounds: list[int], replicas: int, replica: int) -> Iterator[list[int]]:
    """One replica's batches. Those of one step differ in size by one at most."""
    for start, stop in itertools.pairwise(bounds):
        step = np.resize(rest[start:stop], max(stop - start, replicas))
        yield np.array_split(step, replicas)[replica].tolist()
