"""An all-gather of many uneven arrays, in place, through staging rows of a fixed width."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

# For each rank, the flat arrays of bytes that it fills in. Every rank lists the same sizes.
Parts = Sequence[Sequence[np.ndarray]]
_Round = list[tuple[int, int, np.ndarray]]  # Pieces, after where each starts and stops in the row.


def _rounds(arrays: Sequence[np.ndarray], width: int) -> Iterator[_Round]:
    """At least one."""
    pieces: _Round = []
    used = 0
    for array in arrays:
        while array.size > width - used:
            yield [*pieces, (used, width, array[: width - used])]
            pieces, used, array = [], 0, array[width - used :]
        pieces.append((used, used + array.size, array))
        used += array.size
    yield pieces


def pass_through(
    parts: Parts, rank: int, width: int, next_stage: Callable[[], np.ndarray], meet: Callable[[list[int]], object]
) -> None:
    """`next_stage` gives a row for each rank. `meet` gets how much of each is in use, and shows them to all."""
    for rounds in itertools.zip_longest(*(_rounds(arrays, width) for arrays in parts), fillvalue=()):
        stage = next_stage()
        for start, stop, piece in rounds[rank]:
            stage[rank, start:stop] = piece
        meet([pieces[-1][1] if pieces else 0 for pieces in rounds])
        for other, pieces in enumerate(rounds):
            for start, stop, piece in pieces if other != rank else ():
                piece[:] = stage[other, start:stop]
