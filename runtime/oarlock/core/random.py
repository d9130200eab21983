"""The two random streams.

The shared stream is the same on all equally seeded ranks: initialisers, splits and samplers draw from it.
The replica stream is counter-based and keyed by seed and replica: dropout draws from it, and so does
anything inside a wrapped model's forward, which may draw more on one rank than on another.
"""

from __future__ import annotations

import operator
import os

import numpy as np

from .mode import mode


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
    _streams = _Streams(operator.index(seed) % 2**64, _streams.replica)


def set_replica(replica: int) -> None:
    _streams.replica, _streams.own = replica, None


def shared_stream() -> np.random.Generator:
    if _streams.shared is None:
        _streams.shared = np.random.Generator(np.random.PCG64(_streams.seed))
    return _streams.shared


def replica_stream() -> np.random.Generator:
    if _streams.own is None:
        _streams.own = np.random.Generator(np.random.Philox(key=_streams.replica << 64 | _streams.seed))
    return _streams.own


def current_stream() -> np.random.Generator:
    return replica_stream() if any(scope.per_replica for scope in mode.scopes) else shared_stream()
