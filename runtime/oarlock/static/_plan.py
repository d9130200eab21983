"""A graph with concrete shapes, run by the compiler as one node of the eager graph."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from .._compiler import Compiled
from ..autograd import grad
from ..core import random
from ..core.dtypes import is_floating
from ..core.graph import WRITTEN, Edge, Node, Version, any_write_since
from ..core.ir import Call, Graph, Value, replay
from ..core.mode import changed_mode, mode
from ..core.op import Kind
from ..core.op_node import refuse_freed, refuse_overwritten
from ..core.place import Array
from ..core.tensor import Tensor, attached, wrap
from ..ops.casting import clone
from ._binding import needed

_STEP = "a compiled function"


def sources_of_gradient(graph: Graph, tracked: Sequence[bool]) -> dict[Value, int]:
    """For each value, a bit for each tracked input that its gradient reaches."""
    reach = {value: 1 << position for position, value in enumerate(graph.inputs) if tracked[position]}
    for call in graph.calls:
        bits = 0
        for rule in call.op.rules:
            at = rule.inputs if isinstance(rule.inputs, slice) else slice(rule.inputs, rule.inputs + 1)
            for value in call.inputs[at]:
                bits |= reach.get(value, 0)
        reach.update({value: bits for value in call.outputs if is_floating(value.dtype)})
    return reach


def _shared_views(graph: Graph, results: Sequence[Value]) -> list[Call]:
    """The last calls of the results that share memory with an input or with each other."""
    makers = {value: call for call in graph.calls if call.op.kind is Kind.VIEW for value in call.outputs}
    chains: dict[Value, list[Value]] = {}
    for result in results:
        chain = chains[result] = [result]
        while chain[-1] in makers and len(makers[chain[-1]].inputs) == 1:
            chain.append(makers[chain[-1]].inputs[0])
    sharers = Counter([*(chain[-1] for chain in chains.values()), *graph.inputs])
    views = {value for chain in chains.values() if sharers[chain[-1]] > 1 for value in chain[:-1]}
    return [call for call in graph.calls if not views.isdisjoint(call.outputs)]


class Plan:
    """The graph's last outputs are the new values of the inputs at the positions `written`.

    `tracked` says which inputs want a gradient. Unless it `saves` for backward, backward runs forward again.
    """

    def __init__(self, graph: Graph, written: Sequence[int], tracked: Sequence[bool], saves: bool = True) -> None:
        count = len(graph.outputs) - len(written)
        results, news = graph.outputs[:count], graph.outputs[count:]
        # Views are taken afterwards by eager ops, so that a write to one reaches the others.
        views = _shared_views(graph, results)
        taken = {*graph.inputs, *(value for call in views for value in call.outputs)}
        own = [value for value in dict.fromkeys([*results, *(call.inputs[0] for call in views)]) if value not in taken]
        self._finish = None if own == list(results) else Graph([*graph.inputs, *own], {}, views, results)
        self.graph = graph._replace(calls=needed(graph.calls, [*own, *news], draws=True).calls, outputs=[*own, *news])
        self.written, self.specs = written, [value.spec for value in own]
        self.saves, self.draws = saves, any(call.op.effects for call in self.graph.calls)

        reach = sources_of_gradient(graph, tracked)
        self.sources = [reach.get(value, 0) for value in own]
        self.wanted = [any(bits >> position & 1 for bits in self.sources) for position in range(len(tracked))]
        self.sought = [(position, value.dtype) for position, value in enumerate(graph.inputs) if self.wanted[position]]
        self._node_type = _SelectiveNode if len(set(self.sources) - {0}) > 1 else ProgramNode

    @functools.cached_property
    def compiled(self) -> Compiled:
        return Compiled(self.graph, [is_wanted and self.saves for is_wanted in self.wanted])

    @functools.cached_property
    def _read_outputs(self) -> list[int]:
        return [index for index in range(len(self.specs)) if self.graph.outputs[index] in self.compiled.reads]

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        kept, bookmark = inputs, None
        if self.sought:
            if self.written:  # Backward needs what they hold now.
                kept = inputs.copy()
                for position in self.written:
                    kept[position] = wrap(inputs[position]._data.copy())
            if self.draws:
                bookmark = random.bookmark()
        arrays, saved = self.compiled.forward([tensor._data for tensor in kept])
        if self.written:
            arrays, news = arrays[: len(self.specs)], arrays[len(self.specs) :]
            for position, new in zip(self.written, news, strict=True) if mode.replay is None else ():
                inputs[position]._data[...] = new
                inputs[position]._note_write()
        outputs = list(map(wrap, arrays))
        if self.sought:
            edges: list[Edge | None] = [None] * len(inputs)
            for position, _ in self.sought:
                edges[position] = inputs[position]._source()
            node = self._node_type(edges, self.specs)
            node.plan, node.inputs, node.saved, node.bookmark = self, kept, saved, bookmark
            node.versions = [outputs[index]._shared_version() for index in self._read_outputs]
            for index, bits in enumerate(self.sources):
                if bits:
                    outputs[index]._edge, outputs[index]._stop_gradient = (node, index), False
        return outputs if self._finish is None else replay(self._finish, [*inputs, *outputs])


class ProgramNode(Node):
    __slots__ = ("bookmark", "inputs", "plan", "saved", "versions")

    plan: Plan
    inputs: Any  # A list, until it is freed.
    saved: Any
    bookmark: tuple[Any, ...] | None
    versions: list[Version]  # Of the outputs that the compiled backward reads.

    def check(self) -> None:
        if self.inputs is None:
            refuse_freed("compiled function")
        if any_write_since(self.made_at):
            self._refuse_changed(self.plan.graph.inputs if self._must_run_again() else self.plan.compiled.reads)

    def _must_run_again(self) -> bool:
        return not self.plan.saves or (bool(self.versions) and any(version.count for version in self.versions))

    def _refuse_changed(self, read: Collection[Value]) -> None:
        for value, tensor in zip(self.plan.graph.inputs, self.inputs, strict=True):
            if value in read:
                refuse_overwritten(tensor, self.made_at, _STEP, f"input {value.name}".strip())

    def wants_zeros(self) -> bool:
        return False

    def backward_by_kernels(
        self, gradients: Sequence[Tensor | None], edges: Sequence[Edge | None], vacancies: Mapping[Node, Array]
    ) -> Any:
        if self._must_run_again():
            return self.backward(gradients, edges)
        return self._deliveries(gradients, edges, vacancies)

    def _deliveries(
        self, gradients: Sequence[Tensor | None], edges: Sequence[Edge | None], vacancies: Any
    ) -> Iterator[tuple[Edge, Any]]:
        into: list[Array | None] = [None] * len(edges)
        for position, dtype in self.plan.sought:
            if (edge := edges[position]) and (vacancy := vacancies.get(edge[0])) is not None and vacancy.dtype is dtype:
                into[position] = vacancy
        arrays = [None if gradient is None else gradient._data for gradient in gradients]
        arrays += [None] * len(self.plan.written)
        for position, array in self.plan.compiled.backward(self.saved, arrays, into, mode.retains_graph):
            if edge := edges[position]:
                yield edge, None if array is None else WRITTEN if array is into[position] else wrap(array)

    def backward(self, gradients: Sequence[Tensor | None], edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
        """By the ops' own rules, after running them again. The results can be differentiated in turn."""
        self._refuse_changed(set(self.plan.graph.inputs))
        keeps_history = mode.grad_enabled
        draws = contextlib.nullcontext() if self.bookmark is None else random.drawing_from(self.bookmark)
        with draws, changed_mode(grad_enabled=True, scopes=self.scopes):
            pairs = zip(self.inputs, self.edges, strict=True)
            # Cloned, so that a tensor which was passed twice has two gradients.
            inputs = [
                tensor._alias() if edge is None else clone(attached(tensor._alias(), edge)) for tensor, edge in pairs
            ]
            outputs = replay(self.plan.graph, inputs)
        roots = [output for output, gradient in zip(outputs, gradients, strict=False) if gradient is not None]
        seeds = [gradient for gradient in gradients if gradient is not None]
        found = grad(roots, inputs, seeds, keeps_history, keeps_history, allow_unused=True)
        return [each if edge else None for each, edge in zip(found, edges, strict=True)]

    def free(self) -> None:
        self.inputs = self.saved = None


class _SelectiveNode(ProgramNode):
    __slots__ = ()

    is_selective = True

    def edges_behind(self, outputs: Collection[int], /) -> Sequence[Edge | None]:
        sources = [self.plan.sources[output] for output in outputs]
        return [edge if any(bits >> at & 1 for bits in sources) else None for at, edge in enumerate(self.edges)]
