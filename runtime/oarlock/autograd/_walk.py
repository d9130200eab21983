"""The backward walk: one loop, whatever the depth of the graph.

It first finds and checks every node and counts the uses of each leaf, so that a faulty graph changes
nothing and each leaf's gradient is known to be final the moment it is. Then it runs the nodes newest
first, freeing what they saved. It works on tensors, so under a recorder it writes a backward Program.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from types import GeneratorType
from typing import Any

from ..core import slots
from ..core.graph import WRITTEN, Edge, Node, Scope, any_write_since, tick
from ..core.leaf import Leaf
from ..core.mode import kernels, mode
from ..core.op import NUMPY_ERRORS, QUIET, Effect
from ..core.op_node import OpNode
from ..core.ownership import is_sole_holder
from ..core.place import Array, as_place
from ..core.tensor import Retain, Tensor


class Walk:
    """One pass over the graph behind `roots`. Subclasses say what becomes of the gradients."""

    retains = True  # Whether `retain_grads` hooks run.
    _is_wary = False  # Whether every node goes through `_settled`, and so is `reached`.
    _ran_user_code = False

    def __init__(self, roots: Sequence[Edge]) -> None:
        self.roots = roots
        # Where a leaf's only gradient may be written straight away.
        self.vacancies: dict[Node, Array] = {}
        self._gradients: dict[Node, list[Tensor | None]] = {}

        uses: dict[Leaf, int] = {}
        seen: set[Node] = set()
        scopes: set[Scope] = set()
        steps: list[tuple[Any, Sequence[Edge | None]]] = [(None, roots)]
        stamp, others, oldest, is_in_order = None, [], tick(), True
        for _, edges in steps:
            for edge in edges:
                if edge is None:
                    continue
                node = edge[0]
                if type(node) is Leaf:
                    uses[node] = uses[node] + 1 if node in uses else 1
                elif node not in seen:
                    seen.add(node)
                    steps.append((node, node.edges))
                    if node.made_at > oldest:
                        is_in_order = False
                    oldest = node.made_at
                    if node.scopes is not stamp:
                        scopes.update(stamp := node.scopes)
                    if type(node) is not OpNode:
                        others.append(node)
        self.uses_left, self.scopes = uses, scopes
        # Oldest first, each with the edges to follow.
        self.steps: list[tuple[Node, Sequence[Edge | None]]] = steps[:0:-1]
        if not is_in_order:
            self.steps.sort(key=lambda step: step[0].made_at)
        self._has_only_ops = not others
        self.opaque_left, is_selective = 0, False
        for node in others:
            self.opaque_left += node.is_opaque
            is_selective |= node.is_selective
        if is_selective:
            self._drop_unreached()

    def _drop_unreached(self) -> None:
        """What lies only behind a compiled function's unused results gets no gradient, as if it had run eagerly."""
        reached, followed, steps = set(self.roots), list(self.roots), []
        for node, _ in reversed(self.steps):
            if outputs := [output for output in range(len(node.outputs)) if (node, output) in reached]:
                steps.append((node, node.edges_behind(outputs)))
                followed += (edges := [edge for edge in steps[-1][1] if edge])
                reached.update(edges)
        self.steps = steps[::-1]
        self.uses_left = Counter(node for node, _ in followed if type(node) is Leaf)
        self.scopes = {scope for node, _ in steps for scope in node.scopes}
        self.opaque_left = sum(node.is_opaque for node, _ in steps)

    def check(self) -> None:
        steps: Any = self.steps
        is_unwritten = self._has_only_ops and steps and not any_write_since(steps[0][0].made_at)
        for node, edges in reversed(steps):
            if node.saved is None if is_unwritten else edges:
                node.check()

    def run(self, seeds: Sequence[Tensor], retain_graph: bool, create_graph: bool) -> None:
        now, loud = mode.__dict__, NUMPY_ERRORS.set(QUIET)
        outer = now["grad_enabled"], now["autocast"]
        now["grad_enabled"], now["autocast"] = create_graph, None
        self._is_recorded = now["recorder"] is not None
        self._is_eager = not (create_graph or self._is_recorded)
        by_kernels = self._is_eager and kernels.enabled
        steps, pending = self.steps, self._gradients
        try:
            self._send(self.roots, seeds)
            while steps:
                node, edges = steps.pop()
                gradients = pending.pop(node, None)
                if gradients is not None and (node.hooks or len(gradients) > 1 or self._is_wary):
                    gradients = self._settled(node, gradients, edges)
                if gradients is None:
                    results: Any = _without_gradient(node, edges)
                elif by_kernels:
                    results = node.backward_by_kernels(gradients, edges, self.vacancies)
                    if type(results) is GeneratorType:
                        mode.retains_graph = retain_graph
                        for edge, gradient in results:
                            if gradient is WRITTEN:
                                self.filled_leaf(edge[0])
                            else:
                                self._send((edge,), (gradient,))
                        if not retain_graph:
                            node.free()
                        continue
                else:
                    results = node.backward(gradients, edges)
                if not retain_graph and edges:
                    node.free()
                del gradients  # What is no longer needed is freed at once, and what is left may be added into.
                self._send(edges, results)
                del results
                if node.is_opaque:
                    self._ran_user_code = self._is_wary = True
                    self.passed_opaque()
        finally:
            now["grad_enabled"], now["autocast"] = outer
            NUMPY_ERRORS.reset(loud)

    def passed_opaque(self) -> None:
        """A node that could have started a pass of its own is behind."""

    def reached(self, node: Node, gradients: Sequence[Tensor | None]) -> None:
        """The gradients of a node's outputs are final."""

    def reached_leaf(self, leaf: Leaf, gradient: Tensor | None) -> None:
        """A leaf's gradient is final. None means that every path to it carried zeros."""
        raise NotImplementedError

    def filled_leaf(self, leaf: Leaf) -> None:
        """A leaf's only gradient has been written into its vacancy."""
        raise NotImplementedError

    def _settled(self, node: Node, gradients: list[Tensor | None], edges: Sequence[Edge | None]) -> Any:
        """What the node's `backward` gets, after hooks and with zeros for unused outputs. None if it need not run."""
        if node.hooks:
            self._run_hooks(node, gradients)
        self.reached(node, gradients)
        if not edges:
            return None
        if len(gradients) > 1 and node.wants_zeros():
            place = next(gradient.place for gradient in gradients if gradient is not None)
            gradients = [
                slots.full(shape, 0, dtype, place) if gradient is None else gradient
                for gradient, (shape, dtype) in zip(gradients, node.outputs, strict=True)
            ]
        if self._ran_user_code:  # It may have written in place, or run a pass of its own.
            node.check()
        return gradients

    def _send(self, edges: Sequence[Edge | None], results: Sequence[Tensor | None]) -> None:
        position = -1
        for edge in edges:
            position += 1
            if edge is None:
                continue
            node: Any = edge[0]
            gradient = results[position]
            if gradient is WRITTEN:
                self.filled_leaf(node)
                continue
            if gradient is not None:
                data, (shape, dtype) = gradient._data, node.outputs[edge[1]]
                # Comparing open lengths would tie a recorded program to the answer, so `fit` looks at those.
                if self._is_recorded or data.shape != shape or (data.dtype is not dtype and data.dtype != dtype):
                    gradient = slots.fit(gradient, shape, dtype)
            if type(node) is Leaf:
                self.uses_left[node] -= 1
                if not self.uses_left[node]:
                    if node.hooks or node in self._gradients:
                        gradient = self._total_for(node, gradient)
                    self.reached_leaf(node, gradient)
                    continue
            if gradient is None:
                continue
            if len(node.outputs) == 1 and node not in self._gradients:
                self._gradients[node] = [gradient]
            else:
                self._hold(node, edge[1], gradient)

    def _hold(self, node: Node, output: int, gradient: Tensor) -> None:
        held: Any = self._gradients.get(node)
        if held is None:
            held = self._gradients[node] = [None] * len(node.outputs)
        if held[output] is None:
            held[output] = gradient
        elif self._is_eager and is_sole_holder(held, output):
            slots.add_into(held[output]._data, gradient._data)
        else:
            held[output] = slots.add(held[output], gradient)

    def _total_for(self, leaf: Leaf, last: Tensor | None) -> Tensor | None:
        """The sum of all that a leaf was sent, as its hooks leave it."""
        if last is not None:
            self._hold(leaf, 0, last)
        gradients = self._gradients.pop(leaf, [None])
        if leaf.hooks:
            self._run_hooks(leaf, gradients)
        return gradients[0]

    def _run_hooks(self, node: Node, gradients: list[Tensor | None]) -> None:
        self._ran_user_code = self._is_wary = True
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


def _without_gradient(node: Node, edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
    """What a node passes on when it has been sent nothing. A collective gets zeros, in main memory."""
    if edges and type(node) is OpNode and Effect.COLLECTIVE in node.op.effects:
        return node.backward([slots.full(shape, 0, dtype, as_place("cpu")) for shape, dtype in node.outputs], edges)
    return [None] * len(edges)
