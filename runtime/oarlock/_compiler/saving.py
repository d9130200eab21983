"""Choose what forward keeps for backward.

A value inside a loop never reaches memory unless it is kept. Backward's own loops can compute it again in registers,
and they do wherever that keeps no more bytes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from ..core.ir import Value
from .buffers import Sharing
from .fusion import is_chain
from .steps import Step, copy_of, free_values, live

_SMALLER = 8  # A value this many times smaller than a loop's domain costs nothing to keep, or to copy.


def _bytes(values: Iterable[Value]) -> int:
    return sum(value.size * value.itemsize for value in values)


class Saving:
    """`needed` is what backward reads of forward, and `in_memory` what forward writes anyway."""

    def __init__(
        self,
        groups: Sequence[Sequence[Step]],
        needed: Sequence[Value],
        in_memory: Collection[Value],
        inputs: Collection[Value],
        constants: Collection[Value],
    ) -> None:
        self.kept = dict.fromkeys(needed)
        self.copies: dict[Value, Step] = {}  # Of inputs that eager code would be free to overwrite after forward.
        self._makers: dict[Value, Step] = {}
        sharing = Sharing([step for group in groups for step in group])
        held, foreign = set(map(sharing.owner, needed)), set(map(sharing.owner, inputs))
        for group in filter(is_chain, groups):
            elements = [step for step in group if not step.reduces]
            inner = [
                value for step in elements for value in step.outputs if value in self.kept and value not in in_memory
            ]
            steps = live(
                [step for step in elements if step.outputs[0] in inner or step.outputs[0] not in self.kept], inner
            )
            new = [value for value in free_values(steps) if value not in constants and value not in self.kept]
            unheld = [value for value in new if sharing.owner(value) not in held]
            large = [value for value in unheld if inner and _SMALLER * sharing.size_of(value) > inner[0].size]
            if sum(sharing.size_of(value) * value.itemsize for value in large) > _bytes(inner):
                continue
            if any(sharing.owner(value) in foreign for value in large):
                continue
            for value in inner:
                del self.kept[value]
            for value in new:
                if value in unheld and sharing.owner(value) in foreign:
                    value = self.copies.setdefault(value, copy_of(value)).outputs[0]
                self.kept[value] = None
            held.update(map(sharing.owner, large))
            replaced = {value: copy.outputs[0] for value, copy in self.copies.items()}
            self._makers |= {step.outputs[0]: step.reading(replaced) for step in steps}

    def completed(self, backward: Sequence[Step]) -> list[Step]:
        """With the forward steps that it must repeat, each just before its first use."""
        makers: Mapping[Value, Step] = self._makers
        done: set[Value] = set(self.kept)
        result: list[Step] = []

        def add(step: Step) -> None:
            for value in step.inputs:
                if value in makers and value not in done:
                    done.add(value)
                    add(makers[value])
            result.append(step)

        for step in backward:
            add(step)
        return result
