"""Which arrays the loops can take, and which labels any route can."""

from __future__ import annotations

import numpy as np

from oarlock_comm.jit import compiled

from ..core.place import Array, refuse
from .native import data_of


def is_plain(array: np.ndarray) -> bool:
    """Whether it is contiguous float32 or float64."""
    return array.dtype.char in "fd" and array.flags.c_contiguous


def are_plain(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether both are plain, and of one dtype."""
    return first.dtype == second.dtype and first.flags.c_contiguous and is_plain(second)


@compiled()
def count_kept(count: int, labels: int, classes: int, ignore_index: int) -> int:
    """How many labels are not ignored, or -1 if one of them is out of range. `labels` is the `id` of dense int64."""
    kept = 0
    for position in range(count):
        label = data_of(labels, 0)[position]
        if label != ignore_index:
            if not 0 <= label < classes:
                return -1
            kept += 1
    return kept


def refuse_unknown_classes(label: Array, classes: int, ignore_index: int | None) -> None:
    bad = (label < 0) | (label >= classes)
    if label.dtype.kind == "f":
        bad = bad | (label % 1 != 0)
    if ignore_index is not None:
        bad = bad & (label != ignore_index)
    refuse(bad, f"the label {{}} is not one of the {classes} classes, 0 to {classes - 1}.", label)
