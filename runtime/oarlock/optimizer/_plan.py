"""How one step's parameters are split between the native loop and the reference rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock_comm.jit import Lazy

from ..core.op import kernels, quiet_context
from ..core.place import Array, namespace_of
from ..kernels.updates import FlatRange


class Plan:
    """Good for as long as steps come with the very same arrays, which they usually do."""

    def __init__(self, arrays: list[Array], states: Sequence[Sequence[Array]], loop: Lazy | None) -> None:
        """`arrays` has a weight and its gradient for each parameter in turn."""
        self._ids = list(map(id, arrays))  # `_rows` keeps them alive, so no id is reused.
        self._rows = [[*arrays[2 * k : 2 * k + 2], *state] for k, state in enumerate(states)]
        by_dtype: dict[str | None, list[int]] = {}
        for member, row in enumerate(self._rows):
            is_native = loop is not None and kernels.enabled and FlatRange.serves(row)
            by_dtype.setdefault(row[0].dtype.name if is_native else None, []).append(member)
        self._plain = by_dtype.pop(None, [])
        self._native = [
            (loop, FlatRange([self._rows[member] for member in members]), members)
            for members in by_dtype.values()
            if loop is not None
        ]

    def is_for(self, arrays: list[Array]) -> bool:
        return list(map(id, arrays)) == self._ids

    def run(self, reference: Callable[..., None], settings: Sequence[tuple[float, ...]]) -> None:
        for loop, flat, members in self._native:
            flat.update(loop, [settings[member] for member in members])
        for member in self._plain:
            row = self._rows[member]
            quiet_context().run(reference, namespace_of(row[0]), row, settings[member])
