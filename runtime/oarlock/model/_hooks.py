"""A run's callbacks, with the ones that it adds by itself."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Mapping
from typing import Any

from oarlock_comm.callers import warn

from ..callbacks import Callback, EarlyStopping, LRScheduler, ModelCheckpoint, ProgBarLogger, ReduceLROnPlateau
from ..metric import Metric
from ..optimizer.lr import ReduceOnPlateau
from ._fields import as_list


def with_progress(given: Any, log_freq: int, verbose: int) -> list[Callback]:
    callbacks = as_list(given)
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise TypeError(f"A callback is an instance of a subclass of oarlock.callbacks.Callback, not {callback!r}.")
    if verbose and not any(isinstance(each, ProgBarLogger) for each in callbacks):
        callbacks.insert(0, ProgBarLogger(log_freq, verbose))
    return callbacks


def with_routines(callbacks: list[Callback], save_dir: Any, save_freq: int) -> list[Callback]:
    for callback in callbacks:
        if isinstance(callback, EarlyStopping) and save_dir is not None:
            callback.save_dir = save_dir
    saving, stepping = ModelCheckpoint(save_freq, save_dir), LRScheduler()
    folders = [each.save_dir for each in callbacks if isinstance(each, ModelCheckpoint)]
    saves = any(not save_dir or (folder and os.path.abspath(folder) == os.path.abspath(save_dir)) for folder in folders)
    steps = any(isinstance(each, LRScheduler) for each in callbacks)
    return callbacks + [routine for routine, is_there in [(saving, saves), (stepping, steps)] if not is_there]


def warn_of_idlers(callbacks: list[Callback], optimizer: Any) -> None:
    """For a `fit` without evaluations. A callback of the user's may step the schedule by itself."""
    idlers: list[object] = [each for each in callbacks if isinstance(each, EarlyStopping | ReduceLROnPlateau)]
    schedule = getattr(optimizer, "_learning_rate", None)
    if isinstance(schedule, ReduceOnPlateau) and all(
        type(each).__module__.startswith("oarlock.") for each in callbacks
    ):
        idlers.append(schedule)
    for idler in idlers:
        warn(f"{type(idler).__name__} does nothing without eval_data.")


def require_resumable(callbacks: list[Callback], metrics: list[Metric]) -> None:
    """Or the lack would show only once the run has been stopped, if at all."""
    for holder in (*callbacks, *metrics):
        own = {name for kind in type(holder).__mro__ if kind is not Callback for name in vars(kind)}
        if "state_dict" in own and "set_state_dict" not in own:
            raise TypeError(
                f"{type(holder).__name__} has state_dict but no set_state_dict, so a resumed run would lose its state. "
                "Define that too."
            )


class Hooks:
    """Leaving its `with` block closes the callbacks' bar and files, also after an error."""

    def __init__(self, callbacks: list[Callback], model: Any, params: dict[str, Any]) -> None:
        self.callbacks, self.params = callbacks, params
        for callback in callbacks:
            callback.set_model(model)
        for callback in callbacks:
            callback.set_params(params)

    def __enter__(self) -> Hooks:
        return self

    def __exit__(self, *_: object) -> None:
        for callback in self.callbacks:
            callback._after_run()

    def listening(self, hook: str) -> list[Callable[..., Any]]:
        methods = [getattr(callback, hook) for callback in self.callbacks]
        return [method for method in methods if getattr(method, "__func__", None) is not getattr(Callback, hook)]

    def call(self, hook: str, *arguments: Any) -> None:
        for method in self.listening(hook):
            method(*arguments)

    @property
    def watches_steps(self) -> bool:
        """Whether a user's own code sees each step's logs, and so might act on them."""
        modules = (str(getattr(method, "__module__", "")) for method in self.listening("on_train_batch_end"))
        return not all(module.startswith("oarlock.") for module in modules)

    def _by_key(self) -> dict[str, Callback]:
        """A resumed run may have other callbacks, or the same in another order."""
        counts: collections.Counter[str] = collections.Counter()
        keyed = {}
        for callback in self.callbacks:
            counts[name := type(callback).__name__] += 1
            keyed[f"{name} {counts[name]}"] = callback
        return keyed

    def state_dict(self) -> dict[str, Any]:
        return {key: callback.state_dict() for key, callback in self._by_key().items()}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        for key, callback in self._by_key().items():
            if key in state:
                callback.set_state_dict(state[key])
