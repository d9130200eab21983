"""Batches whose random augmentation follows from their rows, and so is the same on whichever rank reads them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..core.place import CPU
from ..io import DataLoader
from ..io._batches import Recipe
from ..io._keyed import key_of, keyed


def make_keyed(loader: DataLoader, batches: Iterable[Sequence[int]]) -> None:
    """Let `loader` give these rows."""
    loader.dataset, loader.collate_fn = _KeyedBatches(loader), operator.itemgetter(0)
    loader.batch_sampler = _AsOneIndex(batches)


class _KeyedBatches:
    """A dataset whose index is a list of rows, and whose random numbers follow from the first of them."""

    def __init__(self, loader: DataLoader) -> None:
        self._recipe = Recipe(loader.dataset, loader.collate_fn, True, 1, False)

    def __getitem__(self, rows: Sequence[int]) -> Any:
        with keyed(key_of("rows", rows[0]), self._recipe.dataset, self._recipe.collate):
            return self._recipe.at(rows, CPU)


class _AsOneIndex:
    def __init__(self, batches: Iterable[Sequence[int]]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[list[Sequence[int]]]:
        return ([rows] for rows in self._batches)
