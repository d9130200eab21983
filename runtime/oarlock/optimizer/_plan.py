"""How one step's parameters are split between the native loop and the reference rule."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import Lazy

from ..core.mode import kernels
from ..core.op import quiet_context
from ..core.place import Array, Namespace, namespace_of, place_of
from ..kernels.updates import FlatRange
from ._groups import Entry, working_dtype
from ._step import UNLIMITED, Adjustment, Settings, Step, adjusted

_UNADJUSTED = (*UNLIMITED, 0.0)


class Rule(NamedTuple):
    reference: Callable[[Namespace, Sequence[Array], Settings], None]
    loop: Lazy | None = None

    def range_for(self, row: Sequence[Array]) -> Any:
        """The class that runs `loop` on such arrays, or None if only the reference can."""
        if self.loop is None or not kernels.enabled:
            return None
        kind: Any = FlatRange if type(row[0]) is np.ndarray else place_of(row[0])._kernels.get("optimizer steps")
        return kind if kind is not None and kind.serves(row) else None


class Plan:
    """Good for as long as steps come with the very same arrays, which they usually do."""

    def __init__(self, step: Step, rules: Sequence[Rule]) -> None:
        entries, self._weights, self._gradients = step.selection.entries, step.selection.weights, step.gradients
        self._rows = [
            [entry.own(weight), entry.own(gradient), *(entry.state or ())]
            for entry, weight, gradient in zip(entries, self._weights, self._gradients, strict=True)
        ]
        self._singly: list[tuple[int, Entry, Rule]] = []
        together: dict[tuple[Any, Lazy | None, str], list[int]] = {}
        for member, (entry, row, rule) in enumerate(zip(entries, self._rows, rules, strict=True)):
            if not row[0].size:
                continue
            if (kind := rule.range_for(row)) is not None:
                together.setdefault((kind, rule.loop, row[0].dtype.char), []).append(member)
            else:
                self._singly.append((member, entry, rule))
        self._together = [
            (loop, kind([self._rows[member] for member in members]), members)
            for (kind, loop, _), members in together.items()
        ]

    def is_for(self, step: Step) -> bool:
        if step.gradients is self._gradients:
            return True
        now, before = step.selection.weights + step.gradients, self._weights + self._gradients
        if len(now) != len(before) or not all(map(operator.is_, now, before)):
            return False
        self._gradients = step.gradients
        return True

    def run(self, step: Step) -> None:
        settings, adjustments = step.settings, step.adjustments
        for loop, flat, members in self._together:
            own = settings if len(members) == len(settings) else [settings[member] for member in members]
            if adjustments and not adjustments.keys().isdisjoint(members):
                flat.update(loop, own, [adjustments.get(member, _UNADJUSTED) for member in members])
            else:
                flat.update(loop, own)
        for member, entry, rule in self._singly:
            quiet_context().run(_update_one, entry, self._rows[member], rule, settings[member], adjustments.get(member))


def _update_one(entry: Entry, row: list[Array], rule: Rule, settings: Settings, adjustment: Adjustment | None) -> None:
    """No rule sees 16 bits: it runs on the master or on float32 copies, and its results are rounded."""
    weight, *others = row
    if adjustment is not None:
        others[0] = adjusted(others[0], weight, adjustment)
    dtype = working_dtype(weight.dtype)
    if entry.master is not None and entry.master_version != entry.parameter.inplace_version:
        entry.master = entry.current_master()
    wide = [array.astype(dtype, copy=False) for array in (weight if entry.master is None else entry.master, *others)]
    if (kind := rule.range_for(wide)) is not None:
        kind([wide]).update(rule.loop, [settings])
    else:
        rule.reference(namespace_of(weight), wide, settings)
    for stored, result in zip((weight, *row[2:]), (wide[0], *wide[2:]), strict=True):
        if result is not stored:
            stored[...] = result.astype(stored.dtype)
    entry.master_version = entry.parameter.inplace_version + 1  # The step is about to count this write.
