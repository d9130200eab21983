"""How ranks that share memory learn of each other's progress."""

from __future__ import annotations

import numpy as np

from .progress import Chore, Progress
from .shm_loops import AGREED, DISAGREED, FLAGS_PER_RANK, NEWS, WAITING, announce, survey
from .spans import WAITING as WAITING_FOR_RANKS
from .spans import span
from .transport import Disagreement


class Counter:
    """A count that each rank advances by itself, and that all can wait for."""

    def __init__(self, memory: np.ndarray, rank: int) -> None:
        self._flags = memory.view(np.int64).reshape(-1, FLAGS_PER_RANK)
        self._rank = rank
        self.count = 0
        self._verdict = AGREED  # On `count`, when this rank last looked.

    @staticmethod
    def size(ranks: int) -> int:
        return ranks * FLAGS_PER_RANK * 8

    def advance(self, digest: int, has_news: bool = False) -> None:
        self.count += 1
        self._verdict = announce(self._flags, self._rank, self.count, ~digest if has_news else digest)

    def is_agreed(self, count: int) -> bool:
        return (count == self.count and self._verdict == AGREED) or survey(self._flags, count) == AGREED

    @span(WAITING_FOR_RANKS)
    def wait_for_all(self, progress: Progress, meanwhile: Chore = None) -> bool:
        """Returns whether any rank has news."""
        if self._verdict == WAITING:
            progress.wait(self._have_all_come, meanwhile)
        if self._verdict == DISAGREED:
            raise Disagreement
        return self._verdict == NEWS

    def _have_all_come(self) -> bool:
        self._verdict = survey(self._flags, self.count)
        return self._verdict != WAITING
