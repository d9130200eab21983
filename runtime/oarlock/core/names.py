"""Generated names, numbered by process-wide counters as in Paddle: `linear_0`, `linear_0.w_0`."""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator

_counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
_prefix = ""


def generate(key: str) -> str:
    """`key` with the next unused number."""
    return f"{_prefix}{key}_{next(_counters[key])}"


@contextlib.contextmanager
def guard(new_generator: str | None = None) -> Iterator[None]:
    """Number names from 0 again inside a block, as a new process would. A string is put before each."""
    global _counters, _prefix
    if not isinstance(new_generator, str | None):
        raise TypeError(f"guard takes a prefix for the names, or nothing, not {new_generator!r}.")
    outer = _counters, _prefix
    _counters, _prefix = defaultdict(itertools.count), new_generator or ""
    try:
        yield
    finally:
        _counters, _prefix = outer
