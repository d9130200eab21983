"""A run's folder of checkpoints: finding the newest whole one, adding one by a single rename, and rotation.

Nothing is ever overwritten. A step that is saved again gets a revision number, and its earlier revision goes only
once the new one is on disk. Only rank 0 comes here.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._files._atomic import opened_folder, sync_folder
from . import _format
from ._format import Contents, Damaged

_NAME = re.compile(r"step-([0-9]{9,})(?:\.([1-9][0-9]*))?")
_SCRAP = re.compile(r"\.oarlock-partial-[0-9a-f]{16}")


class _Entry(NamedTuple):
    step: int
    revision: int
    path: str


class Found(NamedTuple):
    step: int
    path: str
    files: dict[str, np.ndarray]


class Folder:
    """Its methods return, beside their result, what the user should be warned of."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._verdicts: dict[str, tuple[object, bool]] = {}  # How a checkpoint's files looked, and if it was whole.
        self._known: set[_Entry] = set()  # Any other that appears is another job's.
        with contextlib.suppress(OSError):  # It will be raised on all ranks, at the first use.
            self._known = set(self._entries())

    def _entries(self) -> list[_Entry]:
        """The newest first."""
        try:
            matches = [match for name in os.listdir(self.path) if (match := _NAME.fullmatch(name))]
        except FileNotFoundError:
            return []
        except OSError as error:
            message = f"Checkpoints cannot be kept in {self.path}: {error.strerror}. Choose another folder."
            raise OSError(error.errno, message) from None
        return sorted((_Entry(int(m[1]), int(m[2] or 0), os.path.join(self.path, m[0])) for m in matches), reverse=True)

    def _is_whole(self, entry: _Entry) -> bool:
        """By its checksums, unless its files still look as they did when that was last known."""
        looks = _looks(entry.path)
        if entry.path not in self._verdicts or self._verdicts[entry.path][0] != looks:
            try:
                _format.read(entry.path, entry.step, keep=False)
                self._verdicts[entry.path] = looks, True
            except Damaged:
                self._verdicts[entry.path] = looks, False
        return self._verdicts[entry.path][1]

    def newest(self) -> tuple[Found | None, list[str]]:
        entries = self._entries()
        self._known = set(entries)
        faults: list[str] = []
        for entry in entries:
            looks = _looks(entry.path)
            try:
                files = _format.read(entry.path, entry.step)
            except Damaged as damage:
                if not os.path.lexists(entry.path):  # A job that is still training has rotated it away.
                    return self.newest()
                self._verdicts[entry.path] = looks, False
                faults.append(f"The checkpoint {entry.path} is damaged: {damage}.")
                continue
            self._verdicts[entry.path] = looks, True
            return Found(entry.step, entry.path, files), [f"{fault} Using step {entry.step}." for fault in faults]
        if faults:
            cure = "Copy a whole one back, or move these away to start from step 0. Nothing was changed."
            raise ValueError("\n".join([f"No checkpoint in {self.path} is whole.", *faults, cure]))
        self._require_writable()
        return None, []

    def _require_writable(self) -> None:
        """Better now than after the first hours of training."""
        try:
            self._make()
            if not os.access(self.path, os.W_OK | os.X_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        except OSError as error:
            message = f"Checkpoints cannot be written to {self.path}: {error.strerror}. Choose another folder."
            raise OSError(error.errno, message) from None

    def _make(self) -> None:
        parents, path = [], self.path
        while not os.path.lexists(path):
            parents.append(path := os.path.dirname(path))
        os.makedirs(self.path, exist_ok=True)
        for parent in parents:
            sync_folder(parent)

    def add(self, step: int, contents: Contents, keep: int | None) -> tuple[str, list[str]]:
        try:
            self._make()
            with self._locked():
                entries = self._entries()
                self._require_ours(entries, step)
                self._sweep()
                revision = max((entry.revision + 1 for entry in entries if entry.step == step), default=0)
                name = f"step-{step:09d}" + (f".{revision}" if revision else "")
                entry = _Entry(step, revision, os.path.join(self.path, name))
                self._publish(entry, contents)
                return entry.path, self._rotate(keep)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            cure = "Free some space, lower keep, or choose another folder." if is_full else "Check the folder."
            message = f"Step {step} could not be saved in {self.path}: {error.strerror or error}."
            raise OSError(error.errno, f"{message} Earlier checkpoints are unharmed. {cure}") from error

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with opened_folder(self.path) as descriptor:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RuntimeError(
                    f"Another job is saving in {self.path}. Give each job a folder of its own."
                ) from None
            except OSError:  # Some cluster file systems have no locks. `_require_ours` then notices a save later.
                pass
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # A fork made by another thread would keep it past the close.
                    fcntl.flock(descriptor, fcntl.LOCK_UN)

    def _require_ours(self, entries: list[_Entry], step: int) -> None:
        for entry in entries:
            if entry not in self._known and self._is_whole(entry):
                raise RuntimeError(
                    f"Another job has saved {entry.path} since this one last looked, so step {step} was not saved. "
                    "Give each job a folder of its own, or call restore() to go on from that checkpoint."
                )
            if entry.step > step and self._is_whole(entry):
                raise ValueError(
                    f"Step {step} was not saved, because {entry.path} is later and would be restored in its place. "
                    "Go on from the step that restore() returns, or give a new run a new folder."
                )

    def _scrap_path(self) -> str:
        return os.path.join(self.path, f".oarlock-partial-{os.urandom(8).hex()}")

    def _sweep(self) -> None:
        """Remove what a killed save has left."""
        for name in filter(_SCRAP.fullmatch, os.listdir(self.path)):
            with contextlib.suppress(OSError):
                self._discard(os.path.join(self.path, name))

    def _discard(self, path: str) -> None:
        """The rename comes first, so that nothing half removed has, or can still get, a checkpoint's name."""
        os.rename(path, scrap := self._scrap_path())
        shutil.rmtree(scrap)

    def _publish(self, entry: _Entry, contents: Contents) -> None:
        os.mkdir(partial := self._scrap_path())
        try:
            _format.write(partial, entry.step, contents)
            sync_folder(partial)
            self._known.add(entry)
            os.rename(partial, entry.path)
        except BaseException:
            self._known.discard(entry)
            shutil.rmtree(partial, ignore_errors=True)
            raise
        sync_folder(self.path)
        self._verdicts[entry.path] = _looks(entry.path), True

    def _rotate(self, keep: int | None) -> list[str]:
        kept: set[int] = set()
        complaints = []
        for entry in self._entries():
            try:
                if os.path.islink(entry.path):
                    continue
                if len(kept) == keep or (entry.step in kept and self._is_whole(entry)):
                    self._remove(entry)
                elif entry.step not in kept and (keep is not None or not kept) and self._is_whole(entry):
                    kept.add(entry.step)
            except (Damaged, ValueError):  # No manifest shows that it is ours to remove.
                continue
            except OSError as error:
                complaints.append(f"The old checkpoint {entry.path} could not be removed: {error.strerror}.")
        return complaints

    def _remove(self, entry: _Entry) -> None:
        ours = [*_format.listed_files(entry.path, entry.step), _format.MANIFEST]
        if set(os.listdir(entry.path)) <= set(ours):
            self._discard(entry.path)
        else:
            for name in ours:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(entry.path, name))
        self._known.discard(entry)
        self._verdicts.pop(entry.path, None)


def _looks(path: str) -> object:
    try:
        with os.scandir(path) as files:
            return {file.name: ((status := file.stat()).st_size, status.st_ctime_ns, status.st_ino) for file in files}
    except OSError:
        return None
