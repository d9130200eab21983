"""Whose fault a rank's error is, and how to say it in short. The error that ends a script is often not the first."""

from __future__ import annotations

import os
import sys
import traceback
from types import FrameType
from typing import NamedTuple

_OWN_PACKAGES = ("oarlock", "oarlock_comm", "oarlock_launch", "runpy")


class Blame(NamedTuple):
    summary: str
    culprits: list[int] | None  # None if the fault is this rank's own.


def assess(error: BaseException) -> Blame:
    chain = _chain(error)
    complaints = [each for each in chain if _culprits(each) is not None]
    if not complaints:
        is_bare_exit = isinstance(error, SystemExit) and isinstance(error.code, int)
        return Blame(_summarise(chain[1] if is_bare_exit and len(chain) > 1 else error), None)
    complaint = complaints[-1]
    if complaint is chain[-1]:
        return Blame(_summarise(complaint), _culprits(complaint))
    summary = f"{_summarise(chain[-1])}\nWhile that was handled: {_summarise(complaint)}"
    # A collective in a `finally` or an `except` is out of step because this rank has failed.
    return Blame(summary, None if type(complaint).__name__ == "CollectiveMismatch" else _culprits(complaint))


def _chain(error: BaseException) -> list[BaseException]:
    """It, and those that were being handled when it was raised, without the guard's signals to itself."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) is not None and earlier not in chain:
        chain.append(earlier)
    return [error, *(each for each in chain[1:] if not _is_internal(each))]


def _is_internal(error: BaseException) -> bool:
    return type(error).__module__.startswith("oarlock_comm.") and not hasattr(error, "_culprits")


def _culprits(error: BaseException) -> list[int] | None:
    """The guard names other ranks, and MPI fails when one has gone."""
    return getattr(error, "_culprits", [] if type(error).__module__ == "mpi4py.MPI" else None)


def _summarise(error: BaseException) -> str:
    """The error, after the innermost line of the user's that it passed."""
    if isinstance(error, SystemExit) and error.code not in (None, 0):
        return "" if isinstance(error.code, int) else str(error.code)
    frames = [each for each in traceback.walk_tb(error.__traceback__) if not _is_ours(each[0])]
    frame, number = max(reversed(frames), key=lambda each: _nearness(each[0]), default=(None, 0))
    site = "" if frame is None else f"{os.path.basename(frame.f_code.co_filename)}:{number}: "
    text = "".join(traceback.format_exception_only(error)).rstrip()
    return site + text.removeprefix(f"{type(error).__module__}.")


def _is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_PACKAGES


def _nearness(frame: FrameType) -> int:
    """To the user: 0 for Python's own code, 1 for a library's, and 2 for the script and its package."""
    path, package = frame.f_code.co_filename, frame.f_globals.get("__package__")
    script = getattr(sys.modules["__main__"], "__package__", None)
    if package and script and package.partition(".")[0] == script.partition(".")[0]:
        return 2
    if not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep)):
        return 1
    return 0 if path.startswith((os.path.dirname(os.__file__) + os.sep, "<")) else 2
