"""How ranks report to the launcher: as lines on mpiexec's output, the one channel that reaches any host.

Each record is one short write, which a pipe never tears or interleaves.
"""

from __future__ import annotations

import binascii
from typing import NamedTuple

STDOUT, STDERR, EXIT = "out", "err", "exit"
LONGEST_PAYLOAD = 3000  # Its record stays under PIPE_BUF.
# The descriptor of the launcher's standard input. mpiexec would read that ahead, and fail if the rank does not.
INPUT_VARIABLE = "OARLOCK_RANK_INPUT"

_MARK = b"@oarlock-record "


class Record(NamedTuple):
    rank: int
    kind: str
    payload: bytes


def encode(record: Record) -> bytes:
    return _MARK + f"{record.rank} {record.kind} ".encode() + binascii.b2a_base64(record.payload)


def decode(line: bytes) -> Record | None:
    """The record in a line, or None if it is mpiexec's own."""
    try:
        rank, kind, payload = line.partition(_MARK)[2].split(b" ", 2)
        return Record(int(rank), kind.decode(), binascii.a2b_base64(payload))
    except ValueError:
        return None
