"""Memory for kernels' results and work. It starts on a cache line, so that no vector straddles two."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .threads import thread_slots

_LINE = 64
_SMALL = 1 << 12  # Elements. Below this, aligning costs more than it saves.


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape)
    if size < _SMALL:
        return np.empty(shape, dtype)
    block = np.empty(size + _LINE, dtype)
    skip = -block.ctypes.data % _LINE // block.itemsize
    return block[skip : skip + size].reshape(shape)


def scratch(size: int, dtype: Any) -> np.ndarray:
    """A row of at least `size` elements for each thread."""
    return empty((thread_slots(), size + -size % _LINE), dtype)
