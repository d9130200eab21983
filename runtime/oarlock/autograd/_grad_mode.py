"""Switch the recording of gradients on and off, for the calling thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast, overload

from ..core.mode import mode

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _GradMode:
    """A context manager and a decorator. One object may be entered again while it is in use."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(mode.grad_enabled)
        mode.grad_enabled = self._enabled

    def __exit__(self, *_: object) -> None:
        mode.grad_enabled = self._outer.pop()

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with _GradMode(self._enabled):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode holds inside the generator only, not in the loop that consumes it.
            generator, sent = function(*args, **kwargs), None
            while True:
                try:
                    with _GradMode(self._enabled):
                        value = generator.send(sent)
                except StopIteration as stop:
                    return stop.value
                sent = yield value

        return cast(_Function, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


@overload
def no_grad(func: None = None) -> _GradMode: ...
@overload
def no_grad(func: _Function) -> _Function: ...
def no_grad(func: Callable[..., Any] | None = None) -> Any:
    """Record no gradients in a `with` block or a decorated function."""
    return _GradMode(False) if func is None else _GradMode(False)(func)


@overload
def enable_grad(func: None = None) -> _GradMode: ...
@overload
def enable_grad(func: _Function) -> _Function: ...
def enable_grad(func: Callable[..., Any] | None = None) -> Any:
    """Record gradients in a `with` block or a decorated function, also under `no_grad`."""
    return _GradMode(True) if func is None else _GradMode(True)(func)


class set_grad_enabled(_GradMode):
    """Set the mode at once. Used with `with` or as a decorator, it holds there alone."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    def __call__(self, function: _Function) -> _Function:
        self.__exit__()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether ops on this thread record gradients."""
    return mode.grad_enabled
