"""The shape that an index selects, where lengths are open and NumPy cannot work it out.

A slice is taken to lie within its axis. Each run of the program checks that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core.graph import Shape
from ..core.lengths import is_open
from .specs import broadcast_shapes


def _sliced_length(length: int, part: slice) -> int:
    if not is_open(length, part.start, part.stop):
        return len(range(length)[part])
    step: int = 1 if part.step is None else part.step
    start, stop = (
        default if end is None else end + length if end < 0 else end
        for end, default in zip((part.start, part.stop), (0, length) if step > 0 else (length - 1, -1), strict=True)
    )
    return -((start - stop) // step)


def selected_shape(shape: Shape, index: Sequence[Shape], key: Sequence[Any]) -> Shape:
    """`key` is as in `indexing`, and `index` has the shapes of its tensors."""
    spare = len(shape) - sum(part is not None and part is not ... and type(part) is not bool for part in key)
    if spare < 0:
        raise IndexError(f"there are more indices than the {len(shape)} axes.")
    lengths, result, picked_at = iter(shape), [], []
    for part in key:
        if part is ...:
            result += [next(lengths) for _ in range(spare)]
        elif part is None or type(part) is bool:
            result.append(int(part is not False))
        elif isinstance(part, slice):
            result.append(_sliced_length(next(lengths), part))
        else:
            next(lengths)
            picked_at += [len(result)] * isinstance(part, str)
    at = picked_at[0] if len(set(picked_at)) == 1 else 0
    return (*result[:at], *broadcast_shapes(*index), *result[at:])
