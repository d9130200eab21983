"""Let a kernel write the gradients of views straight into that of the tensor which they were cut from.

Attention's query, key and value are often the parts of one projection. Their gradients then need no joining.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.ir import Call, Value
from ..core.memory import empty
from ..core.op import Kind
from .steps import Step, step_of


class Parts:
    """`values` are views of `whole`, which `calls` take."""

    def __init__(self, whole: Value, values: Sequence[Value], calls: Sequence[Call]) -> None:
        self.whole, self._values, self._steps = whole, values, list(map(step_of, calls))

    def of(self, array: np.ndarray) -> list[np.ndarray]:
        views = {self.whole: array}
        for step in self._steps:
            result = step.run(views[step.inputs[0]])
            views.update(zip(step.outputs, result if type(result) is list else [result], strict=True))
        return [views[value] for value in self._values]

    def cover_it_once(self) -> bool:
        """In dense memory, where a reshape may turn out to be a copy."""
        if sum(value.size for value in self._values) != self.whole.size:
            return False
        views = self.of(probe := np.zeros(*self.whole.spec))
        for view in views:
            if view.flags.writeable:
                view[...] = 1
        return bool(probe.all())

    def filled_by(self, step: Step) -> Step:
        """From the step that gives the gradients of the values, one that gives that of the whole."""

        def run(*arrays: Any) -> np.ndarray:
            views = self.of(gradient := empty(*self.whole.spec))
            for view, result in zip(views, step.run(*arrays, into=views), strict=True):
                if result is not view:
                    view[...] = result
            return gradient

        outputs = (Value(self.whole.spec, self.whole.place),)
        return dataclasses.replace(step, outputs=outputs, run=run, into=None, takes_epilogue=False, instruction=None)


def parts_of(values: Sequence[Value], makers: Mapping[Value, Call]) -> Parts | None:
    """The earliest tensor that they divide among them, if any. `makers` has the calls that gradients pass."""
    lines = []
    for value in values:
        lines.append(line := [value])
        while (call := makers.get(line[-1])) and call.op.kind is Kind.VIEW and len(call.inputs) == 1:
            line.append(call.inputs[0])
    for whole in reversed(lines[0][1:]) if len(values) > 1 else ():
        if all(whole in line for line in lines):
            calls = [makers[value] for line in lines for value in reversed(line[: line.index(whole)])]
            parts = Parts(whole, values, list({id(call): call for call in calls}.values()))
            if parts.cover_it_once():
                return parts
    return None
