"""A rank's line to its launcher, through its keeper."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .link import Link


class Line:
    """`address` is this host's on the job's network."""

    def __init__(self, link: Link, address: str) -> None:
        self._link, self.address = link, address
        self._owner, self._sending = os.getpid(), threading.RLock()

    @property
    def is_ours(self) -> bool:
        """False in a fork of the rank."""
        return os.getpid() == self._owner

    def tell(self, kind: str, *fields: object) -> None:
        if self.is_ours:
            with self._sending:
                self._link.send(kind, *fields)

    def ask(self, kind: str, *fields: object) -> Any:
        """Wait for the answer. It is None if nobody listens, as after the script has closed every descriptor."""
        self.tell(kind, *fields)
        while self.is_ours and self._link.is_open:
            for _, question, answer in self._link.receive():
                if question == kind:  # Any other belongs to a wait that a signal cut short.
                    return answer
        return None


# None unless `launch` started this process.
current: Line | None = None
