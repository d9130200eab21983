"""Cut a dataset among the ranks without padding, so that a pass has each sample once."""

from __future__ import annotations

from collections.abc import Iterator

from ..io._samplers import padded_order


class Shares:
    """A batch sampler. A step's rows are those that one process with a batch of `ranks * batch_size` would take.

    For training they are split evenly, and a rank that gets none is lent one. Otherwise they are split into whole
    batches, which are then the same on any number of ranks.
    """

    def __init__(
        self, size: int, batch_size: int, shuffle: bool, drop_last: bool, rank: int, ranks: int, trains: bool
    ) -> None:
        self.cut, self.trains = (size, batch_size, bool(shuffle), bool(drop_last), ranks), trains
        self._rank = rank
        self.epoch = 0
        self.start = 0  # How many samples of the epoch to leave out.

    def spans(self, start: int) -> Iterator[tuple[int, int]]:
        """Where each step begins and ends in the epoch's order."""
        size, batch_size, _, drop_last, ranks = self.cut
        whole = ranks * batch_size
        end = size - (size - start) % (whole if self.trains else batch_size) if drop_last else size
        return ((first, min(first + whole, end)) for first in range(start, end, whole))

    def own(self, start: int, stop: int) -> range:
        rank, (_, batch_size, _, _, ranks) = self._rank, self.cut
        if not self.trains:
            return range(start, stop)[rank * batch_size : (rank + 1) * batch_size]
        each, spare = divmod(stop - start, ranks)
        first = start + rank * each + min(rank, spare)
        return range(first, first + each + (rank < spare))

    def __len__(self) -> int:
        return sum(1 for _ in self.spans(0))

    def __iter__(self) -> Iterator[list[int]]:
        size, _, shuffle, _, _ = self.cut
        order = padded_order(size, size, shuffle, self.epoch)
        owned = (self.own(start, stop) or range(start, start + self.trains) for start, stop in self.spans(self.start))
        return (order[rows.start : rows.stop].tolist() for rows in owned if rows)
