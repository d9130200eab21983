"""The calling thread's state: the named slots through which higher layers steer dispatch."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .place import Place, set_device

if TYPE_CHECKING:
    from .graph import Scope
    from .op import Op
    from .tensor import Tensor


class _Mode(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        # Takes an op instead of running it, and returns stand-ins for its results.
        self.recorder: Callable[[Op, Sequence[Tensor], dict[str, Any]], Any] | None = None
        # Casts an op's inputs before it runs or is recorded.
        self.autocast: Callable[[Op, Sequence[Tensor]], Sequence[Tensor]] | None = None
        # Whether a forward is running for the second time, for `recompute`, and must leave no trace.
        self.is_replay = False
        # Every graph node made now is stamped with these.
        self.scopes: tuple[Scope, ...] = ()


mode = _Mode()


def in_dynamic_mode() -> bool:
    """Whether ops run as they are called."""
    return mode.recorder is None


def disable_static(place: Place | str | None = None) -> None:
    """Run ops as they are called, as oarlock does from the start. `place` is passed to `set_device`."""
    mode.recorder = None
    if place is not None:
        set_device(place)
