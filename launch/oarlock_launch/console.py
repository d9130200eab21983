"""Show the ranks' output in whole lines that say their rank, above the progress bar, and keep a log for each.

A thread does the writing, so that a reader who has paused cannot keep the launcher from a signal or a deadline.
"""

from __future__ import annotations

import contextlib
import os
import queue
import re
import select
import sys
import threading
import time
from collections import defaultdict

from . import bar

# A lone carriage return ends a line too, so that progress bars move.
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r(?=.))", re.DOTALL)
_DEBUGGER_PROMPTS = (b"(Pdb) ", b"(Pdb++) ", b"ipdb> ")
_PROMPT_SECONDS = 0.1  # A line that stays unfinished for this long may be a question.
_LONGEST_BACKLOG = 4 << 20

_Stream = tuple[int, int]  # A rank, and 1 or 2.


class Console:
    def __init__(self, log_dir: str | None) -> None:
        if log_dir:
            os.makedirs(log_dir, exist_ok=True)
        self._log_dir = log_dir
        self._logs: dict[int, int | None] = {}
        if log_dir:
            self._logs[0] = self._open_log(0)
        self._unfinished: defaultdict[_Stream, bytearray] = defaultdict(bytearray)
        self._grew_at: dict[_Stream, float] = {}
        # The unfinished line at which the cursor stands, and how much of it is shown.
        self._cursor: _Stream | None = None
        self._shown = 0
        self._bar, self._is_bar_drawn = b"", False
        self._writes: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()
        self._queued = self._written = 0
        threading.Thread(target=self._write, daemon=True).start()

    def log_path(self, rank: int) -> str | None:
        return os.path.join(self._log_dir, f"rank-{rank}.log") if self._log_dir else None

    @property
    def is_behind(self) -> bool:
        return self._queued - self._written > _LONGEST_BACKLOG

    @property
    def shows_debugger(self) -> bool:
        return any(pending.endswith(_DEBUGGER_PROMPTS) for pending in self._unfinished.values())

    def show(self, rank: int, stream: int, data: bytes) -> None:
        pending = self._unfinished[rank, stream]
        may_end_a_line = b"\n" in data or b"\r" in data or pending.endswith(b"\r")
        pending += data
        self._grew_at[rank, stream] = time.monotonic()
        lines: list[bytes] = []
        used = 0
        while may_end_a_line and (line := _LINE.match(pending, used)):
            lines.append(bytes(line[0]))
            used = line.end()
        if lines:
            del pending[:used]
            self._print_lines((rank, stream), lines)
            self._log(rank, b"".join(lines))

    def set_bar(self, rank: int, status: bar.Status | None, note: str = "") -> None:
        """None removes the bar. A log cannot hold one, so it gets `note` instead."""
        if status is None:
            self._erase_bar()
            self._bar = b""
        else:
            encoding = sys.getfilesystemencoding()
            self._bar = bar.render(status, 1, encoding).encode(encoding, "replace")
            self._draw_bar()
        if note:
            self._log(rank, f"{note}\n".encode())

    def refresh(self) -> None:
        """After a round of output: show what waits for an answer, or else put the bar back."""
        self._show_prompts()
        if not self._is_bar_drawn:
            self._draw_bar()

    def _draw_bar(self) -> None:
        if self._bar and self._cursor is None and not self.is_behind:
            self._enqueue(1, self._bar)
            self._is_bar_drawn = True

    def _erase_bar(self) -> None:
        if self._is_bar_drawn:
            self._enqueue(1, bar.ERASE.encode())
            self._is_bar_drawn = False

    def _show_prompts(self) -> None:
        """On a terminal, any line that stays unfinished. Elsewhere only a debugger's."""
        for source, grew_at in list(self._grew_at.items()):
            if time.monotonic() - grew_at >= _PROMPT_SECONDS:
                del self._grew_at[source]
                pending = self._unfinished[source]
                if pending and (pending.endswith(_DEBUGGER_PROMPTS) or os.isatty(source[1])):
                    self._print_lines(source, [bytes(pending)])
                    self._cursor, self._shown = source, len(_prefix(source) + pending)

    def note_echo(self) -> None:
        """The user's answer has ended the prompt's line."""
        if self._cursor is not None and os.isatty(self._cursor[1]):
            self._log(self._cursor[0], bytes(self._unfinished.pop(self._cursor)) + b"\n")
            self._cursor = None

    def flush(self, rank: int) -> None:
        """End the lines that a rank left unfinished. The bar is rank 0's, and ends with it."""
        if rank == 0:
            self.set_bar(rank, None)
        for stream in (1, 2):
            if self._unfinished[rank, stream]:
                self.show(rank, stream, b"\n")

    def say(self, message: str, stream: int = 2) -> None:
        """Lines from the launcher itself."""
        self._leave_line()
        text = "".join(f"launch: {line}\n" for line in message.splitlines())
        self._print(stream, text.encode(sys.getfilesystemencoding(), "replace"))

    def drain(self, seconds: float) -> None:
        """Wait until all is written, for so long at most."""
        deadline = time.monotonic() + seconds
        while self._written < self._queued and time.monotonic() < deadline:
            time.sleep(0.001)

    def _print_lines(self, source: _Stream, lines: list[bytes]) -> None:
        shown = 0
        if self._cursor == source:
            shown, self._cursor = self._shown, None
        self._leave_line()
        prefix = _prefix(source)
        self._print(source[1], b"".join(prefix + line for line in lines)[shown:])

    def _leave_line(self) -> None:
        if self._cursor is not None:
            self._print(self._cursor[1], b"\n")
            self._cursor = None

    def _print(self, descriptor: int, data: bytes) -> None:
        self._erase_bar()
        self._enqueue(descriptor, data)

    def _enqueue(self, descriptor: int, data: bytes) -> None:
        self._queued += len(data)
        self._writes.put((descriptor, data))

    def _write(self) -> None:
        while True:
            descriptor, data = self._writes.get()
            with contextlib.suppress(OSError):  # A reader that has gone, such as `head`, is no reason to lose a run.
                _write_all(descriptor, data)
            self._written += len(data)

    def _open_log(self, rank: int) -> int | None:
        path = self.log_path(rank)
        return None if path is None else os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

    def begin_log(self, rank: int, restart: int) -> None:
        self._log(rank, f"launch: restart {restart}\n".encode() if restart else b"")

    def _log(self, rank: int, data: bytes) -> None:
        try:
            if rank not in self._logs:
                self._logs[rank] = self._open_log(rank)
            if (log := self._logs[rank]) is not None:
                _write_all(log, data)
        except OSError as error:
            self._logs[rank] = None
            self.say(f"cannot write {self.log_path(rank)} ({error.strerror}). The job goes on without it.")


def _prefix(source: _Stream) -> bytes:
    return f"[rank {source[0]}] ".encode()


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
