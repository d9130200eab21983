"""Which parameters a step updates, and which of them share their numbers. Checking that costs less than finding it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..core.place import Array
from ..core.tensor import Tensor
from ._groups import Entry, Group, Options, Powers


class Part(NamedTuple):
    """What is updated of one group."""

    options: Options
    entries: list[Entry]
    gradients: list[Array]


class Cohort:
    """Neighbours in a group with the same marks and powers, and so with the same settings."""

    __slots__ = ("entries", "powers", "start")

    def __init__(self, entries: list[Entry], start: int) -> None:
        self.entries, self.start, self.powers = entries, start, entries[0].powers
        for entry in entries:
            entry.powers = self.powers  # They were equal, and from now on `is` tells.

    def advance(self, powers: Powers) -> None:
        self.powers = powers
        for entry in self.entries:
            entry.powers = powers


def _has_gradient(parameter: Tensor) -> bool:
    leaf = parameter._leaf
    return leaf is not None and leaf.exists and not parameter._stop_gradient


def _likeness(entry: Entry) -> tuple[Any, ...]:
    """Powers of two precisions can be equal now, and would still advance differently."""
    marks, powers = vars(entry.parameter), entry.powers
    return (
        marks.get("optimize_attr"),
        marks.get("regularizer"),
        entry.parameter.dtype.name if powers is None else (*map(type, powers), *powers),
    )


class Selection:
    """The lists have an item for each parameter that is updated."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.entries = [entry for part in parts for entry in part.entries]
        self.gradients = [gradient for part in parts for gradient in part.gradients]
        self.parameters = [entry.parameter for entry in self.entries]
        self.weights = [parameter._data for parameter in self.parameters]
        self.cohorts: list[Cohort] = []
        start = 0
        for part in parts:
            for _, alike in itertools.groupby(part.entries, _likeness):
                self.cohorts.append(Cohort(list(alike), start))
                start += len(self.cohorts[-1].entries)


class Survey(Selection):
    """The selection of all parameters that have a gradient."""

    def __init__(self, groups: Sequence[Group]) -> None:
        chosen = [[entry for entry in group.entries if _has_gradient(entry.parameter)] for group in groups]
        gradients = [[entry.parameter._own_leaf().value() for entry in entries] for entries in chosen]
        super().__init__(list(map(Part, [group.options for group in groups], chosen, gradients)))
        everyone = [entry.parameter for group in groups for entry in group.entries]
        self._leaves = [(each, each._leaf, None if each._leaf is None else each._leaf.watcher) for each in everyone]
        self.watchers = {watcher for _, _, watcher in self._leaves if watcher is not None}
        self._resting = [parameter for parameter in everyone if not _has_gradient(parameter)]
        facts = list(zip(self.entries, self.parameters, self.weights, self.gradients, strict=True))
        self._facts = [(each, facts[each.start : each.start + len(each.entries)]) for each in self.cohorts]

    def is_current(self) -> bool:
        for parameter, leaf, watcher in self._leaves:
            if parameter._leaf is not leaf or (leaf is not None and leaf.watcher is not watcher):
                return False
        for cohort, members in self._facts:
            marks, powers = members[0][1].__dict__, cohort.powers
            attr, regularizer = marks.get("optimize_attr"), marks.get("regularizer")
            for entry, parameter, weight, gradient in members:
                leaf, marks = parameter._leaf, parameter.__dict__
                if parameter._data is not weight or parameter._stop_gradient or entry.powers is not powers:
                    return False
                if leaf.array is not gradient or not leaf.filled or not leaf.exists:  # type: ignore[union-attr]
                    return False
                if marks.get("optimize_attr") != attr or marks.get("regularizer") is not regularizer:
                    return False
        return not (self._resting and any(map(_has_gradient, self._resting)))
