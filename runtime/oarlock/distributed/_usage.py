"""Which parameters each rank used, and whether `find_unused_parameters=False` allows that."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from oarlock_comm.guard import name_ranks

from ..core.leaf import Leaf

IDLE, USED, FROZEN = range(3)
_MOST_NAMED = 20


def with_stand_ins(table: np.ndarray, is_active: np.ndarray) -> np.ndarray:
    """The table as if the ranks that have run out had also used what the first active one has."""
    return np.where(is_active[:, None] | (table == USED) | ~is_active.any(), table, table[is_active.argmax()])


class Usage:
    """Reads the table of one step: a row for each rank, a status for each parameter."""

    def __init__(self, leaves: Sequence[Leaf], paths: Sequence[str], ranks: Sequence[int]) -> None:
        self._leaves, self._paths, self._ranks = leaves, paths, ranks
        self._habit = np.full(len(paths), FROZEN)  # The status in earlier steps. FROZEN leaves it open.
        self._table = np.empty(0, np.uint8)
        self._used: dict[Leaf, str] = {}
        self._is_checked = False

    def used_anywhere(self, table: np.ndarray) -> dict[Leaf, str]:
        """With their paths."""
        if table is not self._table and not np.array_equal(table, self._table):
            self._is_checked = False
            everyone = zip(self._leaves, self._paths, strict=True)
            self._used = dict(itertools.compress(everyone, np.any(table == USED, axis=0).tolist()))
        self._table = table
        return self._used

    def require_steady(self, table: np.ndarray) -> None:
        """Raise if use differs between ranks, or from earlier steps. Call it after `used_anywhere`."""
        if self._is_checked or not self._used:
            return
        status = np.where(np.any(table == USED, axis=0), USED, table.min(axis=0))
        faults = []
        for index, path in enumerate(self._paths):
            without = [self._ranks[row] for row in np.flatnonzero(table[:, index] != USED).tolist()]
            if status[index] == USED and without:
                faults.append(f"  {path}: unused on {name_ranks(without)} only")
            elif {status[index], self._habit[index]} == {USED, IDLE}:
                faults.append(
                    f"  {path}: {'used now, but not' if status[index] == USED else 'unused now, but used'} before"
                )
        if faults:
            more = [f"  and {len(faults) - _MOST_NAMED} more"] * (len(faults) > _MOST_NAMED)
            listing = "\n".join(faults[:_MOST_NAMED] + more)
            raise RuntimeError(
                f"The use of these parameters differs between ranks or steps:\n{listing}\n"
                "If that is meant, pass find_unused_parameters=True to DataParallel."
            )
        self._habit, self._is_checked = status, True
