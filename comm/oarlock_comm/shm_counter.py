"""How ranks that share memory learn of each other's progress."""

from __future__ import annotations

import numpy as np

from .progress import Chore, Progress
from .shm_loops import AGREED, DISAGREED, FLAGS_PER_RANK, WAITING, announce, survey
from .spans import WAITING as WAITING_FOR_RANKS
from .spans import span
from .transport import Disagreement


class Counter:
    """A count that each rank advances by itself, and that all can wait for."""

    def __init__(self, memory: np.ndarray, rank: int) -> None:
        self._flags = memory.view(np.int64).reshape(-1, FLAGS_PER_RANK)
        self._rank = rank
        self.count = 0

    @staticmethod
    def size(ranks: int) -> int:
        return ranks * FLAGS_PER_RANK * 8

    def advance(self, digest: int) -> None:
        self.count += 1
        announce(self._flags, self._rank, self.count, digest)

    def is_agreed(self, count: int) -> bool:
        return survey(self._flags, count) == AGREED

    @span(WAITING_FOR_RANKS)
    def wait_for_all(self, progress: Progress, meanwhile: Chore = None) -> None:
        flags, count = self._flags, self.count
        verdict = survey(flags, count)
        if verdict == WAITING:
            progress.wait(lambda: survey(flags, count) != WAITING, meanwhile)
            verdict = survey(flags, count)
        if verdict == DISAGREED:
            raise Disagreement
