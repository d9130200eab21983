"""How many cores this process may use, and how many threads the user has asked for."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Mapping

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

_CGROUPS = "/sys/fs/cgroup"
_MEMBERSHIP = "/proc/self/cgroup"


def usable_cores() -> int:
    """The cores that affinity and the quotas of containers and services leave."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *filter(None, map(_quota, _quota_files()))])


def _quota_files() -> Iterator[list[str]]:
    """Files that together hold a CPU quota and its period, under cgroup v2 and v1, for each enclosing group."""
    groups = {""}
    with contextlib.suppress(OSError, ValueError), open(_MEMBERSHIP) as membership:
        for _, controllers, path in (entry.rstrip("\n").split(":", 2) for entry in membership):
            if not controllers or "cpu" in controllers.split(","):
                groups.update(itertools.accumulate(path.split("/"), "{}/{}".format))
    for group in groups:
        yield [f"{_CGROUPS}{group}/cpu.max"]
        yield [f"{_CGROUPS}/cpu{group}/cpu.cfs_{name}_us" for name in ("quota", "period")]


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


def thread_settings(threads: int | None, share: int) -> dict[str, str]:
    """`threads` wins over the user's variables, and those win over a rank's `share` of the cores."""
    count = str(threads or requested_threads(os.environ) or share)
    return {name: count if threads else os.environ.get(name) or count for name in THREAD_VARIABLES}
