"""What one step updates: the gradients that it reads, and what clipping and L1 decay make of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.place import Array, namespace_of
from ..core.tensor import require_tensor
from ..kernels.clipping import Limit
from ..nn._clip import limits_for
from ._groups import Entry, Group, Powers, working_dtype

Settings = tuple[float, ...]
# A `Limit`, followed by the coefficient of L1 decay. The update applies it as it reads a gradient.
Adjustment = tuple[float, float, float, bool, float]

UNLIMITED = Limit()


class Step:
    """The lists have an item for each parameter that is updated."""

    __slots__ = ("adjustments", "entries", "gradients", "next_powers", "rate", "settings", "weights")

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.entries: list[Entry] = []
        self.weights: list[Array] = []
        self.gradients: list[Array] = []
        self.settings: list[Settings] = []
        self.next_powers: list[Powers] = []
        self.adjustments: dict[int, Adjustment] = {}  # By position, for those that have one.

    def add(self, group: Group) -> tuple[list[object], list[Limit | None] | None]:
        """Add the group's parameters that have a gradient, without their settings.

        Returns a value for each, equal where the settings will be, and any limits that clipping leaves to the update.
        """
        entries, gradients, limits = [], [], None
        for entry in group.entries:
            parameter = entry.parameter
            leaf = parameter._leaf
            if leaf is not None and leaf.exists and not parameter._stop_gradient:
                entries.append(entry)
                gradients.append(leaf.array if leaf.filled else leaf.value())
        clip = group.options["grad_clip"]
        if clip is not None and entries:
            limits = limits_for(clip, [entry.parameter for entry in entries], gradients)
            if limits is None:
                entries, gradients = _clipped_by_calling(clip, entries)
        self.entries += entries
        self.gradients += gradients
        likenesses: list[object] = []
        for entry in entries:
            parameter = entry.parameter
            marks = parameter.__dict__
            self.weights.append(parameter._data)
            powers = entry.powers if entry.powers is not None else parameter.dtype.name  # The first depend on that.
            likenesses.append((marks.get("optimize_attr"), marks.get("regularizer"), powers))
        return likenesses, limits

    def adjust(self, position: int, limit: Limit | None, l1: float) -> None:
        if limit is None and not l1:
            return
        weight, adjustment = self.weights[position], (*(limit or UNLIMITED), l1)
        if limit is not None and limit.in_place:
            self.entries[position].parameter._own_leaf().note_write()
        if type(weight) is np.ndarray:
            self.adjustments[position] = adjustment
        else:  # A device's loops take none.
            self.gradients[position] = adjusted(self.gradients[position], weight, adjustment)


def _clipped_by_calling(clip: Any, entries: Sequence[Entry]) -> tuple[list[Entry], list[Array]]:
    entry_of = {id(entry.parameter): entry for entry in entries}
    pairs = [pair for pair in clip([(each.parameter, each.parameter.grad) for each in entries]) if pair[1] is not None]
    for parameter, gradient in pairs:
        if require_tensor(gradient, "grad_clip")._data.shape != parameter._data.shape:
            raise ValueError(f"grad_clip gave {gradient._spec()} for {parameter.name}, which is {parameter._spec()}.")
    return [entry_of[id(parameter)] for parameter, _ in pairs], [gradient._data for _, gradient in pairs]


def adjusted(gradient: Array, weight: Array, adjustment: Adjustment) -> Array:
    """The reference for what the native loops do with an adjustment."""
    xp, limit, l1 = namespace_of(weight), Limit(*adjustment[:4]), adjustment[4]
    if limit != UNLIMITED:
        gradient = xp.clip(gradient * limit.scale, limit.low, limit.high, out=gradient if limit.in_place else None)
    if l1:
        gradient = gradient + l1 * xp.sign(weight.astype(working_dtype(weight.dtype)))
    return xp.asarray(gradient)  # NumPy makes a scalar of a 0-d result, and no native loop takes that.
