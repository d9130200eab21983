"""One attempt at a job: start the ranks, follow what their keepers say, and end it when one fails or the user asks."""

from __future__ import annotations

import contextlib
import math
import signal
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import bar, mpiexec, verdict
from .cluster import LOOPBACK, Cluster
from .console import Console
from .cores import thread_settings
from .link import BEAT_SECONDS, CONTACT_VARIABLE, Clock
from .processes import STOP_SIGNALS
from .roster import SILENCE_MARGIN, Rank, Roster, name
from .switchboard import Switchboard
from .terminal import Terminal
from .verdict import Finding

if TYPE_CHECKING:
    from .timeline import Timeline

_POLL_SECONDS = 0.05
# After a failure: how long the rank's threads and exit handlers may take, and then how long the other ranks
# have to say that they failed for the same cause.
_CLEANUP_SECONDS, _LINGER_SECONDS = 3.0, 0.7
# For the others to exit too, after a rank has skipped its exit handlers with code 0.
_STRAGGLER_SECONDS = 3.0
_INTERRUPT_SECONDS, _GRACE_SECONDS = 5.0, 30.0  # Unless --grace is given.
_ENDING_SECONDS = 10.0  # Giving back a great deal of memory takes time.


class Plan(NamedTuple):
    mpiexec: str
    command: Sequence[str]
    is_module: bool
    threads: int | None
    timeout: float
    grace: float | None
    timeline: Timeline | None = None


@contextlib.contextmanager
def handling(numbers: Sequence[signal.Signals], handler: Any) -> Iterator[None]:
    """But SIGHUP stays ignored under nohup."""
    wanted = [n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) is not signal.SIG_IGN]
    earlier = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


class Supervisor:
    def __init__(self, plan: Plan, cluster: Cluster, console: Console, restart: int = 0) -> None:
        self._plan, self._cluster, self._console, self._restart = plan, cluster, console, restart
        self._clock = Clock()
        self._roster, self._terminal = Roster(cluster, plan.timeout), Terminal(self._clock)
        self._ranks = self._roster.ranks
        self._signals: deque[int] = deque()
        self.stopped_by: signal.Signals | None = None
        self._finding: Finding | None = None
        self._deadline, self._beat_at, self._is_holding = math.inf, 0.0, False
        self._was_signalled = False  # Whether a keeper got a stop signal from elsewhere.
        self._warned: set[tuple[str, float]] = set()

    def run(self) -> int:
        """The exit code: 0 only if every rank finished."""
        plan, cluster = self._plan, self._cluster
        with handling([*STOP_SIGNALS, signal.SIGTSTP], lambda number, _: self._signals.append(number)):
            if plan.timeline is not None:
                plan.timeline.begin_attempt(self._ranks, plan.threads)
            self._board = Switchboard(cluster.address, self._ranks)
            environment = mpiexec.environment(cluster.size, plan.threads, cluster.address == LOOPBACK)
            environment[CONTACT_VARIABLE] = self._board.contact
            job: dict[str, object] = {"command": plan.command, "is_module": plan.is_module}
            self._starter = mpiexec.Starter(plan.mpiexec, cluster, job, environment)
            try:
                while self._clock.now < self._deadline and not all(rank.has_exited for rank in self._ranks):
                    self._follow()
            finally:
                ended_at = self._clock.now
                self._end()
        if self.stopped_by is None:
            self.stopped_by = next((signal.Signals(n) for n in self._signals if n in STOP_SIGNALS), None)
        if all(rank.has_exited and rank.code == 0 for rank in self._ranks):
            return 0
        if self.stopped_by is not None:
            self._explain_stop(self.stopped_by)
            return 128 + self.stopped_by
        return verdict.explain(self._roster, self._finding, ended_at, self._console)

    def _follow(self) -> None:
        is_starting = not all(rank.has_started for rank in self._ranks)
        for rank, (kind, *fields) in self._board.listen(_POLL_SECONDS / (10 if is_starting else 1)):
            rank.heard_at = self._clock.now
            self._take(rank, kind, *fields)
        self._clock.tick()
        while self._signals:
            self._on_signal(signal.Signals(self._signals.popleft()))
        self._starter.attend()
        if self._terminal.serve():
            self._console.note_echo()
        self._console.refresh()
        if self._clock.now - self._beat_at >= BEAT_SECONDS or self._is_holding != self._console.is_behind:
            self._beat_at, self._is_holding = self._clock.now, self._console.is_behind
            self._board.tell_all("beat", self._is_holding)
        if self._plan.timeline is not None:
            self._plan.timeline.ask_clocks()
        if self._deadline == math.inf:
            self._look_for_trouble()
        elif self.stopped_by is not None and self._roster.deserters():
            self._end_within(_LINGER_SECONDS)

    # What keepers and ranks say

    def _take(self, rank: Rank, kind: str, *fields: Any) -> None:
        link, now = rank.link, self._clock.now
        assert link is not None
        match kind:
            case "hello":
                link.send("orders", self._orders(rank))
                self._console.begin_log(rank.number, self._restart)
            case "started":
                rank.has_started = True
            case "output":
                self._console.show(rank.number, fields[0], fields[1].encode("latin-1"))
            case "importing" | "joining":
                self._roster.gather(rank, now, kind == "importing")
            case "joined":
                rank.is_connecting, rank.has_joined = False, True
            case "parted":
                rank.has_parted = True
            case "done":
                rank.is_done = True
            case "frozen":
                rank.frozen_at = now if fields[0] else None
            case "show stack":
                self._show_stack(self._ranks[fields[0]], fields[1])
            case "prompt":
                self._terminal.request_prompt(link)
            case "prompt over":
                self._terminal.release_prompt(link)
            case "read":
                self._terminal.request_input(link, *fields)
            case "trace" if self._plan.timeline is not None:
                self._plan.timeline.take(rank.number, *fields)
            case "can show bar":
                link.send("answer", kind, bar.can_show_bar(1))
            case "bar":
                self._console.set_bar(rank.number, fields[0] and bar.Status(*fields[0]), fields[1])
            case "signalled":
                self._was_signalled = True
            case "failed":
                rank.code, rank.error, rank.culprits = fields
                self._note_failure(rank, _CLEANUP_SECONDS)
            case "exit":
                self._note_exit(rank, *fields)
            case "gone" if not rank.has_exited:
                text = f"{name([rank])} vanished with its keeper: that was killed, or {rank.host.name} went down."
                self._give_up(Finding([rank], text))

    def _orders(self, rank: Rank) -> dict[str, object]:
        local = rank.number - next(each.number for each in self._ranks if each.host is rank.host)
        numbers = {"RANK": rank.number, "PADDLE_TRAINER_ID": rank.number, "LOCAL_RANK": local}
        numbers |= dict.fromkeys(["WORLD_SIZE", "PADDLE_TRAINERS_NUM"], len(self._ranks))
        settings = numbers | {"OARLOCK_RESTART": self._restart, "OARLOCK_TIMEOUT": self._plan.timeout}
        settings |= {"OARLOCK_RANK_TRACE": 1} if self._plan.timeline is not None else {}
        threads = thread_settings(self._plan.threads, rank.host.cores_a_rank)
        return {
            "environment": {variable: str(value) for variable, value in settings.items()} | threads,
            "input": self._starter.input if self._starter.passes_input and not rank.host.shell else None,
            "patience": self._plan.timeout + SILENCE_MARGIN + 2 * BEAT_SECONDS,
        }

    def _show_stack(self, rank: Rank, thread: int = 0) -> None:
        if rank.link is not None and rank.has_started:
            rank.link.send("show stack", thread)

    def _note_exit(self, rank: Rank, code: int, peak_bytes: int) -> None:
        rank.code, rank.peak_bytes = rank.code or code, peak_bytes
        rank.has_exited, rank.frozen_at = True, None
        self._console.flush(rank.number)
        if rank.code:
            self._note_failure(rank, _LINGER_SECONDS)
        elif rank.has_joined and not rank.has_parted:
            self._note_failure(rank, _STRAGGLER_SECONDS)

    def _note_failure(self, rank: Rank, seconds: float) -> None:
        if rank not in self._roster.failures:
            self._roster.failures.append(rank)
        if self.stopped_by is None:  # After a stop, each saves at its own pace.
            self._end_within(seconds)

    # What nobody says

    def _look_for_trouble(self) -> None:
        roster, now = self._roster, self._clock.now
        if self._console.shows_debugger:
            roster.debugged_at = now
        if deserters := roster.deserters():
            text = f"{name(deserters)} left before init_parallel_env, where the others wait. Call it on every rank."
            self._give_up(Finding(deserters, text))
        if quitter := self._starter.quitter():
            self._starter.attend()
            remarks = self._starter.remarks or ["It was killed, or a rank called MPI's Abort."]
            text = "\n".join([f"{quitter} ended before the ranks had finished.", *remarks])
            # A scheduler's signal to every process ends it too, while the ranks save.
            self._give_up(Finding([], text), self._grace(signal.SIGTERM) if self._was_signalled else _LINGER_SECONDS)
        for delay in roster.delays(now):
            waited, text = now - delay.since, delay.describe(now)
            if waited > delay.limit:
                self._give_up(Finding(delay.ranks, f"{text}\nThat is past the timeout, so the job was ended."), 0)
            elif waited > delay.patience and (delay.text, delay.since) not in self._warned:
                self._warned.add((delay.text, delay.since))
                self._console.say(f"warning: {text}")
                for rank in delay.ranks[:2] if delay.shows_stack else ():
                    self._show_stack(rank)

    def _give_up(self, finding: Finding, seconds: float = _LINGER_SECONDS) -> None:
        self._finding = self._finding or finding
        if self.stopped_by is None:
            self._end_within(seconds)

    # Signals, and the end

    def _grace(self, kind: signal.Signals) -> float:
        usual = _INTERRUPT_SECONDS if kind == signal.SIGINT else _GRACE_SECONDS
        return usual if self._plan.grace is None else self._plan.grace

    def _on_signal(self, kind: signal.Signals) -> None:
        if kind == signal.SIGTSTP:
            self._board.tell_all("suspend", True)
            with handling([kind], signal.SIG_DFL):
                signal.raise_signal(kind)
            self._board.tell_all("suspend", False)
        elif self.stopped_by is None:
            self.stopped_by = kind
            self._board.tell_all("stop", signal.SIGTERM if kind == signal.SIGHUP else kind)
            self._deadline = self._clock.now + (self._grace(kind) if all(r.has_started for r in self._ranks) else 0)
        elif kind == signal.SIGINT:
            self._end_within(0)

    def _explain_stop(self, kind: signal.Signals) -> None:
        self._console.say(f"stopped by {kind.name}.")
        killed = [rank for rank in self._ranks if not rank.has_exited]
        if killed and kind != signal.SIGINT and all(rank.has_started for rank in self._ranks):
            self._console.say(f"{name(killed)} had to be killed. If saving takes that long, raise --grace.")
        for rank in self._roster.failures:
            if rank.error and rank.code != 128 + signal.SIGINT and rank.culprits is None:
                self._console.say(f"rank {rank.number} failed meanwhile: {rank.error.splitlines()[0]}")
                break

    def _end_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, self._clock.now + seconds)

    def _end(self) -> None:
        """Have the keepers end what is left, and take their last output."""
        self._board.tell_all("end")
        silent = self._roster.silent(self._clock.now)
        awaited = {r for r in self._ranks if r.has_started and r not in silent and r.link and r.link.is_open}
        deadline = self._clock.now + _ENDING_SECONDS
        while awaited and self._clock.now < deadline:
            for rank, (kind, *fields) in self._board.listen(_POLL_SECONDS):
                if kind in ("output", "trace"):
                    self._take(rank, kind, *fields)
                elif kind == "gone":
                    awaited.discard(rank)
            self._clock.tick()
        self._board.close()
        self._starter.close(_LINGER_SECONDS if silent else _CLEANUP_SECONDS)
        for rank in self._ranks:
            self._console.flush(rank.number)
