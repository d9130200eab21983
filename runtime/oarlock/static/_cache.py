"""A cache of bounded size."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeVar

_Item = TypeVar("_Item")


class Recent(OrderedDict[Hashable, _Item]):
    """Keeps the `limit` entries that were fetched last."""

    limit = 64
    _newest = 0  # An id, so that an entry which is removed is also freed.

    def fetch(self, key: Hashable, make: Callable[[], _Item]) -> _Item:
        item = self.get(key)
        if item is None:
            self[key] = item = make()
            if len(self) > self.limit:
                self.popitem(last=False)
        elif id(item) != self._newest:  # Each use of a long key hashes it anew.
            self.move_to_end(key)
        self._newest = id(item)
        return item
