"""What a rank of `spawn` leaves in its folder, and how it gets there."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NamedTuple

from oarlock_comm import environment
from oarlock_comm.pickling import pickled

CALL, RESULT, FAILURE = "call", ".result", ".failure"


class Failure(NamedTuple):
    rank: int
    time: float
    is_consequence: bool  # Whether it only reports what another rank has done.
    traceback: str
    summary: str
    pickled: bytes

    def exception(self) -> Exception:
        """The one that was raised, if it can be rebuilt and will not end the caller's program in silence."""
        with contextlib.suppress(Exception):
            if isinstance(error := pickle.loads(self.pickled), Exception):
                return error
        return RuntimeError(f"rank {self.rank} failed with {self.summary}")


def _leave_behind(path: Path, data: bytes) -> None:
    """Whole or not at all: a rank is killed when another fails."""
    partial = path.with_suffix(".partial")
    partial.write_bytes(data)
    partial.rename(path)


def _end_with_caller(folder: Path) -> None:
    with contextlib.suppress(OSError), (folder / CALL).open("rb") as lease:
        fcntl.flock(lease, fcntl.LOCK_SH)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)


def _describe(error: BaseException, rank: int) -> Failure:
    data = b""
    with contextlib.suppress(Exception):
        data = pickled(error).tobytes()
    is_consequence = hasattr(error, "_culprits") or type(error).__module__ == "mpi4py.MPI"
    summary = "".join(traceback.format_exception_only(error)).strip()
    return Failure(rank, time.time(), is_consequence, "".join(traceback.format_exception(error)), summary, data)


def run_rank(folder: Path) -> None:
    rank = environment.placement().rank
    threading.Thread(target=_end_with_caller, args=[folder], name="oarlock-caller", daemon=True).start()
    try:
        sys.path[:], sys.argv[:], call = pickle.loads((folder / CALL).read_bytes())
        func, args = pickle.loads(call)
        try:
            result = func(*args)
        except SystemExit as request:
            if request.code not in (None, 0):
                raise
            result = None
        _leave_behind(folder / f"{rank}{RESULT}", pickled(result).tobytes())
    except BaseException as error:
        _leave_behind(folder / f"{rank}{FAILURE}", pickle.dumps(tuple(_describe(error, rank))))
        raise
