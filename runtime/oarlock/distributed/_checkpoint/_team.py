"""The ranks' side of saving and restoring: all succeed or all raise, and only what differs is stored twice."""

from __future__ import annotations

import builtins
import json
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..._files._arrays import raw_bytes
from ...collectives.world import Group, resolve
from .._agreement import require_agreement
from ._format import Contents
from ._outline import Part

_Result = TypeVar("_Result")


def _copy_for_others(error: Exception, rank: int) -> Exception:
    """It blames `rank`, for the launcher to name whichever rank ends first."""
    copy = _as_built_in(error, rank)
    vars(copy)["_culprits"] = [rank]
    return copy


def _as_built_in(error: Exception, rank: int) -> Exception:
    """Of a built-in type, which every rank can unpickle."""
    if isinstance(error, OSError) and error.errno is not None:
        return OSError(error.errno, f"{error.strerror} (on rank {rank})", *filter(None, [error.filename]))
    kinds = (TypeError, ValueError, KeyError, OSError, MemoryError)
    kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
    prefix = "" if getattr(builtins, type(error).__name__, None) is kind else f"{type(error).__name__}: "
    return kind(f"{prefix}{error} (on rank {rank})")


def _fingerprint(array: np.ndarray) -> tuple[Any, ...]:
    return array.dtype.name, array.shape, zlib.crc32(raw_bytes(array))


class Team:
    """All ranks of `group`, or of the job. `call` names their collectives in the guard's reports."""

    def __init__(self, call: str, group: Group | None = None) -> None:
        channel = resolve(group, call)._channel
        assert channel is not None
        self._channel, self._call = channel, call
        self.rank, self.size = channel.rank, channel.size

    def gathered(self, value: Any) -> list[Any]:
        return self._channel.all_gather_object(value, self._call) if self.size > 1 else [value]

    def require_agreement(self, fact: str, cure: str) -> None:
        if self.size > 1:
            require_agreement(self._channel, [fact], self._call, f"the ranks disagree in {self._call}", cure)

    def from_first(self, value: _Result) -> _Result:
        return self._channel.broadcast_object(value, 0) if self.size > 1 else value

    def each(self, work: Callable[[], _Result]) -> _Result:
        """Every rank does `work`. If that raises on any, it raises on all."""
        try:
            result = work()
        except Exception as error:
            self.gathered(_copy_for_others(error, self.rank))
            raise
        for failure in self.gathered(None):
            if failure is not None:
                raise failure
        return result

    def files_from_first(self, files: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.size > 1:
            sizes = self.from_first({name: data.size for name, data in files.items()})
            files = files or {name: np.empty(size, np.uint8) for name, size in sizes.items()}
            for data in files.values():
                self._channel.broadcast(data, 0)
        return files

    def collected(self, parts: dict[str, Part]) -> Contents:
        """Every rank's parts. It is whole on rank 0."""
        if self.size == 1:
            return Contents(parts, [{}])
        ours = {
            name: (json.dumps(part.outline), {key: _fingerprint(array) for key, array in part.arrays.items()})
            for name, part in parts.items()
        }
        firsts, own = self.from_first(ours), {}
        for name, part in parts.items():
            if ours[name] != firsts[name]:
                differing = [key for key, mark in ours[name][1].items() if mark != firsts[name][1].get(key)]
                own[name] = Part(part.outline, {key: part.arrays[key] for key in differing})
        return Contents(parts, self.gathered(own))
