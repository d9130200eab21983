"""Which rows of a padded epoch are repeats, so that its scores can count each sample once."""

from __future__ import annotations

import numpy as np

from ..io import DistributedBatchSampler
from ..io._replica_sampler import ReplicaSampler
from ..io._samplers import padded_order


class Padding:
    """Of the pass that `sampler` has begun, and so it must be made after that pass's first batch."""

    def __init__(self, sampler: DistributedBatchSampler | ReplicaSampler) -> None:
        if isinstance(sampler, ReplicaSampler):
            size, self._parts = sampler.size, sampler.replicas
        else:
            size, self._parts = len(sampler.dataset), sampler.nranks
        self._total, self._whole = -(-size // self._parts) * self._parts, sampler.batch_size * self._parts
        self._repeats: dict[int, list[int]] = {}  # By step, their positions among its rows.
        if self._total == size or getattr(sampler, "total_size", self._total) != self._total:
            return  # No padding, or a subclass's own.
        order = padded_order(size, self._total, sampler.shuffle, sampler.epoch - bool(sampler.shuffle))
        repeated = np.flatnonzero(order < self._total - size)  # The padding repeats the first samples.
        for position in np.delete(repeated, np.unique(order[repeated], return_index=True)[1]).tolist():
            self._repeats.setdefault(position // self._whole, []).append(position % self._whole)

    def fresh_rows(self, step: int, rows: int) -> list[list[int]] | None:
        """For each part of a step with repeats, the rows that are none.

        None too if a `collate_fn` has made another number of `rows` of them, so that they cannot be told.
        """
        if step not in self._repeats or rows != min(self._whole, self._total - step * self._whole):
            return None
        each, repeats = rows // self._parts, self._repeats[step]
        return [[row for row in range(each) if part * each + row not in repeats] for part in range(self._parts)]
