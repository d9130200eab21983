"""Whose fault a rank's error is, and how to say it in short. The error that ends a script is often not the first."""

from __future__ import annotations

import os
import traceback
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
    sites = [
        f"{os.path.basename(frame.f_code.co_filename)}:{number}: "
        for frame, number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _OWN_PACKAGES
    ]
    text = "".join(traceback.format_exception_only(error)).rstrip()
    return "".join(sites[-1:]) + text.removeprefix(f"{type(error).__module__}.")
