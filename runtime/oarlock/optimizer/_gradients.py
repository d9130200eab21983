"""The gradients that a step reads, and what clipping and L1 decay make of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..core.place import Array, namespace_of
from ..core.tensor import require_tensor
from ..kernels.clipping import Limit
from ..nn._clip import limits_for
from ._groups import Entry, Group, working_dtype

# A `Limit`, followed by the coefficient of L1 decay. The update applies it as it reads a gradient.
Adjustment = tuple[float, float, float, bool, float]

UNLIMITED = Limit()


def gradients_of(group: Group) -> tuple[list[Entry], list[Array], list[Limit | None] | None]:
    """The entries that have a gradient, those gradients, and any limits that clipping has left to the update."""
    entries, gradients = [], []
    for entry in group.entries:
        parameter = entry.parameter
        leaf = parameter._leaf
        if leaf is not None and leaf.exists and not parameter._stop_gradient:
            entries.append(entry)
            gradients.append(leaf.array if leaf.filled else leaf.value())
    clip = group.options["grad_clip"]
    if clip is None or not entries:
        return entries, gradients, None
    limits = limits_for(clip, [entry.parameter for entry in entries], gradients)
    if limits is None:
        return *_clipped_by_calling(clip, entries), None
    for entry, limit in zip(entries, limits, strict=True):
        if limit is not None and limit.in_place:
            entry.parameter._own_leaf().note_write()
    return entries, gradients, limits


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
    return gradient + l1 * xp.sign(weight.astype(working_dtype(weight.dtype))) if l1 else gradient
