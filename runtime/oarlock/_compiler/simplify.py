"""Drop the steps whose results are known: repeated ones, those on constants, and views that change nothing."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from ..core.ir import Call, Graph, Value
from ..core.mode import kernels
from ..core.op import Kind, Op
from ..core.place import Array
from .steps import Step, after_leader, are_plain, frozen, is_placeholder, step_of

_LARGEST_CONSTANT = 1 << 20  # Bytes. A larger one is computed on each run, so that it holds no memory between them.


class Simplifier:
    """Takes steps in their order, and keeps in `steps` those that have to run."""

    def __init__(self, same: Mapping[Value, Value], constants: Mapping[Value, Array]) -> None:
        self.steps: list[Step] = []
        self.same = dict(same)  # What stands for the outputs of dropped steps.
        self.constants = dict(constants)
        self._known: dict[Hashable, tuple[Value, ...]] = {}

    def __getitem__(self, value: Value) -> Value:
        return self.same.get(value, value)

    def add_constant(self, value: Value, array: Array) -> None:
        self.constants[value] = array
        if type(array) is np.ndarray and array.size == 1:
            self.same[value] = self._known.setdefault((value.spec, array.tobytes()), (value,))[0]

    def add(self, step: Step) -> None:
        step = step.reading(self.same)
        if step.key is not None:
            earlier = step.inputs if _changes_nothing(step) else self._known.get((step.key, step.inputs))
            if earlier is not None:
                self.same.update(zip(step.outputs, map(self.__getitem__, earlier), strict=True))
                return
            self._known[step.key, step.inputs] = step.outputs
            if self._folds(step):
                return
        self.steps.append(step)

    def _folds(self, step: Step) -> bool:
        if any(value not in self.constants for value in step.inputs):
            return False
        if any(value.size * value.itemsize > _LARGEST_CONSTANT or is_placeholder(value) for value in step.outputs):
            return False
        try:
            result = step.run(*[self.constants[value] for value in step.inputs])
        except (ValueError, IndexError, ArithmeticError):  # It will raise when it runs, unless it is dead.
            return False
        for value, array in zip(step.outputs, result if type(result) is list else [result], strict=True):
            self.add_constant(value, array)
        return True


def _changes_nothing(step: Step) -> bool:
    if not (step.is_view and len(step.inputs) == len(step.outputs) == 1):
        return False
    (given,), (result,) = step.inputs, step.outputs
    if given.spec != result.spec or given.place != result.place:
        return False
    probe = given.place._namespace.empty(given.shape, given.dtype)  # It is never touched, so it takes no pages.
    view = step.run(probe)
    is_on_host = type(view) is np.ndarray
    return view is probe or (is_on_host and view.__array_interface__ == probe.__array_interface__)


def lower(graph: Graph, differentiated: set[int], slopes: Mapping[int, Step]) -> tuple[Simplifier, dict[int, Value]]:
    """The forward steps, and the by-products of calls. Calls are given by their positions."""
    forward, by_products = Simplifier({}, {}), {}
    for value, array in graph.constants.items():
        forward.add_constant(value, array)
    leading = {call.op.shortcut[0] for call in graph.calls if call.op.shortcut}
    leaders: dict[tuple[Op, Value], tuple[Call, Value]] = {}
    elementwise = {call.outputs[0] for call in graph.calls if call.op.kind is Kind.ELEMENTWISE}
    for position, call in enumerate(graph.calls):
        op = call.op
        keeps = op._leaves_by_products and kernels.enabled and (position in differentiated or op in leading)
        if keeps and op.kind is Kind.REDUCTION and call.inputs[0] in elementwise:
            keeps = step_of(call).formula is None  # A loop, and another for its rule, beat its kernels.
        step = step_of(call, keeps)
        if keeps:
            by_products[position] = step.outputs[-1]
            leaders[op, forward[call.inputs[0]]] = call, step.outputs[-1]
        if op.shortcut and are_plain(call.inputs) and (found := leaders.get((op.shortcut[0], forward[call.inputs[0]]))):
            leader, kept = found
            if all(frozen(call.attrs[name]) == frozen(leader.attrs[name]) for name in call.attrs.keys() & leader.attrs):
                step = after_leader(step, call, kept)
        forward.add(step)
        if position in slopes:
            forward.add(slopes[position])
    return forward, by_products
