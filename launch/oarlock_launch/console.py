"""Show the ranks' output in whole lines that say their rank, and keep a log for each."""

from __future__ import annotations

import contextlib
import os
import re
import select
import sys
from collections import defaultdict

from .records import STDOUT

# A lone carriage return ends a line too, so that progress bars move.
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r(?=.))", re.DOTALL)


class Console:
    def __init__(self, ranks: int, log_dir: str | None) -> None:
        self._unfinished: defaultdict[tuple[int, str], bytearray] = defaultdict(bytearray)
        self._log_paths = [os.path.join(log_dir, f"rank-{rank}.log") for rank in range(ranks)] if log_dir else []
        if log_dir:
            os.makedirs(log_dir, exist_ok=True)
        self._logs = {
            rank: os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            for rank, path in enumerate(self._log_paths)
        }

    def log_path(self, rank: int) -> str | None:
        return self._log_paths[rank] if self._log_paths else None

    def show(self, rank: int, stream: str, data: bytes) -> None:
        pending = self._unfinished[rank, stream]
        may_end_a_line = b"\n" in data or b"\r" in data or pending.endswith(b"\r")
        pending += data
        if not may_end_a_line:
            return
        lines: list[bytes] = []
        used = 0
        while line := _LINE.match(pending, used):
            lines.append(bytes(line[0]))
            used = line.end()
        del pending[:used]
        prefix = f"[rank {rank}] ".encode()
        self._print(1 if stream == STDOUT else 2, b"".join(prefix + line for line in lines))
        self._log(rank, b"".join(lines))

    def flush(self, rank: int) -> None:
        """End the lines that a rank left unfinished."""
        for (owner, stream), pending in self._unfinished.items():
            if owner == rank and pending:
                self.show(rank, stream, b"\n")

    def say(self, message: str) -> None:
        """A line from the launcher itself."""
        self._print(2, f"launch: {message}\n".encode(sys.getfilesystemencoding(), "replace"))

    def _print(self, descriptor: int, data: bytes) -> None:
        with contextlib.suppress(OSError):  # A reader that has gone, such as `head`, is no reason to lose a run.
            _write_all(descriptor, data)

    def _log(self, rank: int, data: bytes) -> None:
        if rank in self._logs:
            try:
                _write_all(self._logs[rank], data)
            except OSError as error:
                del self._logs[rank]
                self.say(f"cannot write {self._log_paths[rank]} ({error.strerror}). The job goes on without it.")


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
