"""Which arrays the loops can take."""

from __future__ import annotations

import numpy as np


def is_plain(array: np.ndarray) -> bool:
    """Whether it is contiguous float32 or float64."""
    return array.dtype.char in "fd" and array.flags.c_contiguous


def are_plain(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether both are plain, and of one dtype."""
    return first.dtype == second.dtype and first.flags.c_contiguous and is_plain(second)
