"""Where the live bar goes: to the launcher, which owns the terminal, or straight to this process's own."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

from oarlock_launch import bar, line


class Screen:
    """This one is the launcher's."""

    def show(self, status: bar.Status | None, note: str = "") -> None:
        """`note` is for the rank's log, if it has one."""
        assert line.current is not None
        line.current.tell("bar", status, note)

    def mend(self) -> None:
        """Put the bar back if a print has removed it."""

    def close(self) -> None:
        self.show(None)


class _OwnScreen(Screen):
    """Whatever Python writes to the terminal erases the bar first.

    The streams get a `write` of ours and are not replaced, since logging's handlers hold on to the old ones.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._write, self._process = stream, stream.write, os.getpid()
        self._bar = ""
        self._is_drawn = self._is_in_line = False
        self._undo = contextlib.ExitStack()
        for each in {sys.stdout, sys.stderr}:
            if _descriptor_with_bar(each) is not None:
                self._intercept(each)

    def _intercept(self, stream: Any) -> None:
        own = vars(stream)
        earlier = {"write": own["write"]} if "write" in own else {}
        own["write"] = functools.partial(self._write_above, stream.write)
        self._undo.callback(own.update, earlier)
        self._undo.callback(own.pop, "write", None)

    def _write_above(self, write: Callable[[str], int], text: str) -> int:
        if text:
            # A loader's worker cannot know what its parent has drawn since the fork.
            if self._is_drawn or not (self._is_in_line or os.getpid() == self._process):
                self._erase()
            self._is_in_line = not str(text).endswith("\n")
        return write(text)

    def show(self, status: bar.Status | None, note: str = "") -> None:
        self._bar = "" if status is None else bar.render(status, self._stream.fileno(), self._stream.encoding)
        if self._bar:
            self._draw()
        elif self._is_drawn:
            self._erase()

    def mend(self) -> None:
        if self._bar and not self._is_drawn:
            self._draw()

    def close(self) -> None:
        self._undo.close()
        super().close()

    def _draw(self) -> None:
        if not self._is_in_line:
            self._is_drawn = True
            self._put(self._bar)

    def _erase(self) -> None:
        self._put(bar.ERASE)
        self._is_drawn = False

    def _put(self, text: str) -> None:
        with contextlib.suppress(OSError, UnicodeError):  # A terminal that has gone is no reason to lose a run.
            self._write(text)
            self._stream.flush()


def _descriptor_with_bar(stream: Any) -> int | None:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if stream.isatty() and hasattr(stream, "__dict__") and bar.can_show_bar(stream.fileno()):
            return stream.fileno()
    return None


def open_screen() -> Screen | None:
    """None if the output is no terminal."""
    if _descriptor_with_bar(sys.stdout) is not None:
        return _OwnScreen(sys.stdout)
    if line.current is not None and sys.stdout is sys.__stdout__ and line.current.ask("can show bar"):
        return Screen()
    return None
