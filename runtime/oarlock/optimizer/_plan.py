"""How one step's parameters are split between the native loop and the reference rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_comm.jit import Lazy

from ..core.mode import kernels
from ..core.op import quiet_context
from ..core.place import Array, Namespace, namespace_of, place_of
from ..kernels.updates import FlatRange
from ._groups import Entry, working_dtype

Settings = tuple[float, ...]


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

    def __init__(self, entries: Sequence[Entry], arrays: list[Array], rules: Sequence[Rule]) -> None:
        """`arrays` has a weight and its gradient for each entry in turn."""
        self._ids = list(map(id, arrays))  # `_rows` keeps them alive, so no id is reused.
        self._rows = [[*arrays[2 * k : 2 * k + 2], *(entry.state or ())] for k, entry in enumerate(entries)]
        self._singly: list[tuple[int, Entry, Rule]] = []
        together: dict[tuple[Any, Lazy | None, str], list[int]] = {}
        for member, (entry, row, rule) in enumerate(zip(entries, self._rows, rules, strict=True)):
            if (kind := rule.range_for(row)) is not None:
                together.setdefault((kind, rule.loop, row[0].dtype.char), []).append(member)
            else:
                self._singly.append((member, entry, rule))
        self._together = [
            (loop, kind([self._rows[member] for member in members]), members)
            for (kind, loop, _), members in together.items()
        ]

    def is_for(self, arrays: list[Array]) -> bool:
        return list(map(id, arrays)) == self._ids

    def run(self, settings: Sequence[Settings]) -> None:
        for loop, flat, members in self._together:
            flat.update(loop, settings if len(members) == len(settings) else [settings[member] for member in members])
        for member, entry, rule in self._singly:
            quiet_context().run(_update_one, entry, self._rows[member], rule, settings[member])


def _update_one(entry: Entry, row: list[Array], rule: Rule, settings: Settings) -> None:
    """No rule sees 16 bits: it runs on the master or on float32 copies, and its results are rounded."""
    weight, *others = row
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
