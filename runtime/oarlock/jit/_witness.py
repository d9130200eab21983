"""Watches the calls that a function makes while it is traced, and stops it before one that a graph would lose.

So all of a user's code that a trace ran is code that the survey has read, and none of it has asked the system anything.
"""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterator
from types import CodeType, FrameType
from typing import Any

from oarlock_comm.collector import without_collections

from ..core.mode import Unrecordable
from ..core.op import Op
from ..core.tensor import Tensor
from ._code import LIBRARIES, OURS, Unfollowable, package_of, package_of_scope

_SYSTEM = {"time", "posix", "resource", "select", "mmap", "gc", "sqlite3", "_queue", "_signal", "_socket", "_uuid"}
_ACTIONS = {
    "builtins.print": "prints",
    "builtins.input": "reads input",
    "builtins.__subclasses__": "lists a class's subclasses",
    "_thread.locked": "asks a lock",
    "_random": "draws Python's random numbers",
    "_thread.start_new_thread": "starts a thread",
    "_thread.start_joinable_thread": "starts a thread",
    **dict.fromkeys(("io", "_io", "_csv", "_pickle.dump", "numpy.tofile"), "uses a file"),
    **dict.fromkeys(("datetime.now", "datetime.utcnow", "datetime.today"), "reads the clock"),
}
_EVALUATORS = {"builtins.eval", "builtins.exec", "builtins.__import__"}
_SCOPES = {"f_globals", "f_locals", "__globals__"}
_UNWATCHED = {"importlib", "_frozen_importlib", "warnings", "_py_warnings", "numba"}  # With all that they call.
# What a tensor without values cannot say of the one that it stands for.
_OF_REAL_TENSORS = ("is_leaf", "grad_fn", "inplace_version", "strides")


class SideEffect(Unrecordable):
    """It may be one that only a first call has, such as filling a cache."""


class Unsurveyed(Unfollowable):
    code: CodeType


class _Stop(BaseException):
    """The function's own handlers let it pass."""


def _code_of(member: Any) -> Any:
    return getattr(getattr(member, "fget", member), "__code__", None)


def _origin(function: Any) -> str:
    """The package of a function or a method in C."""
    owner = function.__self__
    bases = (owner if isinstance(owner, type) else type(owner)).__mro__
    return package_of(function) or next((package_of(b) for b in bases if function.__name__ in vars(b)), "builtins")


def forbidden_action(function: Any) -> str | None:
    """What a function in C does that a graph cannot, if anything."""
    package, owner = _origin(function), function.__self__
    name = f"{package}.{function.__name__}"
    if owner is not None and (owner is sys.stdout or owner is sys.stderr):
        return "prints"
    if name == "posix.fspath" or isinstance(owner, io.StringIO | io.BytesIO):
        return None
    return f"calls {name.replace('posix', 'os')}" if package in _SYSTEM else _ACTIONS.get(name, _ACTIONS.get(package))


def _is_users(frame: FrameType | None) -> bool:
    return frame is not None and package_of_scope(frame.f_globals) not in LIBRARIES


def _is_for_us(frame: FrameType | None) -> bool:
    """Whether it is oarlock that has called into the libraries, and not a user."""
    while frame is not None and not _is_users(frame):
        if package_of_scope(frame.f_globals) in OURS:
            return True
        frame = frame.f_back
    return False


def _arguments(frame: FrameType) -> list[object]:
    given = list(frame.f_locals.values())
    return [*given, *(item for each in given if type(each) is tuple for item in each)]


class Witness:
    """`surveyed` has the ids of the code that may run. With None any may, for a graph that is never to go stale."""

    def __init__(self, surveyed: Collection[int] | None) -> None:
        self.alarms: list[Callable[[], bool]] = []  # Each says whether a logger would now answer otherwise.
        self._surveyed = surveyed
        self._unwatched: FrameType | None = None
        self._of_real_tensors = {id(_code_of(vars(Tensor).get(name))): name for name in _OF_REAL_TENSORS}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        profiler: Any = sys.getprofile()
        with without_collections():  # A collection runs code that is not the function's.
            try:
                sys.setprofile(self._notice)
                yield
            except _Stop as stop:
                raise stop.args[0] from None
            finally:
                sys.setprofile(profiler if callable(profiler) else None)
                if hasattr(profiler, "enable") and not callable(profiler):  # cProfile's.
                    profiler.enable()

    def _notice(self, frame: FrameType, event: str, function: Any) -> None:
        if self._unwatched is not None:
            if frame is self._unwatched and event == "return":
                self._unwatched = None
        elif event == "call":
            self._enter(frame)
        elif event == "c_call":
            self._call_c(frame, function)

    def _enter(self, frame: FrameType) -> None:
        code, package = frame.f_code, package_of_scope(frame.f_globals)
        if code is Op.__call__.__code__:
            self._unwatched = frame
        elif package in _UNWATCHED:
            self._unwatched = frame
            if code.co_name == "_find_and_load" and _is_users(frame.f_back):
                self._doubt(SideEffect, frame, "imports a module, which a graph cannot do.")
            elif code.co_name in ("import_module", "reload") and _is_users(frame.f_back):
                self._doubt(Unfollowable, frame, "finds a module by its name. Import it outside the function.")
        elif package == "logging":
            self._log(frame)
        elif package not in LIBRARIES:
            self._enter_users(frame)
        elif id(code) in self._of_real_tensors and _is_users(frame.f_back):
            self._doubt(Unrecordable, frame, f"asks for a tensor's {code.co_name}, which a graph does not know.")

    def _enter_users(self, frame: FrameType) -> None:
        code = frame.f_code
        if self._surveyed is None or id(code) in self._surveyed:
            if "modules" in code.co_names and "sys" in code.co_names:
                self._doubt(Unfollowable, frame, "looks into sys.modules. Import the module outside the function.")
            if not _SCOPES.isdisjoint(code.co_names):
                self._doubt(Unfollowable, frame, "looks into the variables of other code.")
            return
        arguments = set(map(id, _arguments(frame)))
        if id(frame.f_back) in arguments:  # A signal's handler.
            self._unwatched = frame
        elif id(sys.stdout) in arguments or id(sys.stderr) in arguments:
            self._refuse(frame, "prints")
        else:
            error = Unsurveyed(f"it reaches {code.co_name} at {_line(frame)} in a way that cannot be followed.")
            error.code = code
            raise _Stop(error)

    def _log(self, frame: FrameType) -> None:
        if self._surveyed is None or frame.f_code is logging.getLogger.__code__:
            self._unwatched = frame
        elif frame.f_code is logging.Logger.isEnabledFor.__code__:
            self._unwatched = frame
            is_written = functools.partial(frame.f_locals["self"].isEnabledFor, frame.f_locals["level"])
            if is_written():
                self._refuse(frame, "writes to a log")
            self.alarms.append(is_written)
        elif frame.f_code is logging.Logger.getEffectiveLevel.__code__:
            self._unwatched = frame
            level = (logger := frame.f_locals["self"]).getEffectiveLevel()
            self.alarms.append(lambda: logger.getEffectiveLevel() != level)
        elif frame.f_code is logging.basicConfig.__code__:
            raise _Stop(SideEffect("it sets up logging, which a graph cannot do."))

    def _call_c(self, frame: FrameType, function: Any) -> None:
        package = _origin(function)
        name = f"{package}.{function.__name__}"
        if name in _EVALUATORS and _is_users(frame):
            self._doubt(Unfollowable, frame, f"calls {function.__name__}, and what that reads cannot be followed.")
        elif package not in LIBRARIES and _is_users(frame):
            self._doubt(Unfollowable, frame, f"calls {name}, whose state in C cannot be followed.")
        elif (action := forbidden_action(function)) and (function is open or not _is_for_us(frame)):
            self._refuse(frame, action)

    def _refuse(self, frame: FrameType, action: str) -> None:
        raise _Stop(Unrecordable(f"{_line(frame)} {action}, which a graph cannot do."))

    def _doubt(self, kind: type[Unrecordable], frame: FrameType, reason: str) -> None:
        """For what is right in this call, and may not be in a later one."""
        if self._surveyed is not None:
            raise _Stop(kind(f"{_line(frame)} {reason}"))


def _line(frame: FrameType) -> str:
    while frame.f_back is not None and not _is_users(frame):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
