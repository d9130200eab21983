"""What a call of an op must save, and how its gradients are reached, worked out once for each pattern of inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .op import Op
    from .op_node import OpNode
    from .tensor import Tensor

Kernel = Callable[..., Any]

LEFTOVERS = "<leftovers>"  # The key, among the saved values, of what only a backward kernel reads.
# What a backward kernel's parameter stands for.
TENSOR, VALUE, NOTHING, TENSORS, LEFTOVER = range(5)


class Rule(NamedTuple):
    """The gradient for one input, or for several at once if `inputs` is a slice."""

    inputs: int | slice
    function: Callable[..., Any]
    reads: tuple[str, ...]
    kernel: Kernel | None
    name: str  # `<op>.<input>`.


class Plan:
    """For the calls whose inputs want a gradient where `wanted` says so, which `rules` give."""

    # `op_code` writes these. `join(inputs, output, attrs, by_products)` makes a node the history of `output`, and
    # `attrs` becomes what it has saved. `by_kernels(node, ...)` is that node's `backward_by_kernels`.
    join: Callable[[Sequence[Tensor], Tensor, dict[str, Any], Any], OpNode]
    by_kernels: Callable[..., Sequence[Tensor | None]]

    def __init__(self, op: Op, rules: list[Rule], wanted: list[bool]) -> None:
        self.op, self.rules, self.wanted = op, rules, wanted
        positions, count = op._positions, len(wanted)
        single = {name: position for name, position in positions.items() if isinstance(position, int)}
        reads = {name for rule in rules for name in rule.reads}
        self.tensors = [(name, position) for name, position in positions.items() if name in reads]
        self.shapes = [
            (f"{name}_shape", position)
            for name, position in single.items()
            if f"{name}_shape" in (*reads, *op.backward_reads) and position < count
        ]
        self.saves_out = "out" in reads
        self.has_leftovers = "by_products" in op.backward_reads or "out" in op.backward_reads
        # The keys under which arrays are saved.
        self.bulky = [*dict(self.tensors), *["out"] * self.saves_out, *[LEFTOVERS] * self.has_leftovers]
        # As in Paddle, `w * 2` computed once may feed many passes: it holds nothing from its forward.
        self.is_reusable = count == 1 and not self.bulky and not self.shapes

        # For kernels, each name with whether it stands for a tensor, and so for its array.
        def marked(names: tuple[str, ...]) -> list[tuple[str, bool]]:
            return [(name, name == "out" or name in single) for name in names]

        self.routes = [
            (rule.inputs, rule.kernel if isinstance(rule.inputs, int) else None, marked(rule.reads), rule)
            for rule in rules
        ]
        # The inputs, and their shapes, that were left out or that no wanted rule reads.
        unsaved = {*positions, *(f"{name}_shape" for name in single)} - {*dict(self.tensors), *dict(self.shapes)}
        sources = dict.fromkeys(positions, TENSORS) | dict.fromkeys(single, TENSOR) | dict.fromkeys(unsaved, NOTHING)
        sources |= {"by_products": LEFTOVER, "out": LEFTOVER}
        self.backward_reads = [(name, sources.get(name, VALUE)) for name in op.backward_reads]


def pattern_of(inputs: Sequence[Tensor]) -> int:
    """In binary a 1, and then for each input whether it wants a gradient."""
    pattern = 1
    for tensor in inputs:
        pattern = 2 * pattern + (not tensor._stop_gradient)
    return pattern
