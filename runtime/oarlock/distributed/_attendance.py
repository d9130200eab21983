"""Who still has batches inside `join`, and what the ranks that have none must do for the others.

Before each collective that a rank without batches can serve, all ranks answer a roll call with what they are about
to do. A reduction is announced at the end of its pass, so its buckets still start without waiting. SyncBatchNorm
needs no announcing. Any other collective meets the roll call of a rank that has run out, and the guard refuses it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from oarlock_comm import guard
from oarlock_comm.channel import Channel

from ..collectives import batch_norm
from ..collectives.summing import first_purpose
from ..core.leaf import Leaf
from ._layout import Layout

_NOTHING, _LAYOUT, _REDUCTION, _WEIGHING = range(4)
_EVENTS = ("has run out", "rebuilds the buckets of", "ends a backward pass of")


class Roll(NamedTuple):
    """Of one reduction. Each mask has a flag for each rank."""

    counted: np.ndarray  # Whose gradients make up the mean: the active ranks, and those that left some behind.
    checked: np.ndarray  # Who has run a whole step, and so must have used the usual parameters.
    updates: int


class Attendee(Protocol):
    """The reducer, as far as it matters here."""

    name: str
    updates: int
    layout: Layout

    def own_leaves(self) -> list[Leaf]: ...
    def lay_out(self, reached: Collection[Leaf]) -> object: ...
    def reduce_without_pass(self, roll: Roll | None) -> None: ...


@dataclasses.dataclass
class _Window:
    """This rank's local passes over one wrapper since its last reduction."""

    passes: int = 0
    ended_idle: bool = False  # The last one reached no parameter, so no gradient shows that it ran.
    clearings: int = 0  # How often their gradients were thrown away.


class Attendance:
    """That of the group inside `join` hangs on its channel."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        # All that the open blocks were given: wrappers, and optimizers or whatever else has a state.
        self.reducers: Sequence[Attendee] = ()
        self.members: Sequence[object] = ()
        self._windows: dict[Attendee, _Window] = {}
        self._reductions = self._local_passes = 0
        self._promised = 0  # The number of ranks that a weighted loss expects in its reduction.
        self._is_flushing = False

    def _window(self, reducer: Attendee) -> _Window:
        return self._windows.setdefault(reducer, _Window())

    def _holds_gradients(self, reducer: Attendee) -> bool:
        return self._window(reducer).ended_idle or any(leaf.unsynced for leaf in reducer.own_leaves())

    def _notice_clearing(self, reducer: Attendee) -> _Window:
        window = self._window(reducer)
        if window.passes and not self._holds_gradients(reducer):
            window.passes, window.clearings = 0, window.clearings + 1
        return window

    # On a rank that has batches

    def note_pass(self, reducer: Attendee, leaves: Collection[Leaf], is_local: bool) -> None:
        window = self._notice_clearing(reducer)
        if is_local:
            self._local_passes += 1
            window.passes += 1
            window.ended_idle = not any(leaf in leaves for leaf in reducer.own_leaves())

    def announce_layout(self, reducer: Attendee, reached: Collection[Leaf]) -> None:
        table = self._announce(_LAYOUT, reducer)
        self._channel.broadcast_object(reducer.layout.outline(reached), _first_active(table))

    def announce_reduction(self, reducer: Attendee) -> Roll:
        self._reductions, self._local_passes = self._reductions + 1, 0
        return self._roll(self._announce(_REDUCTION, reducer), reducer)

    def weigh(self, weight: float) -> tuple[float, int]:
        """The sum of the weights of `scale_loss`, and the number of ranks that the next mean will be over."""
        for reducer in self.reducers:
            self._notice_clearing(reducer)
        table = self._call(_WEIGHING, 0, weight)
        return float(table[table[:, 0] == _WEIGHING, 2].sum()), self._promised

    # On a rank that has none

    def stand_in(self) -> tuple[int, int]:
        """Serve the others until all have run out, and then average what local passes have left.

        Returns how far this rank came, which is greatest on the last finisher.
        """
        progress = self._reductions, self._local_passes
        try:
            self._serve()
            self._is_flushing = True
            for reducer in self.reducers:
                self._promised = 0
                if self._holds_gradients(reducer):
                    reducer.reduce_without_pass(None)
                self._serve()
        finally:
            self._is_flushing, self._windows, self._reductions, self._local_passes = False, {}, 0, 0
        return progress

    def _serve(self) -> None:
        while (table := self._announce(_NOTHING, None))[:, 0].any():
            first = _first_active(table)
            reducer = self.reducers[int(table[first, 1])]
            if table[first, 0] == _LAYOUT:
                reducer.lay_out(reducer.layout.follow(self._channel.broadcast_object(None, first)))
            else:
                reducer.reduce_without_pass(self._roll(table, reducer))

    # The roll call

    def _call(self, event: int, subject: int, value: float) -> np.ndarray:
        """A row for each rank: the arguments, and for each wrapper its clearings, or -1 if it has nothing to add."""
        while not event and (led := self._channel.follow()) and first_purpose(led.kind) == batch_norm.PURPOSE:
            self._channel.all_reduce(np.zeros(led.shape or (), led.dtype), kind=led.kind)  # An empty batch.
        windows = [
            self._window(reducer).clearings if event or self._holds_gradients(reducer) else -1
            for reducer in self.reducers
        ]
        table = self._channel.all_gather(np.array([event, subject, value, *windows], np.float64), kind=guard.JOIN)
        if (table[:, 0] == _WEIGHING).any():
            self._promised = int(_counted(table).any(axis=1).sum())
        return table

    def _announce(self, event: int, reducer: Attendee | None) -> np.ndarray:
        """The first roll call in which nobody weighs a loss. In the others, this rank weighs nothing."""
        subject, updates = (0, 0) if reducer is None else (self.reducers.index(reducer), reducer.updates)
        while ((table := self._call(event, subject, updates))[:, 0] == _WEIGHING).any():
            pass
        if len({(event, subject) for event, subject in table[:, :2].tolist() if event}) > 1:
            claims = [
                _EVENTS[int(event)] + f" {self.reducers[int(subject)].name}" * bool(event)
                for event, subject in table[:, :2].tolist()
            ]
            raise guard.CollectiveMismatch(
                f"the ranks that still have batches are out of step in model.join() ({guard.call_site()}).\n"
                f"{guard.tabulate(self._channel.ranks, claims)}\n"
                "They must run the same backward passes, and freeze and unfreeze the same parameters."
            )
        return table

    def _roll(self, table: np.ndarray, reducer: Attendee) -> Roll:
        counted = _counted(table)[:, self.reducers.index(reducer)]
        promised, self._promised = self._promised, 0
        if promised not in (0, counted.sum()):
            raise RuntimeError(
                f"scale_loss weighed this loss among {promised} ranks, but {counted.sum()} have gradients for it. "
                "Inside model.join(), clear the gradients before scale_loss, and run backward on each weighed loss."
            )
        self._windows.pop(reducer, None)
        return Roll(counted, (table[:, 0] > 0) & (not self._is_flushing), int(table[_first_active(table), 2]))


def _first_active(table: np.ndarray) -> int:
    return int(np.flatnonzero(table[:, 0])[0])


def _counted(table: np.ndarray) -> np.ndarray:
    """For each rank and wrapper. What a rank left behind is dropped if the others have since cleared theirs."""
    counted: np.ndarray = (table[:, :1] > 0) | (table[:, 3:] == table[_first_active(table), 3:])
    return counted
