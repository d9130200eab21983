"""The Checkpointer: when to save, and what all ranks do together to save and to restore."""

from __future__ import annotations

import contextlib
import operator
import os
import signal
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_comm.callers import warn
from oarlock_comm.spans import CHECKPOINT, span
from oarlock_comm.transport import MAX

from ...collectives.world import get_rank, resolve
from . import _format
from ._folder import Folder
from ._run import Run
from ._stop import Listener
from ._team import Team

_CURE = "Every rank must give its Checkpointer the same keywords and steps."


def _whole_number(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is a whole number, not {value!r}.")
    if not least <= (number := operator.index(value)) < 2**63:
        raise ValueError(f"{name} must be at least {least} and below 2**63, not {number}.")
    return number


class Checkpointer:
    """Saves a run in `folder` and resumes it. Every rank must make the same calls.

    Each further keyword is a DataLoader, an object with `state_dict` and `set_state_dict`, or None for nothing.
    Every rank's random state is saved too. `maybe_save` saves each `every` steps, or with None only before a stop.
    The newest `keep` checkpoints stay, or with None all.

    Until it is closed or dropped, SIGTERM and SIGUSR1 do not end the process: they make `maybe_save` save and exit.
    """

    def __init__(
        self, folder: str | os.PathLike[str], every: int | None = None, keep: int | None = 3, **members: Any
    ) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"Checkpointer takes the path of a folder first, not a {type(folder).__name__}.")
        if not (path := os.fsdecode(folder)):
            raise ValueError("Checkpointer needs the path of a folder, and got an empty one.")
        self._path = os.path.join(os.getcwd(), os.path.expanduser(path))
        self._every = None if every is None else _whole_number(every, "every", 1)
        self._keep = None if keep is None else _whole_number(keep, "keep", 1)
        self._run = Run({name: member for name, member in members.items() if member is not None})
        self._folder = Folder(self._path) if get_rank() == 0 else None
        self._last_step: int | None = None
        self._next_epoch = 0
        self._has_met = False
        self._listener = Listener()
        self._release = weakref.finalize(self, self._listener.release)
        self._release.atexit = False  # A second signal must not cut the exit short.

    def __enter__(self) -> Checkpointer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give SIGTERM and SIGUSR1 back to their earlier handlers. Saving and restoring still work."""
        self._release()

    @span(CHECKPOINT, "Checkpointer.restore")
    def restore(self, *, strict: bool = True) -> int:
        """Load the newest whole checkpoint and return its step, or return 0 if there is none.

        If it does not fit, this raises and changes nothing. Without `strict`, keywords that only the checkpoint or
        only this Checkpointer has are left out.
        """
        team = self._team("Checkpointer.restore")
        found, complaints = team.each(lambda: self._folder.newest() if self._folder else (None, []))
        where, complaints = team.from_first((found and found[:2], complaints))
        team.each(lambda: _warn_of(complaints))
        if where is None:
            self._last_step = 0
            return 0
        files = team.files_from_first(found.files if found else {})
        self._run.restore(team, team.each(lambda: _format.parse(files)), where[1], strict)
        self._last_step = where[0]
        self._next_epoch = next((progress.epoch for progress in self._run.progresses.values()), 0)
        return where[0]

    def epochs(self, count: int) -> Iterator[int]:
        """`range(count)`, from the restored epoch on, for a loop that makes one pass over the loader in each.

        An epoch whose last batch was saved is entered once more, with an empty pass, so that what follows the
        pass is not lost. Of several loaders, the first keyword's counts.
        """
        if not self._run.progresses:
            raise ValueError("epochs() counts the passes over a DataLoader. Give one to the Checkpointer: loader=...")
        return self._epochs(_whole_number(count, "The count of epochs", 0))

    def _epochs(self, count: int) -> Iterator[int]:
        progress = next(iter(self._run.progresses.values()))
        try:
            progress.enter_epoch(self._next_epoch)
            while (epoch := self._next_epoch) < count:
                self._next_epoch += 1  # A restore inside the loop sets it back.
                yield epoch
                progress.enter_epoch(self._next_epoch)
        finally:
            progress.leave_epochs()

    def maybe_save(self, step: int) -> bool:
        """Save if `step` has reached a multiple of `every`, and return whether it has. Call it after each whole step.

        If any rank was asked to stop, all save and raise SystemExit(128 + the signal's number).
        """
        step = _whole_number(step, "step", 0)
        last, self._last_step = step - 1 if self._last_step is None else self._last_step, step
        is_due = self._every is not None and step // self._every > last // self._every
        stop = self._agreed_stop(step, is_due)
        for progress in self._run.progresses.values():
            progress.settle()
        if not (is_due or stop):
            return False
        path = self.save(step)
        if stop := stop or self._agreed_stop(step, is_due):  # One that came during the save needs no second one.
            self._listener.note_answer()
            if get_rank() == 0:
                _announce(f"oarlock: stopping on {signal.Signals(stop).name}. Step {step} is saved in {path}.")
            raise SystemExit(128 + stop)
        return True

    @span(CHECKPOINT, "Checkpointer.save")
    def save(self, step: int) -> Path:
        """Save now, and return the checkpoint's folder, on rank 0's host. When this returns, it is on disk."""
        team = self._team("Checkpointer.save", step := _whole_number(step, "step", 0))
        contents = team.collected(self._run.parts(team))
        added = team.each(lambda: self._folder.add(step, contents, self._keep) if self._folder else ("", []))
        path, complaints = team.from_first(added)
        self._last_step = step
        _warn_of(complaints)
        return Path(path)

    def _team(self, call: str, step: int | None = None) -> Team:
        self._run.require_whole_step()
        team = Team(call)
        self._listener.renew()
        team.require_agreement(("" if step is None else f"step {step} of ") + str(self._run.names), _CURE)
        return team

    def _agreed_stop(self, step: int, is_due: bool) -> int:
        """The signal that any rank has had, or 0."""
        channel = resolve(None, "Checkpointer.maybe_save")._channel
        if not self._has_met:
            self._has_met = True
            self._listener.renew()
        if channel is None or channel.size == 1:
            return self._listener.request()
        votes = np.array([self._listener.request(), step, -step, is_due, -is_due], np.int64)
        channel.all_reduce(votes, MAX, "Checkpointer.maybe_save")
        stop, latest, earliest, any_due, all_due = votes.tolist()
        if latest != -earliest or any_due != -all_due:
            Team("Checkpointer.maybe_save").require_agreement(f"step {step}, every={self._every}, due: {is_due}", _CURE)
        return stop


def _warn_of(complaints: list[str]) -> None:
    for complaint in complaints:
        warn(complaint)


def _announce(line: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # Whoever read the output may have been stopped too.
        print(line, file=sys.stderr, flush=True)
