"""What the launcher knows of each rank, and which of them hold the job up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .cluster import Cluster, Host
from .link import Link

_FIRST_WARNING_SECONDS = 60.0
# A short timeout is meant for ranks. Starting processes and MPI may take this long in any case.
_START_SECONDS = 30.0
# Beyond the timeout, so that a rank which waits says first where. A keeper is more patient still.
SILENCE_MARGIN = 5.0


class Rank:
    link: Link | None = None
    has_started: bool = False
    heard_at: float = 0.0
    frozen_at: float | None = None
    # When it began to wait for the others to start MPI, whether MPI waits for them still, and whether oarlock
    # has connected it to them.
    joining_at: float | None = None
    is_connecting: bool = False
    has_joined: bool = False
    is_done: bool = False  # Its program is over.
    has_parted: bool = False  # It has agreed with the others that all are done.
    code: int | None = None
    has_exited: bool = False
    peak_bytes: int = 0
    error: str = ""
    culprits: list[int] | None = None  # None unless its error is about other ranks.

    def __init__(self, number: int, host: Host) -> None:
        self.number, self.host = number, host


class Delay(NamedTuple):
    ranks: list[Rank]
    # What they have done.
    text: str
    since: float
    limit: float
    cure: str
    shows_stack: bool = False

    @property
    def patience(self) -> float:
        """Before a warning."""
        return min(_FIRST_WARNING_SECONDS, self.limit / 2)

    def describe(self, now: float) -> str:
        hosts = f" on {name_hosts(self.ranks)}" * any(rank.host.shell for rank in self.ranks)
        verb = "has" if len(self.ranks) == 1 else "have"
        return f"{name(self.ranks)}{hosts} {verb} {self.text} for {now - self.since:.0f} s. {self.cure}"


def name(ranks: Sequence[Rank]) -> str:
    shown = ", ".join(str(rank.number) for rank in ranks[:8])
    return f"rank{'s' * (len(ranks) > 1)} {shown}" + (f" and {len(ranks) - 8} more" if len(ranks) > 8 else "")


def name_hosts(ranks: Sequence[Rank]) -> str:
    return ", ".join(dict.fromkeys(rank.host.name for rank in ranks))


class Roster:
    def __init__(self, cluster: Cluster, timeout: float) -> None:
        hosts = [host for host in cluster.hosts for _ in range(host.ranks)]
        self.ranks = [Rank(number, host) for number, host in enumerate(hosts)]
        self.failures: list[Rank] = []  # In the order in which they were heard of.
        self._timeout = timeout
        self.debugged_at = 0.0  # When a rank was last seen at a breakpoint.

    def absent(self) -> list[Rank]:
        """Those for which others wait to start MPI."""
        ranks = [rank for rank in self.ranks if rank.joining_at is None]
        return ranks if len(ranks) < len(self.ranks) else []

    def deserters(self) -> list[Rank]:
        """Those that have ended while others need them to connect."""
        needed = self.absent() or [rank for rank in self.ranks if rank.is_connecting]
        return [rank for rank in needed if rank.is_done or rank.has_exited]

    def gather(self, rank: Rank, now: float, is_import: bool) -> None:
        """Ranks wait here for each other, because inside MPI's start they would be deaf to signals.

        One that has imported mpi4py by itself is in there already.
        """
        rank.joining_at, rank.is_connecting = now, not is_import
        if self.absent():
            return
        for each in self.ranks:
            if each.is_connecting and each.link is not None:
                each.link.send("answer", "joining", None)
            elif not any(other.is_connecting for other in self.ranks):
                each.joining_at = None  # They will meet again in init_parallel_env, if at all.

    def silent(self, now: float) -> list[Rank]:
        return [rank for rank in self.ranks if rank.has_started and now - rank.heard_at > SILENCE_MARGIN / 2]

    def stoppages(self, now: float) -> Iterator[Delay]:
        timeout = self._timeout
        if frozen := [rank for rank in self.ranks if rank.frozen_at is not None]:
            since = min(rank.frozen_at or 0.0 for rank in frozen)
            cure = "A signal such as SIGSTOP has stopped it, and SIGCONT lets it go on."
            yield Delay(frozen, "been frozen", since, timeout + SILENCE_MARGIN / 2, cure)
        if silent := self.silent(now):
            cure = f"The link to {name_hosts(silent)} is cut, or that host is down or frozen."
            yield Delay(silent, "been out of reach", min(r.heard_at for r in silent), timeout + SILENCE_MARGIN, cure)

    def delays(self, now: float) -> Iterator[Delay]:
        """All that the ranks cannot see for themselves, or only while one waits in a collective."""
        yield from self.stoppages(now)
        timeout, at_start = self._timeout, max(self._timeout, _START_SECONDS)
        if unstarted := [rank for rank in self.ranks if not rank.has_started]:
            cure = f"Check that {name_hosts(unstarted)} can reach this host on any TCP port."
            yield Delay(unstarted, "not started", 0.0, at_start, cure)
        elif arrivals := [rank.joining_at for rank in self.ranks if rank.joining_at is not None]:
            if late := self.absent():
                cure = "See what it is doing, or raise --timeout if it is only slow."
                since = max(min(arrivals), self.debugged_at)
                yield Delay(late, "kept the others waiting in init_parallel_env", since, timeout, cure, True)
            elif stuck := [rank for rank in self.ranks if rank.is_connecting]:
                cure = "Check the set-up with launch --doctor."
                yield Delay(stuck, "been starting MPI", max(arrivals), at_start, cure)
