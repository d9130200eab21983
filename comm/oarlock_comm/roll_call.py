"""Put a question to other ranks, and answer theirs, on sockets that do not depend on MPI making progress.

Each question has a connection of its own, so its fate tells a rank that is gone from one that is stopped, and
from a host that is cut off. Messages are JSON, signed with the job's secret.
"""

from __future__ import annotations

import contextlib
import enum
import errno
import functools
import hmac
import json
import os
import selectors
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_ANSWER_SECONDS = 1.0
_AT_ONCE = 256
_LONGEST_MESSAGE = 1 << 18


class Silence(enum.Enum):
    REFUSED = enum.auto()  # Its host says that nobody listens.
    MUTE = enum.auto()  # Its host takes the call, and the process does not.
    UNREACHABLE = enum.auto()


class Contact(NamedTuple):
    host: str
    port: int
    # Ranks that are equal in this can signal each other.
    process_space: str
    process: int
    idle_thread: int  # On Linux, one that a signal may interrupt. Elsewhere the process.


@functools.cache
def _resolve(host: str) -> str:
    return socket.gethostbyname(host)


class RollCall:
    """`address` is where to listen: empty for every interface."""

    def __init__(self, address: str, secret: bytes) -> None:
        self._secret = secret
        self._listener = socket.create_server((address, 0), backlog=socket.SOMAXCONN)
        self.port: int = self._listener.getsockname()[1]
        # Or else a loader's worker would keep taking calls for a rank that has died.
        os.register_at_fork(after_in_child=self._listener.close)

    def _sealed(self, message: object) -> bytes:
        text = json.dumps(message).encode()
        return self._seal(text) + text + b"\n"

    def _seal(self, text: bytes) -> bytes:
        return hmac.digest(self._secret, text, "sha256").hex().encode()

    def _opened(self, data: bytes) -> Any:
        """None unless it comes from this job."""
        seal, text = data[:64], data[64:-1]
        return json.loads(text) if hmac.compare_digest(seal, self._seal(text)) else None

    def serve(self, answer: Callable[[Any], object]) -> None:
        """For as long as the process lives."""
        self._listener.setblocking(False)
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            callers: dict[socket.socket, bytearray] = {}
            while True:
                done = list(callers)[: max(len(callers) - _AT_ONCE, 0)]
                for key, _ in selector.select():
                    if key.fileobj is self._listener:
                        self._accept(selector, callers)
                    elif self._hear(key.data, callers[key.data], answer):
                        done.append(key.data)
                for caller in set(done):
                    selector.unregister(caller)
                    del callers[caller]
                    caller.close()

    def _accept(self, selector: selectors.BaseSelector, callers: dict[socket.socket, bytearray]) -> None:
        try:
            caller = self._listener.accept()[0]
        except OSError:  # Perhaps the script has used up the descriptors, or closed them.
            time.sleep(0.1)
            return
        caller.settimeout(_ANSWER_SECONDS)
        callers[caller] = bytearray()
        selector.register(caller, selectors.EVENT_READ, caller)

    def _hear(self, caller: socket.socket, heard: bytearray, answer: Callable[[Any], object]) -> bool:
        """Whether the call is over."""
        with contextlib.suppress(OSError):
            if not _read_line(caller, heard):
                return False
            if (question := self._opened(bytes(heard))) is not None:
                caller.sendall(self._sealed(answer(question)))
        return True

    def ask(self, contacts: Sequence[Contact], question: object) -> list[Any]:
        """Each one's answer, or a Silence."""
        sealed = self._sealed(question)
        batches = (contacts[start : start + _AT_ONCE] for start in range(0, len(contacts), _AT_ONCE))
        return [answer for batch in batches for answer in self._ask_together(batch, sealed)]

    def _ask_together(self, contacts: Sequence[Contact], question: bytes) -> list[Any]:
        answers: list[Any] = [Silence.UNREACHABLE] * len(contacts)
        with contextlib.ExitStack() as cleanup:
            selector = cleanup.enter_context(selectors.PollSelector())
            for index, contact in enumerate(contacts):
                with contextlib.suppress(OSError):
                    call = cleanup.enter_context(socket.socket())
                    call.setblocking(False)
                    outcome = call.connect_ex((_resolve(contact.host), contact.port))
                    if outcome in (0, errno.EINPROGRESS):
                        selector.register(call, selectors.EVENT_WRITE, (call, index, bytearray()))
                    elif outcome == errno.ECONNREFUSED:
                        answers[index] = Silence.REFUSED
            deadline = time.monotonic() + _ANSWER_SECONDS
            while selector.get_map() and (events := selector.select(deadline - time.monotonic())):
                for key, _ in events:
                    call, index, heard = key.data
                    try:
                        if key.events == selectors.EVENT_WRITE:
                            call.sendall(question)
                            answers[index] = Silence.MUTE
                            selector.modify(call, selectors.EVENT_READ, key.data)
                        elif _read_line(call, heard):
                            answers[index] = self._opened(bytes(heard)) or Silence.MUTE
                            selector.unregister(call)
                    except OSError as error:
                        if isinstance(error, ConnectionRefusedError):
                            answers[index] = Silence.REFUSED
                        selector.unregister(call)
        return answers


def _read_line(connection: socket.socket, heard: bytearray) -> bool:
    """Whether there is no more to wait for."""
    data = connection.recv(1 << 16)
    heard += data
    return not data or data.endswith(b"\n") or len(heard) > _LONGEST_MESSAGE
