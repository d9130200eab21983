"""Run the user's program in a rank as `python` would, and make sure that a failure ends the process."""

from __future__ import annotations

import builtins
import contextlib
import faulthandler
import importlib.machinery
import io
import os
import runpy
import sys
import threading
import types
from collections.abc import Callable, Sequence

# How long threads and exit handlers may hold up a rank that has failed, while the others wait for it.
_CLEANUP_SECONDS = 3.0
# Tells oarlock whether to wait for the other ranks at exit.
_ENDS = "OARLOCK_RANK_ENDS"


def run(command: Sequence[str], is_module: bool, was_asked_to_stop: Callable[[], bool]) -> None:
    os.environ[_ENDS] = "together"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    faulthandler.enable()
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
            _note_failure(request.code if isinstance(request.code, int) else 1)
        raise
    except BaseException as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        code = 130 if isinstance(error, KeyboardInterrupt) else 1
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        _note_failure(code)
        raise SystemExit(code) from None
    finally:
        if was_asked_to_stop():  # The signal may have cut another rank's collective short.
            os.environ[_ENDS] = "alone"


def _run_file(path: str) -> None:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __builtins__=builtins)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def _note_failure(code: int) -> None:
    os.environ[_ENDS] = "alone"
    watchdog = threading.Timer(_CLEANUP_SECONDS, os._exit, [code])
    watchdog.daemon = True
    watchdog.start()
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
