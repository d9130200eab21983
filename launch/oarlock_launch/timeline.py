"""`--trace`: gather the ranks' spans and sums over all attempts, and end the job with the file and the table."""

from __future__ import annotations

import itertools
import math
import os
import signal
from collections.abc import Iterator, Sequence
from time import perf_counter_ns as now
from typing import Any

from . import advice, trace_file
from .accounts import Account, Books
from .clocks import HostClock
from .cluster import Host
from .console import Console
from .cores import requested_threads, thread_settings
from .processes import STOP_SIGNALS
from .reel import Reel, Source
from .roster import Rank
from .supervisor import handling

# The spans of all ranks that are kept of a run's start, and again of its end. Each takes two marks.
_SPANS, _LEAST_A_RANK = 100_000, 2_000
_TRIP_PAUSE = 100_000_000  # Nanoseconds.


class Timeline:
    def __init__(self, path: str) -> None:
        trace_file.require_writable(path)
        self._path = path
        self._starts: list[int] = []
        self._books: list[Books] = []
        self._reels: dict[int, Reel] = {}
        self._accounts: dict[int, Account] = {}
        self._machines: list[advice.Machine] = []
        self._all_sources: list[Source] = []
        # Of the attempt under way.
        self._sources: list[Source] = []
        self._far_ranks: list[Rank] = []  # One for each host whose clock is not the launcher's.
        self._asked_at = -math.inf
        self._kept = 0

    def begin_attempt(self, ranks: Sequence[Rank], threads: int | None) -> None:
        firsts = {id(rank.host): rank for rank in reversed(ranks)}
        clocks = {key: HostClock() for key in firsts}
        self._far_ranks = [rank for rank in firsts.values() if rank.host.shell]
        self._sources = [Source(clocks[id(rank.host)]) for rank in ranks]
        self._all_sources += self._sources
        self._starts.append(now())
        self._books.append(Books(self._starts[-1], [source.clock for source in self._sources]))
        self._machines = _machines([rank.host for rank in firsts.values()], threads)
        for rank in ranks:
            self._reels.setdefault(rank.number, Reel(2 * max(_SPANS // len(ranks), _LEAST_A_RANK)))
            self._accounts.setdefault(rank.number, Account(rank.host.name))

    def ask_clocks(self) -> None:
        if now() - self._asked_at >= _TRIP_PAUSE:
            for rank in self._far_ranks:
                if rank.link is not None and rank.has_started:
                    self._asked_at = now()
                    rank.link.send("clock", self._asked_at)

    def take(self, rank: int, kind: str, *fields: Any) -> None:
        source = self._sources[rank]
        match kind:
            case "clock":
                source.clock.note_trip(fields[0], fields[1], now())
            case "marks":
                self._reels[rank].add(source, *fields)
            case "sums":
                source.heard_at, source.spans, readings, intervals = fields
                self._books[-1].add(rank, readings, intervals)

    def conclude(self, console: Console, has_succeeded: bool) -> None:
        made = sum(source.spans for source in self._all_sources)
        if not made and not has_succeeded and (not self._starts or os.path.exists(self._path)):
            if os.path.isfile(self._path):
                console.say(f"nothing was traced, so {self._path} stays as it was.")
            return
        with handling(STOP_SIGNALS, signal.SIG_IGN):  # For a second or so. The run cannot be had again.
            has_steps = any(books.has_steps for books in self._books)
            for books in self._books:
                books.enter(self._accounts, has_steps)
            if made or has_succeeded:
                console.say("\n".join(advice.summary(self._accounts, self._machines)))
            if self._path != os.devnull:
                console.say(self._write(made))

    def _write(self, made: int) -> str:
        try:
            trace_file.write(self._path, self._events())
        except OSError as error:
            return f"cannot write the trace to {self._path} ({error.strerror}). Give the next run another --trace."
        report = f"the timeline is in {self._path}. Open it at https://ui.perfetto.dev"
        if self._kept < made:
            report += f"\nIt has the run's start and end: {self._kept:,} of {made:,} spans. The table counts them all."
        return report

    def _events(self) -> Iterator[str]:
        origin, ids = self._starts[0], itertools.count(1)
        for number, at in enumerate(self._starts[1:], 1):
            yield trace_file.restart_event(number, at - origin)
        for rank, reel in self._reels.items():
            spans = list(reel.spans())
            self._kept += sum(span.category != "dropped" for span in spans)
            yield from trace_file.rank_events(rank, self._accounts[rank].host, spans, origin, ids)


def _machines(hosts: Sequence[Host], threads: int | None) -> list[advice.Machine]:
    def threads_on(host: Host) -> int:
        return host.ranks * (requested_threads(thread_settings(threads, host.cores_a_rank)) or 1)

    sharing: dict[str, list[Host]] = {}
    for host in sorted(hosts, key=lambda each: each.name):
        sharing.setdefault(host.facts.machine, []).append(host)
    return [
        advice.Machine(
            " and ".join(host.name for host in group),
            sum(host.ranks for host in group),
            sum(map(threads_on, group)),
            max(host.facts.cores for host in group),
        )
        for group in sharing.values()
    ]
