"""Turns a Graph with concrete shapes into something that runs forward and backward on plain arrays."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..autograd import grad, set_grad_enabled
from ..core.dtypes import is_floating
from ..core.ir import Graph, Value, replay
from ..core.mode import without_autocast
from ..core.place import Array
from ..core.tensor import wrap


class Compiled:
    """`wanted` says which of the graph's inputs want a gradient."""

    def __init__(self, graph: Graph, wanted: Sequence[bool]) -> None:
        self._graph, self._wanted = graph, wanted
        # The inputs and outputs whose memory `backward` reads.
        self.reads: Collection[Value] = {*graph.inputs}

    @without_autocast
    def forward(self, arrays: Sequence[Array]) -> tuple[list[Array], Any]:
        """The outputs, each in fresh memory, and what `backward` needs."""
        inputs = list(map(wrap, arrays))
        for tensor, is_wanted in zip(inputs, self._wanted, strict=True):
            tensor._stop_gradient = not (is_wanted and is_floating(tensor.dtype))
        with set_grad_enabled(True):
            outputs = replay(self._graph, inputs)
        return [output._data.copy() for output in outputs], (inputs, outputs)

    def backward(
        self, saved: Any, gradients: Sequence[Array | None], into: Sequence[Array | None]
    ) -> Iterator[tuple[int, Array | None]]:
        """Each wanted input's position and gradient, as soon as that is final. It may lie in its entry of `into`."""
        inputs, outputs = saved
        positions = [position for position, is_wanted in enumerate(self._wanted) if is_wanted]
        roots = [output for output, gradient in zip(outputs, gradients, strict=True) if gradient is not None]
        seeds = [wrap(gradient) for gradient in gradients if gradient is not None]
        results = grad(roots, [inputs[position] for position in positions], seeds, allow_unused=True)
        for position, result in zip(positions, results, strict=True):
            yield position, None if result is None else result._data
