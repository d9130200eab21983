"""A function's traces, by the signature of the call."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

from ..core.dtypes import is_floating
from ..core.graph import Spec
from ..core.ir import Value
from ..core.tensor import Tensor, wrap
from ..nn._parameter import Parameter
from ..static._binding import needed
from ..static._cache import Recent
from ..static._operations import Operation
from ..static._plan import Plan
from ..static._primitives import prim
from ..static._program import Program
from ._guards import Guards
from ._trace import Trace

_MOST_VARIANTS = 4


class Runnable(NamedTuple):
    program: Program


class Traced:
    """One trace, with its compiled plan and its Programs."""

    def __init__(self, trace: Trace, guards: Guards, plan: Plan, signature: Hashable, example: Any) -> None:
        self._trace, self._guards, self._signature = trace, guards, signature
        self._plan = plan
        self._example = example  # The call's args and kwargs, with InputSpecs for its tensors.
        self._is_lowered = prim.enabled

    @property
    def parameters(self) -> list[Tensor]:
        return [tensor for tensor in self._trace.captured if isinstance(tensor, Parameter)]

    @property
    def inputs(self) -> list[Tensor]:
        inputs = self._trace.graph.inputs
        return [wrap(value) for value in inputs[: len(inputs) - len(self._trace.captured)]]

    @property
    def outputs(self) -> list[Tensor]:
        outputs = self._trace.graph.outputs
        return [wrap(value) for value in outputs[: len(outputs) - len(self._trace.written)]]

    @property
    def main_program(self) -> Program:
        return self.infer_program.program

    @functools.cached_property
    def infer_program(self) -> Runnable:
        """Forward."""
        return Runnable(self._listed(with_backward=False))

    @functools.cached_property
    def train_program(self) -> Runnable:
        """Forward, and backward by the ops' rules, from gradients that are fed as `output_<k>@GRAD`."""
        return Runnable(self._listed(with_backward=True))

    def _listed(self, with_backward: bool) -> Program:
        (graph, captured, written, *_), program = self._trace, Program()
        recorder, count = program._recorder, len(self.inputs)
        for value in graph.inputs[:count]:
            program._add_feed(value)
        held = [*zip(graph.inputs[count:], captured, strict=True), *((v, wrap(a)) for v, a in graph.constants.items())]
        for value, tensor in held:
            recorder.capture(tensor, value)
        for call in needed(graph.calls, graph.outputs).calls:
            recorder.defined.update(call.outputs)
            recorder.append(call)
        results = [tensor._data for tensor in self.outputs]
        recorder.written = dict(zip((graph.inputs[at] for at in written), graph.outputs[len(results) :], strict=True))
        if with_backward:
            wanted = [value for value, is_wanted in zip(graph.inputs, self._plan.wanted, strict=True) if is_wanted]
            seeds = [
                (value, program._add_feed(Value(Spec(*value.spec), value.place, f"output_{index}@GRAD"))._data)
                for index, value in enumerate(results)
                if wanted and is_floating(value.dtype)
            ]
            outer, prim.enabled = prim.enabled, self._is_lowered
            try:
                results += [found._data for found in program._gradients(seeds, wanted) if found is not None]
            finally:
                prim.enabled = outer
        for value in results:
            program._append(Operation("builtin.shadow_output", operands=[value]))
        return program


class Entry:
    """What is known of the calls with one signature."""

    def __init__(self) -> None:
        self.variants: list[Traced] = []  # For different Python states, the one that served last first.
        self.is_eager = False
        self.has_had_side_effect = False
        self.misses = 0  # In a row.

    def add(self, traced: Traced) -> None:
        self.variants = [traced, *self.variants[: _MOST_VARIANTS - 1]]


class ProgramCache:
    """Holds the 64 signatures that were called last."""

    def __init__(self) -> None:
        self._entries: Recent[Entry] = Recent()
        self._last: Traced | None = None

    def __len__(self) -> int:
        """The number of traces. Those that differ only along an InputSpec's open axes count as one."""
        entries = self._entries.values()
        return len({(traced._signature, at) for entry in entries for at, traced in enumerate(entry.variants)})

    def last(self) -> tuple[int, tuple[Traced, Traced]]:
        """A key for the trace that was used last, and that trace, which stands for both of Paddle's objects."""
        if self._last is None:
            raise RuntimeError("No program has been traced yet. Call the function first.")
        return hash(self._last._signature), (self._last, self._last)

    def concrete_programs(self) -> list[Traced]:
        return [traced for entry in self._entries.values() for traced in entry.variants]

    def clear(self) -> None:
        self._entries.clear()
        self._last = None
