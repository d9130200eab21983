"""The two random streams.

The shared stream is the same on all equally seeded ranks: initialisers, splits and samplers draw from it.
The replica stream is counter-based and keyed by seed and replica: dropout draws from it, and so does
anything inside a wrapped model's forward, which may draw more on one rank than on another.
"""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .mode import mode, require_untraced
from .place import Place, as_place


class _Streams:
    """Both are made on first use, because importing `numpy.random` is slow."""

    def __init__(self, seed: int, replica: int) -> None:
        self.seed, self.replica = seed, replica
        self.shared: np.random.Generator | None = None
        self.own: np.random.Generator | None = None


_streams = _Streams(int.from_bytes(os.urandom(8), "little"), 0)


def seed(seed: int) -> None:
    """Restart both random streams. Give every rank the same seed."""
    global _streams
    require_untraced("seeds the random streams")
    _streams = _Streams(operator.index(seed) % 2**64, _streams.replica)


def set_replica(replica: int) -> None:
    _streams.replica, _streams.own = replica, None


def shared_stream() -> np.random.Generator:
    require_untraced("uses the random streams directly")
    if _streams.shared is None:
        _streams.shared = np.random.Generator(np.random.PCG64(_streams.seed))
    return _streams.shared


def replica_stream() -> np.random.Generator:
    if _streams.own is None:
        _streams.own = np.random.Generator(np.random.Philox(key=_streams.replica << 64 | _streams.seed))
    return _streams.own


def get_rng_state(device: Place | str | None = None) -> list[dict[str, Any]]:
    """Where both streams stand, as plain data that `save` takes. All places draw from the same streams."""
    as_place(device)
    streams = {"shared": shared_stream(), "own": replica_stream()}
    return [{"seed": _streams.seed} | {key: _plain(stream.bit_generator.state) for key, stream in streams.items()}]


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def set_rng_state(state_list: Sequence[dict[str, Any]], device: Place | str | None = None) -> None:
    """Go back to what `get_rng_state` gave. A rank that is given another's state keeps a replica stream of its own."""
    global _streams
    as_place(device)
    outer = _streams
    try:
        (state,) = state_list
        _streams = _Streams(state["seed"], outer.replica)
        shared_stream().bit_generator.state = state["shared"]
        own = replica_stream().bit_generator
        key = own.state["state"]["key"]
        own.state = state["own"] | {"state": {"counter": np.array(state["own"]["state"]["counter"], "u8"), "key": key}}
    except (TypeError, ValueError, KeyError):
        _streams = outer
        raise ValueError("set_rng_state takes the list that get_rng_state returned.") from None


def bookmark() -> tuple[Any, ...]:
    """Where the streams stand, at a fraction of the cost of `get_rng_state`."""
    return _streams.seed, _streams.replica, shared_stream().bit_generator.state, replica_stream().bit_generator.state


@contextlib.contextmanager
def drawing_from(mark: tuple[Any, ...]) -> Iterator[None]:
    """Draw again what followed a `bookmark`, and leave the streams as they are."""
    global _streams
    outer, _streams = _streams, _Streams(*mark[:2])
    try:
        shared_stream().bit_generator.state, replica_stream().bit_generator.state = mark[2:]
        yield
    finally:
        _streams = outer


@contextlib.contextmanager
def keyed_streams(key: int) -> Iterator[None]:
    """Draw from new streams that depend on `key` alone, and leave the others as they are."""
    global _streams
    outer, _streams = _streams, _Streams(key, 0)
    try:
        yield
    finally:
        _streams = outer


def current_stream() -> np.random.Generator:
    return replica_stream() if any(scope.per_replica for scope in mode.scopes) else shared_stream()
