"""The pass behind `grad`: it runs only what leads to the wanted tensors, and changes no `.grad`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from ..core.graph import Edge, Node
from ..core.leaf import Leaf
from ..core.tensor import Tensor
from ._walk import Walk


class Capture(Walk):
    """Collects the gradients along `wanted`. Nothing flows along `blocked`."""

    retains = False
    _is_wary = True

    def __init__(self, roots: Sequence[Edge], wanted: Collection[Edge], blocked: Collection[Edge]) -> None:
        super().__init__(roots)
        self.found: dict[Edge, Tensor | None] = {}
        self._wanted = wanted

        useful = {node for node, _ in wanted}
        steps: list[tuple[Node, Sequence[Edge | None]]] = []
        for node, edges in self.steps:
            kept = [edge if edge and edge[0] in useful and edge not in blocked else None for edge in edges]
            if any(kept):
                useful.add(node)
                steps.append((node, kept))
            elif node in useful:
                steps.append((node, ()))
        self.steps = steps
        followed = [*roots, *(edge for _, edges in steps for edge in edges if edge)]
        self.uses_left = Counter(node for node, _ in followed if type(node) is Leaf)

    def reached(self, node: Node, gradients: Sequence[Tensor | None]) -> None:
        for output, gradient in enumerate(gradients):
            if (node, output) in self._wanted:
                self.found[node, output] = gradient

    def reached_leaf(self, leaf: Leaf, gradient: Tensor | None) -> None:
        self.reached(leaf, [gradient])
