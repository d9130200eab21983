"""The summary with which a failed job ends: which rank, why, and where to read more."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from typing import NamedTuple

from .console import Console
from .roster import Rank, Roster, name

_MOST_LINES = 14
_MEMORY_CURE = "Use a smaller batch, fewer ranks or loader workers on each host, or more memory."


class Finding(NamedTuple):
    """A reason to end the job that the launcher found by itself."""

    ranks: Sequence[Rank]
    text: str


def explain(roster: Roster, finding: Finding | None, now: float, console: Console) -> int:
    """Say why the job failed, and return the exit code."""
    # A rank that complains of others may be heard before the one that has died.
    first = min(roster.failures, key=lambda rank: rank.culprits is not None, default=None)
    if first is None or (finding is not None and first.culprits is not None):
        assert finding is not None
        blamed, lines, code = finding.ranks, [finding.text], 1
    else:
        blamed = [roster.ranks[number] for number in first.culprits or [first.number]]
        lines = [f"{_headline(first, blamed)}, so the job was ended.", *_details(first)]
        code = 128 - first.code if first.code and first.code < 0 else first.code or 1
    # Either may be the cause of what was noticed first.
    lines += [delay.describe(now) for delay in roster.stoppages(now) if delay.describe(now) not in lines[0]]
    if blamed:
        rank, log = blamed[0], console.log_path(blamed[0].number)
        host = f"It ran on {rank.host.name}. " * any(each.host.shell for each in roster.ranks)
        where = f"Its log is {log}." if log else f"Its output is above, after [rank {rank.number}]."
        lines.append(f"{host}{where}" if len(blamed) == 1 else f"Start with rank {rank.number}. {host}{where}")
    console.say("\n".join(lines))
    return code


def _headline(rank: Rank, blamed: Sequence[Rank]) -> str:
    if rank.culprits:
        return f"{name(blamed)} did not keep in step with the others"
    if not rank.code:
        return f"the others could not finish after rank {rank.number} left with exit code 0 without telling them"
    if rank.code > 0:
        return f"rank {rank.number} failed with exit code {rank.code}"
    known = -rank.code in list(signal.Signals)
    return f"rank {rank.number} was killed by {signal.Signals(-rank.code).name if known else f'signal {-rank.code}'}"


def _details(rank: Rank) -> list[str]:
    lines = [f"  {line}" for line in rank.error.splitlines()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 2 : -1] = ["  ..."]
    peak = f"It held up to {rank.peak_bytes / 2**20:,.0f} MB. " * bool(rank.peak_bytes)
    if rank.code == -signal.SIGKILL:
        lines.append(f"The system does that when memory runs out, and `dmesg` then says so. {peak}{_MEMORY_CURE}")
    elif "MemoryError" in rank.error.partition("\n")[0]:
        lines.append(f"It ran out of memory. {peak}{_MEMORY_CURE}")
    elif rank.code == -signal.SIGBUS:
        lines.append("That happens when /dev/shm is full, or a mapped file has shrunk. Try launch --doctor.")
    return lines
