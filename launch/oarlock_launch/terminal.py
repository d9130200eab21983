"""Hand the launcher's standard input to the ranks that ask for it, and the debugger's prompt to one at a time."""

from __future__ import annotations

import contextlib
import os
import select
from collections import deque

from .link import Clock, Link

# How long a rank keeps its turn between two prompts, so that stepping through code stays with it.
_TURN_SECONDS = 0.5


class Terminal:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiting: deque[Link] = deque()
        self._holder: Link | None = None
        self._released_at: float | None = -_TURN_SECONDS
        self._reads: deque[tuple[Link, int, bool]] = deque()
        self._typed = b""

    def request_prompt(self, rank: Link) -> None:
        self._waiting.append(rank)

    def release_prompt(self, rank: Link) -> None:
        if rank is self._holder:
            self._released_at = self._clock.now

    def request_input(self, rank: Link, most: int, by_line: bool) -> None:
        self._reads.append((rank, most, by_line))

    def serve(self) -> bool:
        """Whether a terminal has echoed a line."""
        has_read = False
        if self._waiting and self._released_at is not None:
            if self._holder is not None and self._holder in self._waiting:
                self._grant(self._holder)
            elif self._clock.now - self._released_at >= _TURN_SECONDS:
                self._grant(self._waiting[0])
        while self._reads and (data := self._read(*self._reads[0][1:])) is not None:
            self._reads.popleft()[0].send("answer", "read", data.decode("latin-1"))
            has_read = True
        return has_read and os.isatty(0)

    def _grant(self, rank: Link) -> None:
        self._waiting.remove(rank)
        self._holder, self._released_at = rank, None
        rank.send("answer", "prompt", None)

    def _read(self, most: int, by_line: bool) -> bytes | None:
        """None if there is nothing yet, and empty at the end."""
        try:
            while _is_in_foreground() and select.select([0], [], [], 0)[0]:
                data = os.read(0, 1 if by_line else most)
                self._typed += data
                if not by_line or data in (b"", b"\n") or len(self._typed) == most:
                    break
            else:
                return None
        except BlockingIOError:  # Rank 0 was quicker.
            return None
        except OSError:
            pass
        data, self._typed = self._typed, b""
        return data


def _is_in_foreground() -> bool:
    """Reading a terminal from the background would stop the launcher."""
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return True
