"""Turns a Graph with concrete shapes into something that runs forward and backward on plain arrays.

The passes, in order: `simplify`, `slopes`, `gradients` and `parts` make steps, `grouping`, `saving` and `fusion` make
loops of them, `buffers` plans their memory, and `script` writes the functions that run them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from oarlock_comm.spans import COMPILING, span

from ..core.ir import Graph, Value
from ..core.op import Kind, quiet_context
from ..core.place import Array
from .buffers import Sharing, with_buffers
from .fusion import fused, shared_values
from .gradients import Backward, plain_mode, plans_for
from .grouping import grouped
from .rules import saved_positions
from .saving import Saving
from .script import backward_function, forward_function
from .simplify import Simplifier, lower
from .slopes import slope_steps
from .steps import Step, copy_of, free_values, live, placeholder


class Compiled:
    """`wanted` says which of the graph's inputs want a gradient. Runs share no state, so any number may overlap."""

    @span(COMPILING, "compiling a forward graph")
    def __init__(self, graph: Graph, wanted: Sequence[bool]) -> None:
        self._graph, self._wanted = graph, wanted
        self._seeds = [Value(value.spec, value.place) for value in graph.outputs]
        self._backwards: dict[tuple[bool, ...], Any] = {}  # By which outputs have no gradient.
        self._plans, self._varying = plans_for(graph, wanted, graph.outputs)
        # The inputs and outputs whose memory `backward` reads.
        self.reads: Collection[Value] = ()
        with plain_mode():
            slopes = slope_steps(graph, self._plans)
            self._slopes = {position: step.outputs[0] for position, step in slopes.items()}
            self._program, self._by_products = lower(graph, set(self._plans), slopes)
            self._whole_backward = self._differentiated((False,) * len(graph.outputs))
        self._compile_forward(self._whole_backward)

    def forward(self, arrays: Sequence[Array]) -> tuple[list[Array], list[Any]]:
        """The outputs, each in memory of its own, and what `backward` needs."""
        result: tuple[list[Array], list[Any]] = quiet_context().run(self._forward, arrays)
        return result

    def backward(
        self, saved: list[Any], gradients: Sequence[Array | None], into: Sequence[Array | None], retain: bool = True
    ) -> Iterator[tuple[int, Array | None]]:
        """Each wanted input's position and gradient, as soon as that is final. It may lie in its entry of `into`.

        Without `retain`, `saved` is emptied, and each value is freed after its last use.
        """
        missing = tuple([gradient is None for gradient in gradients])
        function = self._backwards.get(missing) or self._backwards.setdefault(missing, self._compile_backward(missing))
        deliveries: Iterator[tuple[int, Array | None]] = function(saved, gradients, into, retain)
        return deliveries

    def _differentiated(self, missing: Sequence[bool]) -> Simplifier:
        seeds = [
            seed if output in self._varying and not is_missing else None
            for seed, output, is_missing in zip(self._seeds, self._graph.outputs, missing, strict=True)
        ]
        return Backward(self._graph, self._program, self._by_products, self._slopes).build(self._wanted, seeds)

    def _compile_forward(self, backward: Simplifier) -> None:
        graph, constants = self._graph, self._program.constants
        outputs = [self._program[value] for value in graph.outputs]
        read = free_values(live(backward.steps, ()))
        needed = [value for value in read if value not in backward.constants and value not in self._seeds]
        groups = grouped(live(self._program.steps, (*outputs, *needed)))
        in_memory = shared_values(groups, [*outputs, *self._slopes.values()])
        self._saving = Saving(groups, needed, in_memory, graph.inputs, constants)
        self._saved = list(self._saving.kept)
        groups += [[copy] for copy in self._saving.copies.values()]

        sharing = Sharing(step for group in groups for step in group)
        held, guarded = set(map(sharing.owner, self._saved)), self._saved_in_eager_mode()
        taken = {*graph.inputs, *constants}
        self.reads = reads = {value for value in graph.inputs if value in held}
        for position, given in enumerate(graph.outputs):
            owner = sharing.owner(outputs[position])
            if owner in taken or (owner in held and given not in guarded):
                groups.append([copy_of(outputs[position])])
                outputs[position] = groups[-1][0].outputs[0]
            else:
                taken.add(owner)
                reads.update([given] if owner in held else [])

        results = {*outputs, *self._saved}
        self.forward_steps = with_buffers(fused(groups, results, constants), results)
        self._forward = forward_function(self.forward_steps, constants, graph.inputs, outputs, self._saved)

    def _saved_in_eager_mode(self) -> set[Value]:
        """The outputs that a user could not overwrite before backward there either."""
        calls = self._graph.calls
        owners: dict[Value, Value] = {}
        for call in calls:
            if call.op.kind is Kind.VIEW:
                owners.update(dict.fromkeys(call.outputs, owners.get(call.inputs[0], call.inputs[0])))
        saved = [calls[k].inputs[each] for k, plan in self._plans.items() for each in saved_positions(plan, calls[k])]
        saved += [calls[k].outputs[0] for k, plan in self._plans.items() if plan.saves_out]
        held = {owners.get(value, value) for value in saved}
        return {value for value in self._graph.outputs if owners.get(value, value) in held}

    @span(COMPILING, "compiling a backward graph")
    def _compile_backward(self, missing: Sequence[bool]) -> Any:
        pairs = zip(self._graph.outputs, missing, strict=True)
        program = (
            None if any(is_missing and value in self._varying for value, is_missing in pairs) else self._whole_backward
        )
        if program is None:
            with plain_mode():
                program = self._differentiated(missing)
        steps: list[Step] = self._saving.completed(live(program.steps, ()))
        vacancies = [placeholder() for _ in self._graph.inputs]
        self.backward_steps = with_buffers(fused(grouped(steps), (), program.constants), (), vacancies)
        return backward_function(self.backward_steps, program.constants, self._saved, self._seeds, vacancies)
