"""How many cores this process may use, and how many threads the user has asked for."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

# Files that together hold a CPU quota and its period, under cgroup v2 and v1.
_QUOTA_FILES = (
    ["/sys/fs/cgroup/cpu.max"],
    ["/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"],
)


def usable_cores() -> int:
    """The cores that affinity and the container's quota leave."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *filter(None, map(_quota, _QUOTA_FILES))])


def share_of_cores(ranks: int) -> int:
    return max(1, usable_cores() // ranks)


def _quota(paths: list[str]) -> int | None:
    words: list[str] = []
    try:
        for path in paths:
            with open(path) as file:
                words += file.read().split()
        quota, period = map(int, words)
    except (OSError, ValueError):  # No such file, or the quota is "max".
        return None
    return math.ceil(quota / period) if quota > 0 else None


def requested_threads(environment: Mapping[str, str]) -> int | None:
    counts = (environment.get(name, "").partition(",")[0].strip() for name in THREAD_VARIABLES)
    return next((int(count) for count in counts if count.isdecimal() and int(count)), None)
