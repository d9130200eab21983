"""What a rank is doing: as it says itself, or as far as its silence shows."""

from __future__ import annotations

import contextlib
import linecache
import os
import socket
import sys
import threading
import traceback
from types import FrameType

from .roll_call import Contact, Silence

Stack = list[tuple[str, int, str]]  # File, line and function, from the outermost call inwards.

_MOST_FRAMES = 8
# The modules and functions in which debuggers wait for their user.
_DEBUGGERS = {
    ("pdb", "interaction"),
    ("oarlock_launch.typed", "interaction"),
    ("pudb.debugger", "interaction"),
    ("pydevd", "do_wait_suspend"),
}


def _namespace(kind: str) -> str:
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return boot.read() + os.readlink(f"/proc/self/ns/{kind}")
    return socket.gethostname()


def process_space() -> str:
    return _namespace("pid")


def network_space() -> str:
    """Equal for processes that share a loopback interface."""
    return _namespace("net")


def main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def own_stack() -> Stack:
    """The script's innermost frames, and the first and last of ours that they have called."""
    frame = main_frame()
    frames = [] if frame is None else list(traceback.walk_stack(frame))[::-1]
    launched = [index for index, (each, _) in enumerate(frames) if _module(each) == "oarlock_launch.script"]
    frames = frames[launched[-1] + 1 :] if launched else frames
    is_ours = [_module(each).startswith(("oarlock.", "oarlock_comm.")) for each, _ in frames]
    kept = [pair for i, pair in enumerate(frames) if not (0 < i < len(frames) - 1 and all(is_ours[i - 1 : i + 2]))]
    return [(each.f_code.co_filename, line or 0, each.f_code.co_name) for each, line in kept[-_MOST_FRAMES:]]


def is_at_breakpoint() -> bool:
    frames = (frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
    return any((_module(frame), frame.f_code.co_name) in _DEBUGGERS for frame in frames)


def describe_stack(stack: Stack) -> str:
    lines = ["is here:"]
    for file, line, function in stack:
        lines.append(f'    File "{file}", line {line}, in {function}')
        if source := linecache.getline(file, line).strip():
            lines.append(f"      {source}")
    return "\n".join(lines) if stack else "is ending."


def is_frozen(contact: Contact) -> bool:
    """For a rank in this process's own space."""
    with contextlib.suppress(Exception):  # Even the import may fail, in a process that is short of descriptors.
        import psutil

        return bool(psutil.Process(contact.process).status() == psutil.STATUS_STOPPED)
    return False


def describe_silence(silence: Silence, contact: Contact, is_near: bool) -> str:
    if silence is not Silence.MUTE:
        return f"cannot be reached at {contact.host}: the link is cut, or the host is down."
    if not is_near:
        return f"does not answer at {contact.host}: it is frozen, or in a long native call."
    if is_frozen(contact):
        return "is frozen: a signal such as SIGSTOP has stopped it."
    return "is in a long native call. Its stack is in its own output."
