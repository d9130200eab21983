"""Gather steps that have formulas into groups, each of which one loop can run.

Steps are taken in order. A group stays open until a step needs one of its results, or until another large step runs,
so that it holds no memory for longer than eager code does. Small steps that need it, as for a bias's gradient,
wait for it instead of closing it. An open group reads only what is finished, so groups cannot form a cycle.
"""

from __future__ import annotations

import dataclasses
import heapq
import math
from collections.abc import Sequence

from ..core.graph import Shape
from ..core.ir import Value
from .steps import Step

_MOST_STEPS = 64  # With three inputs and an output each, they stay within `loops.MOST_ARRAYS`.
_SMALLER = 4  # A step is small beside a group if all its values are at most this fraction of the group's domain.


@dataclasses.dataclass(eq=False)
class _Open:
    domain: Shape
    members: list[int] = dataclasses.field(default_factory=list)
    waiting: list[int] = dataclasses.field(default_factory=list)
    elements: set[Value] = dataclasses.field(default_factory=set)  # What it reads or computes, element by element.

    def dwarfs(self, step: Step) -> bool:
        if step.is_view or step.delivers is not None:
            return True
        return all(_SMALLER * value.size <= math.prod(self.domain) for value in (*step.inputs, *step.outputs))


class _Grouper:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps, self._queue = steps, list(range(len(steps)))
        self._open: list[_Open] = []
        self._unfinished: dict[Value, _Open] = {}
        self._result: list[list[Step]] = []

    def run(self) -> list[list[Step]]:
        while self._queue or self._open:
            if not self._queue:
                self._close(self._open[0])
                continue
            index = heapq.heappop(self._queue)
            if obstacle := self._place(index):
                self._close(obstacle)
                heapq.heappush(self._queue, index)
        return self._result

    def _place(self, index: int) -> _Open | None:
        """Put a step somewhere, or name a group that must be closed first."""
        step = self._steps[index]
        for value in step.inputs:
            group = self._unfinished.get(value)
            if group is None or (step.formula and step.domain == group.domain and value in group.elements):
                continue
            if step.has_effects or not group.dwarfs(step):
                return group
            group.waiting.append(index)
            self._unfinished.update(dict.fromkeys(step.outputs, group))
            return None
        if step.formula is None:
            obstacle = next((group for group in self._open if not group.dwarfs(step)), None)
            if obstacle is None:
                self._result.append([step])
            return obstacle

        whole = [value for value in step.inputs if value.shape == step.domain]
        related = [
            group for group in self._open if group.domain == step.domain and not group.elements.isdisjoint(whole)
        ]
        if sum(len(group.members) for group in related) >= _MOST_STEPS:
            return related[0]
        joined = _Open(step.domain, [index], [], {*whole, *(() if step.reduces else step.outputs)})
        for group in related:
            self._open.remove(group)
            joined.members += group.members
            joined.waiting += group.waiting
            joined.elements |= group.elements
        for each in (*joined.members, *joined.waiting):
            self._unfinished.update(dict.fromkeys(self._steps[each].outputs, joined))
        self._open.append(joined)
        return None

    def _close(self, group: _Open) -> None:
        self._open.remove(group)
        self._result.append([self._steps[index] for index in sorted(group.members)])
        for index in (*group.members, *group.waiting):
            for value in self._steps[index].outputs:
                del self._unfinished[value]
        for index in group.waiting:
            heapq.heappush(self._queue, index)


def grouped(steps: Sequence[Step]) -> list[list[Step]]:
    """In an order in which they can run. A step without a formula is alone in its list."""
    return _Grouper(steps).run()
