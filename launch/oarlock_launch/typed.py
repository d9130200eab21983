"""What the user types, as a rank reads it: at a breakpoint, and as rank 0's input on another host."""

from __future__ import annotations

import io
import pdb
import sys
from typing import Any

from . import line


def _ask(kind: str, *fields: object) -> Any:
    return None if line.current is None else line.current.ask(kind, *fields)


class _Relay(io.RawIOBase):
    def __init__(self, by_line: bool) -> None:
        self._by_line = by_line

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: Any) -> int:
        data = (_ask("read", len(buffer), self._by_line) or "").encode("latin-1")
        buffer[: len(data)] = data
        return len(data)


def relayed_input(by_line: bool = False) -> io.TextIOWrapper[Any]:
    """The launcher's standard input. `by_line` reads no further ahead, and leaves the rest to other ranks."""
    return io.TextIOWrapper(io.BufferedReader(_Relay(by_line), 1 << 16), errors="surrogateescape")


class Debugger(pdb.Pdb):
    """Waits its turn at the launcher's terminal."""

    def __init__(self) -> None:
        super().__init__(stdin=relayed_input(by_line=True), stdout=sys.stdout, nosigint=True)

    def interaction(self, *args: Any) -> None:
        assert line.current is not None
        line.current.ask("prompt")
        try:
            super().interaction(*args)
        finally:
            line.current.tell("prompt over")
