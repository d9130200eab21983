"""Run the user's program in a rank as `python` would, and tell the launcher how it ends."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import faulthandler
import functools
import importlib.machinery
import io
import os
import runpy
import sys
import traceback
import types
from collections.abc import Sequence
from typing import Any

from .blame import assess
from .line import Line
from .processes import STACK_SIGNAL

# Tells oarlock whether to wait for the other ranks at exit.
_ENDS = "OARLOCK_RANK_ENDS"
_LONGEST_SUMMARY = 4000


def run(command: Sequence[str], is_module: bool, launcher: Line) -> None:
    os.environ[_ENDS] = "together"
    atexit.register(launcher.tell, "done")  # The first to be registered runs last.
    sys.breakpointhook = functools.partial(_break, launcher)
    sys.meta_path.insert(0, _MpiImport(launcher))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL)
    sys.argv = list(command)
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(command[0]))
    try:
        if is_module:
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        else:
            _run_file(os.path.abspath(command[0]))
    except SystemExit as request:
        if request.code not in (None, 0):
            _note_failure(launcher, request.code if isinstance(request.code, int) else 1, request)
        raise
    except BaseException as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        code = 130 if isinstance(error, KeyboardInterrupt) else 1
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        _note_failure(launcher, code, error)
        raise SystemExit(code) from None
    finally:
        if launcher.ask("is stopping"):  # The signal may have cut another rank's collective short.
            os.environ[_ENDS] = "alone"


def _run_file(path: str) -> None:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __builtins__=builtins)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def _break(launcher: Line, *args: Any, **kwargs: Any) -> Any:
    if os.environ.get("PYTHONBREAKPOINT") or not launcher.is_ours:
        return sys.__breakpointhook__(*args, **kwargs)
    from .typed import Debugger

    debugger = Debugger()
    if header := kwargs.get("header"):
        debugger.message(header)
    return debugger.set_trace(sys._getframe(1))


class _MpiImport:
    """Finds no module, but notices a script that starts MPI by itself, which waits for all ranks with no timeout."""

    def __init__(self, launcher: Line) -> None:
        self._launcher = launcher

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> None:
        if name != "mpi4py.MPI" or not sys.modules["mpi4py"].rc.initialize or "MPI4PY_RC_INITIALIZE" in os.environ:
            return
        if not any(frame.f_globals.get("__name__") == "importlib.util" for frame, _ in traceback.walk_stack(None)):
            self._launcher.tell("importing")


def _note_failure(launcher: Line, code: int, error: BaseException) -> None:
    summary, culprits = assess(error)
    os.environ[_ENDS] = "alone"
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
    launcher.tell("failed", code % 256 or 1, summary[:_LONGEST_SUMMARY], culprits)
