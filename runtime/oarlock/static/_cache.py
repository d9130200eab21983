"""A cache of bounded size."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeVar

_Item = TypeVar("_Item")


class Recent(OrderedDict[Hashable, _Item]):
    """Keeps the `limit` entries that were fetched last."""

    limit = 64

    def fetch(self, key: Hashable, make: Callable[[], _Item]) -> _Item:
        item = self.pop(key, None)
        self[key] = item = make() if item is None else item
        if len(self) > self.limit:
            self.popitem(last=False)
        return item
