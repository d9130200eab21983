"""The threads that notice a rank which is late, frozen, cut off or gone, and say which one and where.

They cost a healthy job nothing but a glance a few times a second. Once a collective has lasted a second, they
call the roll of its group. Silence alone never ends a job before its timeout, so a firewall between the ranks
makes reports poorer, and no more.
"""

from __future__ import annotations

import contextlib
import dataclasses
import faulthandler
import math
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any, NoReturn, Protocol

from . import guard, whereabouts
from .guard import Absence, Signature
from .progress import Alarm, Progress
from .roll_call import Contact, RollCall, Silence

_GLANCE_SECONDS = 0.25
_FIRST_CALL_SECONDS, _LONGEST_INTERVAL = 1.0, 2.0
_FIRST_WARNING_SECONDS = 60.0
# Once all ranks are in a collective, it may take this long whatever the timeout. The first compiles its loops.
_WORK_SECONDS = 60.0
# A longer gap between two glances means that this process was suspended, and does not count.
_LONGEST_GAP = 2.0
# How long past the timeout a rank may be stuck inside MPI, where it cannot raise.
_STUCK_SECONDS = 10.0
# Only a group's first few ranks call everyone. The others ask them.
_CALLERS = 4
# A breakpoint excuses those who wait for it, and those who wait for them, through so many groups.
_EXCUSE_REACH = 4
_STACK_SIGNAL = signal.SIGURG


class Supervisor(Protocol):
    """The launcher, if it is ours. `address` is this host's on the job's network."""

    address: str

    def tell(self, kind: str, *fields: object) -> None: ...

    def ask(self, kind: str, *fields: object) -> Any: ...


@dataclasses.dataclass
class _Wait:
    """One collective that this rank has been seen in."""

    number: int
    signature: Signature
    age: float = 0.0
    waited: float = 0.0  # The part of its age that counts towards the timeout.
    called_at: float = 0.0
    warned_after: float = 0.0
    unheeded_at: float = math.inf
    absence: Absence | None = None
    source: int | None = None  # An earlier rank that waits too, and so does the reporting.
    arrived: set[int] = dataclasses.field(default_factory=set)
    refused: set[int] = dataclasses.field(default_factory=set)
    mute: list[int] = dataclasses.field(default_factory=list)


class Watch:
    def __init__(self, world: Progress, rank: int, address: str, secret: bytes, supervisor: Supervisor | None) -> None:
        """`address` is where the other ranks reach this one. If it is empty, they go by the host's name."""
        self._groups, self._rank, self._supervisor = world.groups, rank, supervisor
        self._roll = RollCall(address, secret)
        self._waits: dict[str, _Wait] = {}
        self._contacts: Sequence[Contact] = ()
        self._reached: set[str] = set()  # The hosts from which an answer has come.
        self.has_left = False
        server = threading.Thread(target=self._roll.serve, args=[self._answer], name="oarlock-roll", daemon=True)
        server.start()
        # faulthandler needs no GIL, so it gets a stack out of a rank that is in a native call.
        faulthandler.register(_STACK_SIGNAL, file=2)
        idle = server.native_id if sys.platform == "linux" and server.native_id else os.getpid()
        space = whereabouts.process_space()
        self.contact = Contact(address or socket.gethostname(), self._roll.port, space, os.getpid(), idle)

    def start(self, contacts: Sequence[Contact]) -> None:
        self._contacts = contacts
        threading.Thread(target=self._keep, name="oarlock-watch", daemon=True).start()

    def _answer(self, question: Any) -> dict[str, Any]:
        key, number = question
        group, wait = self._groups.get(key), self._waits.get(key)
        is_in_it = group is not None and group.number == number
        is_waiting = is_in_it and group is not None and group.in_use.locked()
        has_passed = group is not None and (group.number > number or (is_in_it and group.open is None))
        excuses = [each.absence.excuse - 1 for each in list(self._waits.values()) if each.absence is not None]
        return {
            "is_waiting": is_waiting,
            "has_arrived": is_waiting or has_passed,
            "has_left": self.has_left and not (group is not None and group.pending),
            "excuse": _EXCUSE_REACH if whereabouts.is_at_breakpoint() else max([0, *excuses]),
            "stack": [] if is_waiting else whereabouts.own_stack(),
            "absence": wait.absence if wait is not None and wait.number == number else None,
        }

    def _keep(self) -> None:
        others = {c.host: rank for rank, c in enumerate(self._contacts) if c.host != self.contact.host}
        self._reached.add(self.contact.host)
        self._ask(list(others.values()), ["", 0])  # A firewall refuses calls too. This shows that none does.
        last = time.monotonic()
        while True:
            time.sleep(_GLANCE_SECONDS)
            elapsed, last = min(time.monotonic() - last, _LONGEST_GAP), time.monotonic()
            for key, group in list(self._groups.items()):
                number, signature, wait = group.number, group.open, self._waits.get(key)
                if signature is None or not group.in_use.locked():
                    self._waits.pop(key, None)
                elif wait is None or (wait.number, wait.signature) != (number, signature):
                    self._waits[key] = _Wait(number, signature)
                else:
                    wait.age, wait.waited = wait.age + elapsed, wait.waited + elapsed * group.is_awaited
                    self._attend(group, wait)

    def _attend(self, group: Progress, wait: _Wait) -> None:
        interval = min(wait.age / 10, _LONGEST_INTERVAL, group.timeout / 4)
        if wait.age < min(_FIRST_CALL_SECONDS, group.timeout / 2) or wait.age - wait.called_at < interval:
            return
        wait.called_at = wait.age
        absence = wait.absence = self._hearsay(group, wait) or self._call_roll(group, wait)
        if group.number != wait.number or not group.in_use.locked():
            return
        if absence.excuse or whereabouts.is_at_breakpoint():
            wait.waited = 0.0
        limit = group.timeout if absence.late else max(group.timeout, _WORK_SECONDS)
        alarm = Alarm(wait.number, limit, absence) if absence.gone or wait.waited > limit else None
        wait.unheeded_at = min(wait.unheeded_at, wait.age) if wait.waited > limit else math.inf
        site = group.site or guard.call_site(whereabouts.main_frame())
        if wait.age - wait.unheeded_at > _STUCK_SECONDS:
            self.give_up(guard.absent(wait.number, wait.signature, limit, absence, site))
        is_due = wait.waited > max(min(_FIRST_WARNING_SECONDS, limit / 2), 4 * wait.warned_after)
        if is_due and wait.source is None and not absence.gone:
            wait.warned_after = wait.waited
            _say(guard.lateness(wait.number, wait.signature, site, wait.waited, limit, absence))
            self._show_stacks(wait.mute)
        else:
            group.alarm = alarm

    def _ask(self, ranks: Sequence[int], question: object) -> dict[int, Any]:
        answers = dict(zip(ranks, self._roll.ask([self._contacts[rank] for rank in ranks], question), strict=True))
        self._reached.update(self._contacts[r].host for r, answer in answers.items() if not isinstance(answer, Silence))
        return answers

    def _hearsay(self, group: Progress, wait: _Wait) -> Absence | None:
        """What an earlier rank has found out, so that a large group does not call the roll once for each member."""
        if group.ranks.index(self._rank) < _CALLERS:
            return None
        if wait.waited > group.timeout:  # By now others may have given up, and would look absent.
            return wait.absence if wait.absence is not None and wait.absence.late and wait.source is not None else None
        sources = group.ranks[:_CALLERS] if wait.source is None else [wait.source]
        for rank, answer in self._ask(sources, [group.key, wait.number]).items():
            if not isinstance(answer, Silence) and answer["is_waiting"]:
                wait.source = rank
                return Absence(*answer["absence"] or ([], [], "", 0))
        return None

    def _call_roll(self, group: Progress, wait: _Wait) -> Absence:
        answers = self._ask([rank for rank in group.ranks if rank != self._rank], [group.key, wait.number])
        silent = {rank: answer for rank, answer in answers.items() if isinstance(answer, Silence)}
        heard = {rank: answer for rank, answer in answers.items() if rank not in silent}
        wait.source = next((rank for rank in heard if rank < self._rank and heard[rank]["is_waiting"]), wait.source)
        wait.arrived.update(rank for rank in heard if heard[rank]["has_arrived"])
        late = [rank for rank in answers if rank not in wait.arrived] or list(silent)
        wait.mute = [rank for rank in late if silent.get(rank) is Silence.MUTE]

        # Twice, because a rank may exit just after it has done its part.
        refused = {r for r in silent if silent[r] is Silence.REFUSED and self._contacts[r].host in self._reached}
        left = {rank for rank in late if rank in heard and heard[rank]["has_left"]}
        gone = sorted(refused & wait.refused | (set() if wait.signature.kind == guard.EXIT else left))
        wait.refused = refused

        claims = [
            whereabouts.describe_silence(silent[rank], self._contacts[rank], self._is_near(rank))
            if rank in silent
            else whereabouts.describe_stack(heard[rank]["stack"])
            for rank in late
        ]
        excuse = max((answer["excuse"] for rank, answer in heard.items() if rank in late or not late), default=0)
        return Absence(late, gone, guard.describe(late, claims), excuse)

    def _is_near(self, rank: int) -> bool:
        return self._contacts[rank].process_space == self.contact.process_space

    def _show_stacks(self, ranks: Sequence[int]) -> None:
        """Make ranks that do not answer print theirs."""
        for rank in ranks[:2]:
            thread = self._contacts[rank].idle_thread
            if self._supervisor is not None:
                self._supervisor.tell("show stack", rank, thread)
            elif self._is_near(rank):
                with contextlib.suppress(OSError):
                    os.kill(thread, _STACK_SIGNAL)

    def give_up(self, error: guard.GuardError) -> NoReturn:
        """End this process from where an exception would not."""
        text = f"{type(error).__name__}: {error}"
        _say(text)
        if self._supervisor is not None:
            self._supervisor.tell("failed", 1, text, error._culprits)
        os._exit(1)


def _say(text: str) -> None:
    """In one write, and past whatever lock the main thread holds."""
    with contextlib.suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="replace"))
