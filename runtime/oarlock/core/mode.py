"""The calling thread's state: the named slots through which higher layers steer dispatch."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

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
        # Every graph node made now is stamped with these.
        self.scopes: tuple[Scope, ...] = ()


mode = _Mode()
