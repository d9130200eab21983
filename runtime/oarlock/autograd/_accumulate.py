"""The pass behind `backward`: it adds to each leaf's `.grad`, and keeps the watchers informed."""

from __future__ import annotations

import threading
from collections.abc import Collection
from operator import attrgetter

from ..core import slots
from ..core.graph import Node, Scope, Watcher
from ..core.leaf import Leaf
from ..core.place import Array
from ..core.tensor import Tensor
from ._walk import Walk


class _Running(threading.local):
    # The watchers of the outermost pass on this thread, while there is one.
    watchers: list[Watcher] | None = None


_running = _Running()
_order = attrgetter("order")


class Accumulation(Walk):
    """A pass started inside another one, by a hook or a PyLayer, belongs to the outer pass: only that one finishes.

    While a PyLayer is still to run, no gradient is final, since its own pass may add to any.
    """

    _is_outermost = True
    _carried: Collection[Scope] = ()

    def accumulate(self, seeds: list[Tensor], retain_graph: bool) -> None:
        self.check()
        self._unconfirmed: list[Leaf] = []
        if _running.watchers is not None:
            self._is_outermost = False
            self._begin(_running.watchers, (), self.scopes)
            self.run(seeds, retain_graph, create_graph=False)
            return

        scopes: Collection[Scope] = self.scopes
        if slots.adjust_pass is not None:
            seeds, scopes = slots.adjust_pass(seeds, scopes)
        self._carried = [scope for scope in scopes if scope.carries_over]
        watchers: list[Watcher] = []
        _running.watchers = watchers
        try:
            self._begin(watchers, self.uses_left, scopes)
            if not self.opaque_left:
                self._offer_vacancies()
            self.run(seeds, retain_graph, create_graph=False)
            if len(watchers) > 1:
                watchers.sort(key=_order)  # A nested pass may have added some.
            for watcher in watchers:
                watcher.finish()
        except BaseException:
            for watcher in watchers:
                watcher.abandon()
            raise
        finally:
            _running.watchers = None

    def _begin(self, begun: list[Watcher], leaves: Collection[Leaf], scopes: Collection[Scope]) -> None:
        found: list[Watcher] = []
        watched: list[Leaf | Scope] = [*self.uses_left, *scopes]
        watcher = None
        for each in watched:
            if each.watcher is not watcher:
                watcher = each.watcher
                if watcher is not None and watcher not in found and watcher not in begun:
                    found.append(watcher)
        for watcher in sorted(found, key=_order) if len(found) > 1 else found:
            begun.append(watcher)
            watcher.begin(leaves, scopes)

    def _offer_vacancies(self) -> None:
        vacancies: dict[Node, Array] = {}
        for leaf, uses in self.uses_left.items():
            if leaf.hooks:  # It could read another leaf between the write and its delivery.
                return
            if uses == 1 and not leaf.filled:
                vacancies[leaf] = leaf.array
        self.vacancies = vacancies

    def reached_leaf(self, leaf: Leaf, gradient: Tensor | None) -> None:
        array = None if gradient is None else gradient._data
        if leaf.watcher is None:
            leaf.add(array)
            if self._carried or leaf._loan is not None:
                leaf.loan().scopes = self._carried
        else:
            leaf.watcher.deliver(leaf, array, self._is_outermost and not self.opaque_left)
            if self._is_outermost and self.opaque_left:
                self._unconfirmed.append(leaf)

    def filled_leaf(self, leaf: Leaf) -> None:
        """Only an outermost pass without a PyLayer has vacancies, so the gradient is final."""
        leaf.exists = leaf.filled = True
        if leaf.watcher is not None:
            leaf.watcher.deliver_in_place(leaf)
        elif self._carried or leaf._loan is not None:
            leaf.loan().scopes = self._carried

    def passed_opaque(self) -> None:
        self.opaque_left -= 1
        while self._unconfirmed and not self.opaque_left:
            self.reached_leaf(self._unconfirmed.pop(), None)
