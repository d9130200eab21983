"""A run's callbacks, with the ones that it adds by itself."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from typing import Any

from ..callbacks import Callback, EarlyStopping, LRScheduler, ModelCheckpoint, ProgBarLogger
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
    routines = [ModelCheckpoint(save_freq, save_dir), LRScheduler()]
    return callbacks + [routine for routine in routines if not any(isinstance(c, type(routine)) for c in callbacks)]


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
