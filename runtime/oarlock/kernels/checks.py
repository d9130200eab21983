"""Which arrays the loops can take, and which labels any route can."""

from __future__ import annotations

import numpy as np

from ..core.place import Array, refuse


def is_plain(array: np.ndarray) -> bool:
    """Whether it is contiguous float32 or float64."""
    return array.dtype.char in "fd" and array.flags.c_contiguous


def are_plain(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether both are plain, and of one dtype."""
    return first.dtype == second.dtype and first.flags.c_contiguous and is_plain(second)


def refuse_unknown_classes(label: Array, classes: int, ignore_index: int | None) -> None:
    bad = (label < 0) | (label >= classes)
    if label.dtype.kind == "f":
        bad = bad | (label % 1 != 0)
    if ignore_index is not None:
        bad = bad & (label != ignore_index)
    refuse(bad, f"the label {{}} is not one of the {classes} classes, 0 to {classes - 1}.", label)
