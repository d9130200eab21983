"""Host memory that starts on a cache line, and that is kept for the next step when it is freed.

By default glibc hands each large block back to the kernel when it is freed. A training step then pays a
page fault for every 4 KB of every result, which can cost more than the arithmetic.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
import sys
from typing import Any

import numpy as np

LINE = 64
_SMALL = 1 << 12  # Elements. Below this, aligning costs more than it saves.

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
_THREAD_HEAP = 64 << 20  # Threads other than the main one allocate from heaps of this size.
_LARGEST_INT = 2**31 - 1
_USER_SETTINGS = ("MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_MAX_")


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """NumPy aligns to 16 bytes, so that every 64-byte vector would straddle two cache lines."""
    size = math.prod(shape)
    if size < _SMALL:
        return np.empty(shape, dtype)
    keep_freed_memory()
    block = np.empty(size * np.dtype(dtype).itemsize + LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(block.data))  # A fifth of the cost of `block.ctypes.data`.
    return np.ndarray(shape, dtype, block, -address % LINE)


@functools.cache
def keep_freed_memory() -> None:
    """For the first large array or backward pass, so that an import changes nothing. A user's own settings win."""
    if sys.platform != "linux" or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None or any(name in os.environ for name in _USER_SETTINGS):
        return
    mallopt(_M_TRIM_THRESHOLD, _LARGEST_INT)
    mallopt(_M_TOP_PAD, _THREAD_HEAP)  # With less, such a heap is given back whenever it is empty.
    if not mallopt(_M_MMAP_THRESHOLD, 2**30):  # Older versions refuse more than 32 MB.
        mallopt(_M_MMAP_MAX, 0)
