"""The base of callbacks, and how the built-in ones read logs."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from ..collectives.world import get_rank

Logs = dict[str, Any]


class Callback:
    """Subclass it, and override the hooks that you need. They run on every rank, with `model` and `params` set."""

    _kept: ClassVar[tuple[str, ...]] = ()  # The attributes that a checkpoint holds.

    def __init__(self) -> None:
        self.model: Any = None
        self.params: dict[str, Any] = {}

    def set_params(self, params: dict[str, Any]) -> None:
        """Take the run's `epochs`, `steps` an epoch, `verbose`, and the names of its `metrics`."""
        self.params = params

    def set_model(self, model: Any) -> None:
        """Take the Model that is about to run."""
        self.model = model

    def state_dict(self) -> dict[str, Any]:
        """What `fit(checkpoint_dir=...)` saves. Override it, with `set_state_dict`, if your callback has state."""
        return {name: getattr(self, name) for name in self._kept}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to what `state_dict` gave. A resumed `fit` calls it after `on_train_begin`."""
        for name in self._kept:
            setattr(self, name, state_dict[name])

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """At the start of `fit`."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """At the end of `fit`, with the last epoch's logs."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Before an epoch's first step. Epochs count from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """After an epoch's last step and before its evaluation, with the whole job's scores."""

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Before a training step. Steps count from 0 in each epoch."""

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """After a training step, with its loss and the epoch's metrics so far."""

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        """Before an evaluation, with its number of `steps` and the names of its `metrics`."""

    def on_eval_end(self, logs: Logs | None = None) -> None:
        """After an evaluation, with its loss and metrics over all samples."""

    def on_eval_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Before a step of an evaluation."""

    def on_eval_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """After a step of an evaluation, with its loss and the metrics so far."""

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        """At the start of `predict`, with its number of `steps`."""

    def on_predict_end(self, logs: Logs | None = None) -> None:
        """At the end of `predict`."""

    def on_predict_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Before a step of `predict`."""

    def on_predict_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """After a step of `predict`."""

    def _after_run(self) -> None:
        """Give back what the run took, whether or not it ended well."""


def scores_in(logs: Logs | None, names: Iterable[str]) -> dict[str, float]:
    """Those that are numbers. Several losses are `loss_0`, `loss_1` and so on, and an epoch's loss is its mean."""
    logs = logs or {}
    scores: dict[str, float] = {}
    for name in filter(logs.__contains__, names):
        values = np.ravel(logs["mean_loss" if name == "loss" and "mean_loss" in logs else name])
        if values.dtype.kind in "biuf":
            keys = [name] if values.size == 1 else [f"{name}_{position}" for position in range(values.size)]
            scores.update(zip(keys, map(float, values), strict=True))
    return scores


def say(line: str) -> None:
    if get_rank() == 0:
        with contextlib.suppress(OSError):  # A reader that has gone, such as `head`, is no reason to lose a run.
            print(line, flush=True)


def require_writable(folder: str | os.PathLike[str], what: str) -> None:
    """On rank 0, which writes. Better now than after the first epoch."""
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if get_rank() == 0 and not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        code = errno.EACCES if os.path.isdir(nearest) else errno.ENOTDIR
        raise OSError(code, f"{what} cannot be written under {nearest}: {os.strerror(code)}. Choose another path.")
