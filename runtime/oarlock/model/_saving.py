"""When `fit` saves its run."""

from __future__ import annotations

import os
import time
from typing import Any

from ..distributed import Checkpointer
from ..distributed._checkpoint._team import Team

_USUAL_SECONDS = 60.0
_WORK_PER_SAVE = 20  # Training lasts at least so many times as long as the save before it.
_LOOK_SECONDS, _MOST_STEPS_UNSEEN = 2.0, 200


class Saver:
    """Saves each `every` steps, or without that after each epoch and about once a minute, and always before a stop."""

    def __init__(self, folder: str | os.PathLike[str], every: int | None, team: Team, **members: Any) -> None:
        self._keeper, self._every, self._team = Checkpointer(folder, every, **members), every, team
        self._keeper._run.is_of_fit = True
        self.folder = os.fsdecode(folder)
        self._saved_at, self._interval = time.monotonic(), _USUAL_SECONDS
        self._last_look, self._next_look = (0, self._saved_at), 0
        self._is_saved = False  # Whether nothing has happened since the last save or the restore.

    def close(self) -> None:
        self._keeper.close()

    def restore(self) -> bool:
        step = self._keeper.restore()
        self._last_look, self._is_saved = (step, time.monotonic()), step > 0
        return step > 0

    def after_step(self, step: int) -> None:
        self._is_saved = False
        self._keeper.maybe_save(step)
        if self._every is None and step >= self._next_look and self._is_due(step):
            self._save(step)

    def after_epoch(self, step: int) -> None:
        self._is_saved = False
        self._keeper.maybe_save(step)
        if self._every is None:
            self._save(step)

    def save_last(self, step: int) -> None:
        if not self._is_saved:
            self._save(step)

    def is_asked_to_stop(self) -> bool:
        """All ranks ask together. If so, `after_step` saves and exits."""
        return bool(self._keeper._agreed_stop(0, False))

    def _is_due(self, step: int) -> bool:
        """By rank 0's clock, which also says how many steps may pass before the ranks need to look at it again."""
        now, (then_step, then) = time.monotonic(), self._last_look
        stride = int(_LOOK_SECONDS * (step - then_step) / max(now - then, 1e-9))
        is_due, stride = self._team.from_first((now - self._saved_at >= self._interval, stride))
        self._last_look, self._next_look = (step, now), step + min(max(stride, 1), _MOST_STEPS_UNSEEN)
        return is_due

    def _save(self, step: int) -> None:
        began = time.monotonic()
        self._keeper.save(step)
        self._saved_at, self._is_saved = time.monotonic(), True
        self._interval = max(_USUAL_SECONDS, _WORK_PER_SAVE * (self._saved_at - began))
