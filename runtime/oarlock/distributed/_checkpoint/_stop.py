"""Turn SIGTERM and SIGUSR1 into a request that training can answer between two steps."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from types import FrameType
from typing import Any

from oarlock_comm.callers import warn

_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)

_listeners: list[Listener] = []
_displaced: dict[int, Any] = {}  # The handlers that were there before ours.
# By process, the first signal that no Checkpointer has answered. One that is made later still does.
_requests: dict[int, int] = {}


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _put_back(number: int) -> None:
    handler = _displaced.pop(number)
    signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _handle(number: int, frame: FrameType | None) -> None:
    listeners = [listener for listener in _listeners if listener.process == os.getpid()]
    if listeners:
        _requests.setdefault(os.getpid(), number)
    if callable(displaced := _displaced.get(number)):
        displaced(number, frame)
    elif not listeners and signal.getsignal(number) is _handle:
        _put_back(number)  # Nobody will answer, as in a fork that `Pool.terminate` means to end.
        signal.raise_signal(number)
    elif listeners and not any(listener.is_asked for listener in listeners):
        name = signal.Signals(number).name
        with contextlib.suppress(OSError):
            os.write(2, f"oarlock: {name} waits for Checkpointer.maybe_save, which has not been called yet.\n".encode())


class Listener:
    def __init__(self) -> None:
        self.process, self.is_asked = os.getpid(), False
        _listeners.append(self)
        if not _on_main_thread():
            warn(
                "This Checkpointer was made outside the main thread, so it cannot catch SIGTERM to save before a stop. "
                "Make it in the main thread."
            )
            return
        for number in _SIGNALS:
            # A handler that came after ours may call ours, so ours must not call it.
            if number not in _displaced or not callable(signal.getsignal(number)):
                _displaced[number] = signal.getsignal(number)
                signal.signal(number, _handle)

    def request(self) -> int:
        """The signal that waits for an answer, or 0."""
        self.is_asked = True
        return _requests.get(self.process, 0)

    def note_answer(self) -> None:
        _requests.pop(self.process, None)

    def renew(self) -> None:
        """MPI takes over SIGUSR1 when it starts, without Python's knowledge."""
        for number in _SIGNALS if _on_main_thread() else ():
            if signal.getsignal(number) is _handle:
                signal.signal(number, _handle)

    def release(self) -> None:
        _listeners.remove(self)
        for number in _SIGNALS if _on_main_thread() and not _listeners else ():
            if signal.getsignal(number) is _handle:
                _put_back(number)
