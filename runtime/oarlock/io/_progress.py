"""Follow a loader through its passes for a checkpoint, and make its next pass go on from a saved place."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from oarlock_comm.callers import warn

from ._bookmark import Bookmark, fresh_record, pickled, unpickled
from ._memory import Memory, State, epochs_in, with_numbers
from ._refit import layout_of, refit

if TYPE_CHECKING:
    from ._loader import DataLoader


def _sources(loader: DataLoader) -> tuple[Any, ...]:
    return loader.dataset, loader.batch_sampler, loader.collate_fn


def _warn_of_repeats(asked: dict[str, int], saved: State) -> None:
    """The sign of a loop over `range(n)`, which starts again from 0 after a restore."""
    reached = epochs_in(saved["memory"])
    if earlier := [epoch for path, epoch in asked.items() if epoch < min(saved["epoch"], reached.get(path, 0))]:
        warn(
            f"set_epoch({earlier[0]}) repeats an epoch from before the checkpoint. To number the epochs after a "
            "restore, loop over the Checkpointer's epochs(n)."
        )


class Progress:
    """The loader holds this, so it takes the loader as an argument: a cycle would keep persistent workers alive."""

    def __init__(self, loader: DataLoader) -> None:
        self._sources = _sources(loader)
        self._memory = Memory(*self._sources)
        self._saved: State | None = None  # What was restored, until a pass takes it up.
        self._passes: list[tuple[Bookmark, Callable[[], object]]] = []  # With their iterators, the last used one last.
        self._epoch = 0  # Of the next pass, while there is none to count on from.
        self._is_counted = False  # Whether `enter_epoch` numbers the passes.

    @staticmethod
    def of(loader: DataLoader) -> Progress:
        if loader._progress is None:
            loader._progress = Progress(loader)
            loader._disown_passes()
        return loader._progress

    def _bookmark(self) -> Bookmark | None:
        """That of the pass last used, unless that one is over and was nested in another, as an evaluation may be."""
        going = [bookmark for bookmark, iterator in self._passes if bookmark.is_open and iterator() is not None]
        return going[-1] if going else self._passes[-1][0] if self._passes else None

    def settle(self) -> None:
        """The pass that is current at a training step is the one that trains. Forget the others."""
        if len(self._passes) > 1:
            current = self._bookmark()
            self._passes = [entry for entry in self._passes if entry[0] is current]

    @property
    def epoch(self) -> int:
        """The one that a resumed script should enter."""
        bookmark = self._bookmark()
        return self._epoch if bookmark is None else bookmark.epoch + (not bookmark.is_open)

    def enter_epoch(self, epoch: int) -> None:
        """The script's loop has come to this epoch, and the passes until its next one belong to it."""
        self._is_counted = True
        if self._saved is not None and self._saved["epoch"] != epoch:
            self._saved |= {"pass": None}
        for bookmark, _ in self._passes:
            bookmark.epoch, bookmark.is_open = epoch - 1, False
        self._epoch = epoch

    def leave_epochs(self) -> None:
        self._is_counted = False

    def _layout(self, loader: DataLoader, memory: State) -> State:
        """With that memory, which may hold a batch size that the script has changed."""
        now = self._memory.take()
        try:
            self._memory.put(memory)
            return layout_of(loader)
        finally:
            self._memory.put(now)  # A sampler may find its length by making a pass.

    def state(self, loader: DataLoader) -> State:
        bookmark = self._bookmark()
        memory: State = self._memory.take() | {"global": {}}  # The Checkpointer saves those, with or without a loader.
        state: State = {"layout": self._layout(loader, memory), "memory": memory, "epoch": self.epoch}
        if bookmark is None:
            saved = self._saved or {"pass": None, "notes": [None] * loader.num_workers}
            return state | {"pass": saved["pass"], "notes": saved["notes"]}
        return state | {"pass": bookmark.record() if bookmark.is_open else None, "notes": unpickled(bookmark.notes)}

    def fitted(self, loader: DataLoader, saved: State) -> State:
        """`saved` for `restore`. This changes nothing."""
        return refit(saved, self._layout(loader, saved["memory"]))

    def restore(self, loader: DataLoader, state: State) -> None:
        self._memory.put(state["memory"])
        self._saved, self._passes, self._epoch = state, [], state["epoch"]
        loader._disown_passes()

    def follow(self, loader: DataLoader) -> Iterator[Any]:
        """The batches of the next pass."""
        if any(ours is not theirs for ours, theirs in zip(self._sources, _sources(loader), strict=True)):
            self._sources = _sources(loader)
            self._memory = Memory(*self._sources)
        saved = self._saved
        if saved is None or saved["pass"] is None:
            if saved is not None and not self._is_counted:
                _warn_of_repeats(epochs_in(self._memory.take()), saved)
            return _Followed(self, *self._begin(loader))
        now = self._memory.take()
        asked, at_start, at_save = map(epochs_in, (now, saved["pass"]["start"], saved["memory"]))
        moved = {path: epoch for path, epoch in asked.items() if epoch != at_save.get(path, epoch)}
        strays = {path: epoch for path, epoch in moved.items() if epoch != at_start.get(path)}
        self._memory.put(with_numbers(now, at_save))
        bookmark = Bookmark(saved["epoch"], saved["pass"], pickled(saved["notes"]), self._memory, is_resumed=True)
        batches, self._saved = loader._batches(bookmark), None

        def begin_next() -> tuple[Bookmark, Iterator[Any]]:
            _warn_of_repeats(strays, saved)
            self._memory.put(with_numbers(self._memory.take(), strays))
            return self._begin(loader)

        # A script that asks for the saved epoch gets its remainder, even if that is nothing. Any other script cannot
        # know that nothing is left, and would count an empty pass as an epoch.
        wants_saved_epoch = self._is_counted or (moved and not strays)
        complaint = "".join(
            f"set_epoch({epoch}) has no effect on this pass, which finishes the checkpoint's epoch "
            f"{at_start.get(path)}. To number the epochs after a restore, loop over the Checkpointer's epochs(n)."
            for path, epoch in list(strays.items())[:1]
        )
        return _Followed(self, bookmark, batches, None if wants_saved_epoch else begin_next, complaint)

    def _begin(self, loader: DataLoader) -> tuple[Bookmark, Iterator[Any]]:
        last = self._bookmark()
        notes = list(last.notes) if last else pickled(self._saved["notes"]) if self._saved else []
        if not loader.persistent_workers or len(notes) != loader.num_workers:
            notes = [None] * loader.num_workers
        epoch = self._epoch if last is None or self._is_counted else last.epoch + 1
        bookmark = Bookmark(epoch, fresh_record(self._memory.take()), notes, self._memory, is_resumed=False)
        batches, self._saved = loader._batches(bookmark), None
        return bookmark, batches

    def _note_use(self, bookmark: Bookmark, iterator: _Followed) -> None:
        if not self._passes or self._passes[-1][0] is not bookmark:
            going = [entry for entry in self._passes if entry[0] is not bookmark and entry[0].is_open and entry[1]()]
            self._passes = [*going, (bookmark, weakref.ref(iterator))]


class _Followed:
    """A pass. If it was resumed and turns out to have nothing left, `begin_next` gives the one to take its place."""

    def __init__(
        self,
        progress: Progress,
        bookmark: Bookmark,
        batches: Iterator[Any],
        begin_next: Callable[[], tuple[Bookmark, Iterator[Any]]] | None = None,
        complaint: str = "",
    ) -> None:
        self._progress, self._bookmark, self._batches = progress, bookmark, batches
        self._begin_next, self._complaint = begin_next, complaint
        progress._note_use(bookmark, self)

    def __iter__(self) -> _Followed:
        return self

    def __next__(self) -> Any:
        begin_next, complaint, self._begin_next, self._complaint = self._begin_next, self._complaint, None, ""
        self._progress._note_use(self._bookmark, self)
        try:
            batch = next(self._batches)
        except StopIteration:
            self._bookmark.is_open = False
            if begin_next is None:
                raise
            self._bookmark, self._batches = begin_next()
            return next(self)
        finally:
            del self  # A traceback that is kept must not keep the workers.
        if complaint:
            warn(complaint)
        return batch
