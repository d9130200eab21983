"""How one step's parameters are split between the native loop and the reference rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from oarlock_comm.jit import Lazy

from ..core.op import kernels, quiet_context
from ..core.place import Array, Namespace, namespace_of
from ..kernels.updates import FlatRange
from ._groups import Entry, working_dtype

Settings = tuple[float, ...]


class Rule(NamedTuple):
    reference: Callable[[Namespace, Sequence[Array], Settings], None]
    loop: Lazy | None = None

    def loop_for(self, row: Sequence[Array]) -> Lazy | None:
        return self.loop if kernels.enabled and FlatRange.serves(row) else None


class Plan:
    """Good for as long as steps come with the very same arrays, which they usually do."""

    def __init__(self, entries: Sequence[Entry], arrays: list[Array], rules: Sequence[Rule]) -> None:
        """`arrays` has a weight and its gradient for each entry in turn."""
        self._ids = list(map(id, arrays))  # `_rows` keeps them alive, so no id is reused.
        self._rows = [[*arrays[2 * k : 2 * k + 2], *(entry.state or ())] for k, entry in enumerate(entries)]
        self._singly: list[tuple[int, Entry, Rule]] = []
        together: dict[tuple[Lazy, str], list[int]] = {}
        for member, (entry, row, rule) in enumerate(zip(entries, self._rows, rules, strict=True)):
            if (loop := rule.loop_for(row)) is not None:
                together.setdefault((loop, row[0].dtype.char), []).append(member)
            else:
                self._singly.append((member, entry, rule))
        self._together = [
            (loop, FlatRange([self._rows[member] for member in members]), members)
            for (loop, _), members in together.items()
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
    if (loop := rule.loop_for(wide)) is not None:
        FlatRange([wide]).update(loop, [settings])
    else:
        rule.reference(namespace_of(weight), wide, settings)
    for stored, result in zip((weight, *row[2:]), (wide[0], *wide[2:]), strict=True):
        if result is not stored:
            stored[...] = result.astype(stored.dtype)
    entry.master_version = entry.parameter.inplace_version + 1  # The step is about to count this write.
