"""The calling thread's state: the named slots through which higher layers steer dispatch."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from oarlock_comm import spans

from .place import Place, set_device

if TYPE_CHECKING:
    from .graph import Scope
    from .lengths import Condition
    from .op import Op
    from .tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Mode(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        # Takes an op instead of running it, and returns stand-ins for its results.
        self.recorder: Any = None
        # While a function is traced, to be replaced by its graph: the reasons found so far why it cannot be.
        self.refusals: list[Unrecordable] | None = None
        # What the recorded code has assumed of open axes, each with the line that did.
        self.conditions: dict[Condition, str] | None = None
        # Casts an op's inputs before it runs or is recorded.
        self.autocast: Callable[[Op, Sequence[Tensor]], Sequence[Tensor]] | None = None
        # Set while `recompute` runs a forward again, which must leave no trace. It is shown each op's inputs.
        self.replay: Callable[[Op, Sequence[Tensor]], None] | None = None
        # Under `recompute`, a collective runs through this, which keeps its small result for the replay.
        self.remember: Callable[[Callable[[], Any]], Any] | None = None
        # For a node that starts to generate its gradients: whether it must keep what it saved.
        self.retains_graph = True
        # Every graph node made now is stamped with these.
        self.scopes: tuple[Scope, ...] = ()


mode = _Mode()


class Unrecordable(RuntimeError):
    """Code that is being recorded does what a graph cannot. A trace learns of it even if the code catches it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        if mode.refusals is not None:
            mode.refusals.append(self)


def caller_line() -> str:
    """The innermost line on the stack that is not oarlock's or NumPy's."""
    frame, package = sys._getframe(1), os.path.dirname(os.path.dirname(__file__)) + os.sep
    numpy = os.path.dirname(np.__file__) + os.sep
    while frame.f_back is not None and frame.f_code.co_filename.startswith((package, numpy, spans.__file__)):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def require_untraced(action: str) -> None:
    """For what happens outside the graph, and so would happen only once in a traced function."""
    if mode.refusals is not None:
        raise Unrecordable(f"{caller_line()} {action}, which a graph cannot do.")


def require_unrecorded(action: str) -> None:
    """As `require_untraced`, for what a static Program cannot hold either."""
    if mode.recorder is not None:
        raise Unrecordable(f"{caller_line()} {action}, which a graph cannot do.")


@contextlib.contextmanager
def changed_mode(**changes: Any) -> Iterator[None]:
    outer = {name: getattr(mode, name) for name in changes}
    vars(mode).update(changes)
    try:
        yield
    finally:
        vars(mode).update(outer)


def eagerly() -> contextlib.AbstractContextManager[None]:
    """Run ops in this block, even in static mode."""
    return changed_mode(recorder=None, conditions=None)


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
    require_untraced("leaves static mode")
    mode.recorder = mode.conditions = None
    if place is not None:
        set_device(place)
