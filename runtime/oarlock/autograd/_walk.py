"""The backward walk: one loop, whatever the depth of the graph.

It first finds and checks every node and counts the uses of each leaf, so that a faulty graph changes
nothing and each leaf's gradient is known to be final the moment it is. Then it runs the nodes newest
first, freeing what they saved. It works on tensors, so under a recorder it writes a backward Program.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from ..core import slots
from ..core.graph import Edge, Node, Scope
from ..core.leaf import Leaf
from ..core.mode import mode
from ..core.place import Array
from ..core.tensor import Retain, Tensor

_made_at = attrgetter("made_at")


class Walk:
    """One pass over the graph behind `roots`. Subclasses say what becomes of the gradients."""

    retains = True  # Whether `retain_grads` hooks run.
    _ran_user_code = False

    def __init__(self, roots: Sequence[Edge]) -> None:
        self.roots = roots
        self.uses_left: dict[Leaf, int] = {}
        self.scopes: set[Scope] = set()
        self.opaque_left = 0
        # Where a leaf's only gradient may be written straight away.
        self.vacancies: dict[Node, Array] = {}
        self._gradients: dict[Node, list[Tensor | None]] = {}

        uses, seen = self.uses_left, set()
        frontier: list[Edge | None] = list(roots)
        while frontier:
            edge = frontier.pop()
            if edge is None:
                continue
            node = edge[0]
            if type(node) is Leaf:
                uses[node] = uses.get(node, 0) + 1
            elif node not in seen:
                seen.add(node)
                frontier += node.edges
                self.opaque_left += node.is_opaque
                if node.scopes:
                    self.scopes.update(node.scopes)
        # Oldest first, each with the edges to follow.
        self.steps: list[tuple[Node, Sequence[Edge | None]]] = [
            (node, node.edges) for node in sorted(seen, key=_made_at)
        ]

    def check(self) -> None:
        for node, edges in reversed(self.steps):
            if edges:
                node.check()

    @np.errstate(all="ignore")
    def run(self, seeds: Sequence[Tensor], retain_graph: bool, create_graph: bool) -> None:
        outer = mode.grad_enabled, mode.autocast
        mode.grad_enabled, mode.autocast = create_graph, None
        try:
            self._send(self.roots, seeds)
            while self.steps:
                node, edges = self.steps.pop()
                results = self._step(node, edges)
                if edges and not retain_graph:
                    node.free()
                self._send(edges, results)
                if node.is_opaque:
                    self._ran_user_code = True
                    self.passed_opaque()
        finally:
            mode.grad_enabled, mode.autocast = outer

    def passed_opaque(self) -> None:
        """A node that could have started a pass of its own is behind."""

    def reached(self, node: Node, gradients: Sequence[Tensor | None]) -> None:
        """The gradients of a node's outputs are final."""

    def reached_leaf(self, leaf: Leaf, gradient: Tensor | None) -> None:
        """A leaf's gradient is final. None means that every path to it carried zeros."""
        raise NotImplementedError

    def _step(self, node: Node, edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
        gradients = self._gradients.pop(node, None)
        if gradients is None:
            return [None] * len(edges)
        if node.hooks:
            self._run_hooks(node, gradients)
        self.reached(node, gradients)
        if not edges:
            return ()
        if len(gradients) > 1 and node.wants_zeros():
            place = next(gradient.place for gradient in gradients if gradient is not None)
            gradients = [
                slots.full(shape, 0, dtype, place) if gradient is None else gradient
                for gradient, (shape, dtype) in zip(gradients, node.outputs, strict=True)
            ]
        if self._ran_user_code:  # It may have written in place, or run a pass of its own.
            node.check()
        return node.backward(gradients, edges, self.vacancies)

    def _send(self, edges: Sequence[Edge | None], results: Sequence[Tensor | None]) -> None:
        pending, uses_left = self._gradients, self.uses_left
        for position, edge in enumerate(edges):
            if edge is None:
                continue
            node, output = edge
            gradient = results[position]
            if gradient is not None:
                data, (shape, dtype) = gradient._data, node.outputs[output]
                if data.shape != shape or data.dtype != dtype:
                    gradient = slots.fit(gradient, shape, dtype)
            if type(node) is Leaf:
                uses_left[node] -= 1
                if not uses_left[node]:
                    if node.hooks or node in pending:
                        gradient = self._total_for(node, gradient)
                    self.reached_leaf(node, gradient)
                    continue
            if gradient is not None:
                self._hold(node, output, gradient)

    def _hold(self, node: Node, output: int, gradient: Tensor) -> None:
        held = self._gradients.get(node)
        if held is None:
            held = self._gradients[node] = [None] * len(node.outputs)
        earlier = held[output]
        held[output] = gradient if earlier is None else slots.add(earlier, gradient)

    def _total_for(self, leaf: Leaf, last: Tensor | None) -> Tensor | None:
        """The sum of all that a leaf was sent, as its hooks leave it."""
        if last is not None:
            self._hold(leaf, 0, last)
        gradients = self._gradients.pop(leaf, [None])
        if leaf.hooks:
            self._run_hooks(leaf, gradients)
        return gradients[0]

    def _run_hooks(self, node: Node, gradients: list[Tensor | None]) -> None:
        self._ran_user_code = True
        self.vacancies.clear()  # A hook may read or fill any gradient.
        for output, hook in list((node.hooks or {}).values()):
            gradient = gradients[output]
            if gradient is None:
                continue
            if isinstance(hook, Retain):
                if self.retains:
                    hook(gradient)
                continue
            # The hook may keep or change its argument, which other edges may share.
            gradient = slots.clone(gradient)
            result = hook(gradient)
            if result is not None and not (isinstance(result, Tensor) and result._spec() == gradient._spec()):
                given = result._spec() if isinstance(result, Tensor) else type(result).__name__
                raise ValueError(
                    f"A gradient hook was given {gradient._spec()} and returned {given}. "
                    "Return a tensor of the same shape and dtype, or None."
                )
            gradients[output] = gradient if result is None else result
