"""The calling thread's state: the named slots through which higher layers steer dispatch."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .place import Place, set_device

if TYPE_CHECKING:
    from .graph import Scope
    from .op import Op
    from .tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Mode(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        # Takes an op instead of running it, and returns stand-ins for its results.
        self.recorder: Callable[[Op, Sequence[Tensor], dict[str, Any]], Any] | None = None
        # Casts an op's inputs before it runs or is recorded.
        self.autocast: Callable[[Op, Sequence[Tensor]], Sequence[Tensor]] | None = None
        # Set while `recompute` runs a forward again, which must leave no trace. It is shown each op's inputs.
        self.replay: Callable[[Op, Sequence[Tensor]], None] | None = None
        # Every graph node made now is stamped with these.
        self.scopes: tuple[Scope, ...] = ()


mode = _Mode()


class _Kernels:
    def __init__(self) -> None:
        choice = os.environ.get("OARLOCK_KERNELS") or "native"
        if choice not in ("native", "reference"):
            raise ValueError(f"OARLOCK_KERNELS is {choice!r}. Set it to 'native' or 'reference', or unset it.")
        self.enabled = choice == "native"


kernels = _Kernels()


def without_autocast(function: _Function) -> _Function:
    """For code whose dtypes are its own business, wherever a user calls it."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        outer, mode.autocast = mode.autocast, None
        try:
            return function(*args, **kwargs)
        finally:
            mode.autocast = outer

    return cast(_Function, call)


def in_dynamic_mode() -> bool:
    """Whether ops run as they are called."""
    return mode.recorder is None


def disable_static(place: Place | str | None = None) -> None:
    """Run ops as they are called, as oarlock does from the start. `place` is passed to `set_device`."""
    mode.recorder = None
    if place is not None:
        set_device(place)
