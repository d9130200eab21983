"""The one pool of threads that kernels run on. A forked child starts its own."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock_launch.cores import requested_threads, share_of_cores, usable_cores

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

# Waking a thread costs about as much as streaming through this many elements.
_SMALLEST_SHARE = 1 << 17

_threads = requested_threads(os.environ) or usable_cores()


def thread_count() -> int:
    return _threads


def use_one_thread() -> None:
    global _threads
    _threads = 1


def share_cores(ranks_on_host: int) -> None:
    """Take this rank's share of the cores, unless the user or the launcher has set a number of threads."""
    global _threads
    if requested_threads(os.environ) is None:
        import threadpoolctl

        _threads = share_of_cores(ranks_on_host)
        threadpoolctl.threadpool_limits(_threads)


@functools.cache
def _pool(_process: int) -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_threads - 1, "oarlock-kernel")


def split_range(loop: Callable[..., Any], size: int, *args: Any) -> None:
    """Cover range(size) with calls of `loop(start, stop, *args)`, on as many threads as pay."""
    shares = min(_threads, size // _SMALLEST_SHARE)
    if shares <= 1:
        loop(0, size, *args)
        return
    cuts = [size * share // shares for share in range(shares + 1)]
    pool = _pool(os.getpid())
    others = [pool.submit(loop, cuts[share], cuts[share + 1], *args) for share in range(1, shares)]
    try:
        loop(0, cuts[1], *args)
    finally:
        for other in others:
            other.result()
