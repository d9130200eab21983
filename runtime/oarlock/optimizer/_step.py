"""What one step updates: the gradients that it reads, and what clipping and L1 decay make of them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..core.place import Array, namespace_of
from ..core.tensor import require_tensor
from ..kernels.clipping import Limit
from ..nn._clip import limits_for
from ._groups import working_dtype
from ._selection import Part, Selection

Settings = tuple[float, ...]
# A `Limit`, followed by the coefficient of L1 decay. The update applies it as it reads a gradient.
Adjustment = tuple[float, float, float, bool, float]

UNLIMITED = Limit()


class Step:
    """`settings` and `gradients` get an item for each parameter that is updated."""

    __slots__ = ("adjustments", "gradients", "limits", "rate", "selection", "settings")

    def __init__(self, rate: float, selection: Selection) -> None:
        self.limits: list[Limit | None] | None = None  # What clipping leaves to the update.
        for part in selection.parts:
            if part.options["grad_clip"] is not None:
                selection, self.limits = _clipped(selection)
                break
        self.rate, self.selection, self.gradients = rate, selection, selection.gradients
        self.settings: list[Settings] = []
        self.adjustments: dict[int, Adjustment] = {}  # By position, for those that have one.

    def add(self, settings: Settings, l1: float, count: int) -> None:
        """The numbers for the next `count` parameters."""
        if l1 or self.limits:
            for position in range(len(self.settings), len(self.settings) + count):
                self._adjust(position, self.limits[position] if self.limits else None, l1)
        self.settings += [settings] * count

    def _adjust(self, position: int, limit: Limit | None, l1: float) -> None:
        if limit is None and not l1:
            return
        weight, adjustment = self.selection.weights[position], (*(limit or UNLIMITED), l1)
        if limit is not None and limit.in_place:
            self.selection.parameters[position]._own_leaf().note_write()
        if type(weight) is np.ndarray:
            self.adjustments[position] = adjustment
            return
        if self.gradients is self.selection.gradients:  # A device's loops take no adjustments.
            self.gradients = self.gradients.copy()
        self.gradients[position] = adjusted(self.gradients[position], weight, adjustment)


def _clipped(selection: Selection) -> tuple[Selection, list[Limit | None]]:
    """A clip that cannot be left to the update is called, and may change which gradients there are."""
    parts: list[Part] = []
    limits: list[Limit | None] = []
    for part in selection.parts:
        clip, found = part.options["grad_clip"], None
        if clip is not None and part.entries:
            found = limits_for(clip, [entry.parameter for entry in part.entries], part.gradients)
            part = _clipped_by_calling(clip, part) if found is None else part
        parts.append(part)
        limits += found or [None] * len(part.entries)
    return selection if all(map(operator.is_, parts, selection.parts)) else Selection(parts), limits


def _clipped_by_calling(clip: Any, part: Part) -> Part:
    entry_of = {id(entry.parameter): entry for entry in part.entries}
    given = [(entry.parameter, entry.parameter.grad) for entry in part.entries]
    pairs = [pair for pair in clip(given) if pair[1] is not None]
    for parameter, gradient in pairs:
        if require_tensor(gradient, "grad_clip")._data.shape != parameter._data.shape:
            raise ValueError(f"grad_clip gave {gradient._spec()} for {parameter.name}, which is {parameter._spec()}.")
    entries = [entry_of[id(parameter)] for parameter, _ in pairs]
    return Part(part.options, entries, [gradient._data for _, gradient in pairs])


def adjusted(gradient: Array, weight: Array, adjustment: Adjustment) -> Array:
    """The reference for what the native loops do with an adjustment."""
    xp, limit, l1 = namespace_of(weight), Limit(*adjustment[:4]), adjustment[4]
    if limit != UNLIMITED:
        gradient = xp.clip(gradient * limit.scale, limit.low, limit.high, out=gradient if limit.in_place else None)
    if l1:
        gradient = gradient + l1 * xp.sign(weight.astype(working_dtype(weight.dtype)))
    return xp.asarray(gradient)  # NumPy makes a scalar of a 0-d result, and no native loop takes that.
