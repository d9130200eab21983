"""Messages between the launcher, a rank's keeper and the rank: a line of JSON each, with the kind first."""

from __future__ import annotations

import json
import socket
import time
from typing import Any

# Tells a keeper the launcher's address, its port and the job's secret.
CONTACT_VARIABLE = "OARLOCK_RANK_CONTACT"
BEAT_SECONDS = 1.0

_LONGEST_MESSAGE = 1 << 20


class Link:
    """On a socket that does not block, what cannot be sent yet waits for `flush`."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.is_open = connection, True
        self._incoming, self.backlog = b"", bytearray()

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, kind: str, *fields: object) -> None:
        self.backlog += json.dumps([kind, *fields]).encode() + b"\n"
        self.flush()

    def flush(self) -> None:
        try:
            while self.backlog:
                del self.backlog[: self.connection.send(self.backlog)]
        except (BlockingIOError, TimeoutError):
            pass
        except OSError:  # `receive` finds that out too, after what the other end still sent.
            self.backlog.clear()

    def receive(self) -> list[list[Any]]:
        """The messages that one read completes. Anything else closes the link."""
        try:
            data = self.connection.recv(1 << 18)
            *lines, self._incoming = (self._incoming + data).split(b"\n")
            self.is_open = bool(data) and len(self._incoming) < _LONGEST_MESSAGE
            return [json.loads(line) for line in lines]
        except BlockingIOError:
            return []
        except (OSError, ValueError, RecursionError):
            self.is_open = False
            return []


class Clock:
    """Seconds in which this process ran. A job that was suspended must not wake up past its deadlines."""

    def __init__(self) -> None:
        self.now, self._last = 0.0, time.monotonic()

    def tick(self) -> None:
        last, self._last = self._last, time.monotonic()
        self.now += min(self._last - last, 2 * BEAT_SECONDS)
