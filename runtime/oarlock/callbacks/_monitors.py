"""Callbacks that act on an evaluation's scores. Those are the same on all ranks, and so are the decisions."""

from __future__ import annotations

import math
import os

import numpy as np

from oarlock_comm.callers import warn

from ..optimizer import lr
from ._callback import Callback, Logs, say

_HIGHER_IS_BETTER = ("acc", "auc", "precision", "recall", "f1")


class _Monitor(Callback):
    def __init__(self, monitor: str, mode: str, patience: int, verbose: int, min_delta: float) -> None:
        super().__init__()
        if mode not in ("auto", "min", "max"):
            raise ValueError(f"{type(self).__name__}'s mode is 'auto', 'min' or 'max', not {mode!r}.")
        self.monitor, self.mode, self.patience, self.verbose = monitor, mode, patience, verbose
        self.min_delta = abs(min_delta)
        rises = mode == "max" or (mode == "auto" and any(word in monitor.lower() for word in _HIGHER_IS_BETTER))
        self._sign = 1 if rises else -1

    @property
    def _worst(self) -> float:
        return -self._sign * math.inf

    def _score(self, logs: Logs | None) -> float | None:
        """Of several losses, the first."""
        if logs is not None and self.monitor in logs:
            return float(np.ravel(logs[self.monitor])[0])
        warn(
            f"{type(self).__name__} does nothing, because the evaluation has no score named {self.monitor!r}. "
            f"Monitor one of {self.params.get('metrics', [])}."
        )
        return None

    def _beats(self, score: float, best: float) -> bool:
        return self._sign * score > self._sign * best + self.min_delta


class EarlyStopping(_Monitor):
    """Stop `fit` once `patience` evaluations in a row have not improved `monitor` by more than `min_delta`.

    The first must beat `baseline`. With `save_best_model` and fit's `save_dir`, the best is saved as `best_model`.
    """

    _kept = ("best_value", "wait_epoch", "stopped_epoch")

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        super().__init__(monitor, mode, patience, verbose, min_delta)
        self.baseline, self.save_best_model = baseline, save_best_model
        self.save_dir: str | os.PathLike[str] | None = None
        self._reset()

    def _reset(self) -> None:
        self.best_value = self._worst if self.baseline is None else self.baseline
        self.wait_epoch = self.stopped_epoch = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._reset()

    def on_eval_end(self, logs: Logs | None = None) -> None:
        if (score := self._score(logs)) is None:
            return
        self.stopped_epoch += 1
        if self._beats(score, self.best_value):
            self.best_value, self.wait_epoch = score, 0
            if self.save_best_model and self.save_dir is not None:
                self.model.save(os.path.join(self.save_dir, "best_model"))
            return
        self.wait_epoch += 1
        if self.wait_epoch >= self.patience:
            self.model.stop_training = True
            if self.verbose:
                say(
                    f"Early stopping: {self.monitor} has not beaten {self.best_value:.4g} "
                    f"in {self.wait_epoch} evaluation(s)."
                )


class ReduceLROnPlateau(_Monitor):
    """Multiply the rate by `factor`, down to `min_lr`, once `patience` evaluations have not improved `monitor`.

    After that it lets `cooldown` evaluations pass. The optimizer's rate must be a number, not a schedule.
    """

    _kept = ("best", "wait", "cooldown_counter")

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        super().__init__(monitor, mode, patience, verbose, min_delta)
        if not 0 <= factor < 1:
            raise ValueError(f"ReduceLROnPlateau multiplies the rate by a factor from 0 to below 1, not {factor}.")
        self.factor, self.cooldown, self.min_lr = factor, cooldown, min_lr
        self._reset()

    def _reset(self) -> None:
        self.best, self.wait, self.cooldown_counter = self._worst, 0, 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._reset()

    def in_cooldown(self) -> bool:
        """Whether it still rests after a reduction."""
        return self.cooldown_counter > 0

    def on_eval_end(self, logs: Logs | None = None) -> None:
        if (score := self._score(logs)) is None:
            return
        optimizer = self.model._optimizer
        if optimizer is None or isinstance(optimizer._learning_rate, lr.LRScheduler):
            warn("ReduceLROnPlateau does nothing without an optimizer whose rate is a number. Leave out the schedule.")
            return
        self.cooldown_counter -= self.in_cooldown()
        if self._beats(score, self.best):
            self.best, self.wait = score, 0
        elif not self.in_cooldown():
            self.wait += 1
            if self.wait >= self.patience and optimizer.get_lr() > self.min_lr:
                optimizer.set_lr(max(optimizer.get_lr() * self.factor, self.min_lr))
                self.wait, self.cooldown_counter = 0, self.cooldown
                if self.verbose:
                    say(f"{self.monitor} has stalled, so the learning rate is now {optimizer.get_lr():.4g}.")
