"""The callbacks that `fit` adds by itself: saving weights, and stepping the schedule."""

from __future__ import annotations

import os

from ..io._samplers import require_count
from ..optimizer import lr
from ._callback import Callback, Logs, require_writable


class ModelCheckpoint(Callback):
    """Call `Model.save` for `<save_dir>/<epoch>` every `save_freq` epochs from 0 on, and for `final` at the end."""

    def __init__(self, save_freq: int = 1, save_dir: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        self.save_freq, self.save_dir = require_count("save_freq", save_freq), save_dir

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.save_dir:
            require_writable(self.save_dir, "The files of save_dir")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if epoch % self.save_freq == 0:
            self._save(str(epoch))

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._save("final")

    def _save(self, name: str) -> None:
        if self.save_dir:
            self.model.save(os.path.join(self.save_dir, name))


class LRScheduler(Callback):
    """Step the optimizer's schedule after each batch, or after each epoch.

    `optimizer.lr.ReduceOnPlateau` is stepped after each evaluation instead, with its loss.
    """

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        super().__init__()
        if by_step and by_epoch:
            raise ValueError("A schedule is stepped by_step or by_epoch, not both. For epochs, pass by_step=False too.")
        self.by_step, self.by_epoch = by_step, by_epoch

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        if self.by_step:
            self._step()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.by_epoch:
            self._step()

    def on_eval_end(self, logs: Logs | None = None) -> None:
        schedule = getattr(self.model._optimizer, "_learning_rate", None)
        if isinstance(schedule, lr.ReduceOnPlateau) and (self.by_step or self.by_epoch) and logs and "loss" in logs:
            schedule.step(sum(logs["loss"]))

    def _step(self) -> None:
        schedule = self.model._optimizer._learning_rate
        if isinstance(schedule, lr.LRScheduler) and not isinstance(schedule, lr.ReduceOnPlateau):
            schedule.step()
