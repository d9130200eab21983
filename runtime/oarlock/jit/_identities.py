"""Most of what a trace depends on is that some dict still holds the very same object. One native loop checks those."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..kernels.direct import direct, item_of, length_of, new_integer
from ..kernels.native import data_of
from ._nests import is_same

_LENGTH = 0  # In the place of a key.


@direct
def _first_change(table: int) -> int:
    """`table` has the number of rows, and then each one's container, key and expected value. -1 if all hold."""
    words = data_of(table, 0)
    for row in range(words[0]):
        container, key, expected = words[1 + 3 * row], words[2 + 3 * row], words[3 + 3 * row]
        if (length_of(container) if key == _LENGTH else item_of(container, key)) != expected:
            return new_integer(row)
    return new_integer(-1)


class Identities:
    """The present values of some items of dicts, and the present lengths of some containers. It keeps all alive."""

    def __init__(self, items: Sequence[tuple[dict[str, Any], str]], containers: Sequence[Collection[Any]]) -> None:
        self._items, self._containers = [(mapping, key, mapping[key]) for mapping, key in items], containers
        rows = [*(map(id, item) for item in self._items), *((id(each), _LENGTH, len(each)) for each in containers)]
        self._table = np.array([len(rows), *(word for row in rows for word in row)], np.int64)

    @staticmethod
    def serves(container: object, key: object = "") -> bool:
        """Whether asking it runs no Python code, and cannot fail."""
        return type(container) is dict and type(key) is str

    def hold(self) -> bool:
        while (row := _first_change(self._table)) >= 0:
            if row >= len(self._items):
                return False
            mapping, key, old = self._items[row]
            if key not in mapping or not is_same(new := mapping[key], old):
                return False
            self._items[row], self._table[3 + 3 * row] = (mapping, key, new), id(new)
        return True
