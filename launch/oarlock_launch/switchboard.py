"""The launcher's ends of the links to the keepers. It hears nobody who lacks the job's secret."""

from __future__ import annotations

import contextlib
import hmac
import os
import selectors
import socket
from collections.abc import Iterator, Sequence
from typing import Any

from .link import Link
from .roster import Rank

_MOST_STRANGERS = 64  # Beyond the ranks themselves.


class Switchboard:
    def __init__(self, address: str, ranks: Sequence[Rank]) -> None:
        self._ranks, self._secret = ranks, os.urandom(16).hex()
        self._listener = socket.create_server((address, 0), backlog=socket.SOMAXCONN)
        self._listener.setblocking(False)
        self.contact = f"{address} {self._listener.getsockname()[1]} {self._secret}"
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._callers: dict[Link, Rank | None] = {}

    def tell_all(self, kind: str, *fields: object) -> None:
        for link, rank in self._callers.items():
            if rank is not None and rank.has_started:
                link.send(kind, *fields)

    def listen(self, seconds: float) -> Iterator[tuple[Rank, list[Any]]]:
        """What the keepers say, from each one's "hello" to the "gone" that stands for the end of its link."""
        for link in self._callers:
            link.flush()
        for key, _ in self._selector.select(seconds):
            if key.fileobj is self._listener:
                self._accept()
            elif key.data in self._callers:
                yield from self._hear(key.data)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            connection = self._listener.accept()[0]
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = Link(connection)
            self._selector.register(link, selectors.EVENT_READ, link)
            self._callers[link] = None
        if len(self._callers) > len(self._ranks) + _MOST_STRANGERS:
            self._drop(next(link for link, rank in self._callers.items() if rank is None))

    def _hear(self, link: Link) -> Iterator[tuple[Rank, list[Any]]]:
        rank = self._callers[link]
        for message in link.receive():
            rank = self._callers[link] = rank or self._admit(link, message)
            if rank is None:
                link.is_open = False
                break
            yield rank, message
        if not link.is_open:
            self._drop(link)
            if rank is not None:
                yield rank, ["gone"]

    def _admit(self, link: Link, greeting: Any) -> Rank | None:
        with contextlib.suppress(TypeError, ValueError, IndexError):
            _, secret, number = greeting
            if hmac.compare_digest(secret, self._secret) and self._ranks[number].link is None:
                self._ranks[number].link = link
                return self._ranks[number]
        return None

    def _drop(self, link: Link) -> None:
        self._selector.unregister(link)
        del self._callers[link]
        link.connection.close()

    def close(self) -> None:
        for link in list(self._callers):
            self._drop(link)
        self._selector.close()
        self._listener.close()
