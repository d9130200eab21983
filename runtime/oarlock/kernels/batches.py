"""The two layouts of a batch of float32 channels: a dense block [samples, channels, length], or the channels last."""

from __future__ import annotations

from typing import Any

import numpy as np

from .memory import empty
from .native import start_of
from .packing import pack
from .threads import parallel

_LARGE = 1 << 14  # Below this many elements, NumPy copies as fast.
_COPIED_ROWS = 64


def lies_last(view: np.ndarray) -> bool:
    """Whether the channels of a [samples, channels, length] view are nearer each other in memory than positions are."""
    (_, channels, length), (_, across, along) = view.shape, view.strides
    return length == 1 or (channels > 1 and abs(across) < abs(along))


@parallel
def _copy(start: int, stop: int, _thread: int, source: Any, steps: Any, target: Any) -> None:
    _, rows, columns = target.shape
    parts = -(-rows // _COPIED_ROWS)
    for task in range(start, stop):
        sample, top = task // parts, task % parts * _COPIED_ROWS
        origin = start_of(source) + (sample * steps[0] + top * steps[1])
        place = start_of(target) + (sample * rows + top) * columns
        pack((min(_COPIED_ROWS, rows - top), columns), (origin, steps[1], steps[2]), (place, columns))


def as_block(view: np.ndarray, is_last: bool) -> np.ndarray:
    """The values of a [samples, channels, length] view in the wanted layout, copied only if they lie otherwise."""
    source = view.transpose(0, 2, 1) if is_last else view
    if source.flags.c_contiguous:
        return source
    block = empty(source.shape, np.float32)
    if source.size < _LARGE or not source.flags.aligned:
        block[...] = source
    else:
        steps = tuple(step // source.itemsize for step in source.strides)
        _copy(len(block) * -(-block.shape[1] // _COPIED_ROWS), block.size, source[:1, 0, 0], steps, block)
    return block
