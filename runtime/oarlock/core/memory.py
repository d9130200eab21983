"""Keep freed memory for the next step.

By default glibc hands each large block back to the kernel when it is freed. A training step then pays a
page fault for every 4 KB of every result, which can cost more than the arithmetic.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_LARGEST_INT = 2**31 - 1
_USER_SETTINGS = ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_MAX_")


@functools.cache
def keep_freed_memory() -> None:
    """Called when training starts, so that a mere import changes nothing. A user's own settings win."""
    if sys.platform != "linux" or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None or any(name in os.environ for name in _USER_SETTINGS):
        return
    mallopt(_M_TRIM_THRESHOLD, _LARGEST_INT)
    if not mallopt(_M_MMAP_THRESHOLD, 2**30):  # Older versions refuse more than 32 MB.
        mallopt(_M_MMAP_MAX, 0)
