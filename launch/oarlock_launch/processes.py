"""See to it that no process outlives the job."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import subprocess

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
# Makes a rank print its Python stack. It is harmless to a process that does not expect it.
STACK_SIGNAL = signal.SIGURG

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: None
# For what a rank leaves running. Python's resource tracker needs it to remove the script's shared memory.
_TIDYING_SECONDS = 1.0


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def adopt_orphans() -> None:
    """On Linux, even a descendant that makes itself a daemon stays one."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C reaches the ranks once, through the launcher."""
    import subprocess  # Ranks start sooner without it.

    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=die_with_parent,
        **options,
    )


def end(process: subprocess.Popen[bytes]) -> None:
    """Kill what `start` gave, and all below it."""
    if process.poll() is None:
        _kill_descendants(process.pid)
        signal_group(process.pid, signal.SIGKILL)
        process.wait()


def signal_group(leader: int | None, number: int) -> bool:
    """Whether any process is in it."""
    if leader is None:
        return False
    try:
        os.killpg(leader, number)
    except OSError:
        return False
    return True


def end_descendants(group: int | None = None) -> None:
    """Of this process, which has adopted its orphans. Those in the process `group` are asked first."""
    if signal_group(group, signal.SIGTERM):
        deadline = time.monotonic() + _TIDYING_SECONDS
        while time.monotonic() < deadline and signal_group(group, signal.SIGCONT):
            time.sleep(0.01)
            _has_children()
        signal_group(group, signal.SIGKILL)
    while _has_children() and _kill_descendants(os.getpid()):
        time.sleep(0.01)


def _has_children() -> bool:
    """Those that have ended are collected."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _kill_descendants(ancestor: int) -> int:
    import psutil

    killed = 0
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(ancestor).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
                killed += 1
    return killed
