"""Generated names, numbered by process-wide counters as in Paddle: `linear_0`, `linear_0.w_0`."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

_counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def generate(key: str) -> str:
    return f"{key}_{next(_counters[key])}"
