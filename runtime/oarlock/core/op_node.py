"""One call of an op in the graph: what it saves, and the routes from its output's gradient to its inputs'.

The op's rules define those gradients. A kernel for one rule, or for all of them at once, is a faster route, taken
when nothing is being recorded or differentiated again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from .dtypes import is_floating
from .graph import Edge, Node, Version, any_write_since
from .mode import mode
from .op_plan import LEFTOVERS, Plan, Rule
from .place import Array
from .tensor import Tensor, attached

if TYPE_CHECKING:
    from .op import Op


class Leftovers:
    """What only the backward kernel reads. Without it the rules run, so a write to the output is no error."""

    __slots__ = ("by_products", "out", "version", "writes")

    def __init__(self, by_products: dict[str, Any] | None, out: Tensor | None) -> None:
        self.by_products = by_products
        self.out = None if out is None else out._data
        self.version: Version | None = None if out is None else out._shared_version()
        self.writes = 0 if out is None else out.inplace_version

    def is_intact(self) -> bool:
        return self.version is None or self.version.count == self.writes


def refuse_freed(step: str) -> NoReturn:
    raise RuntimeError(
        f"Backward has already run through this {step}, and freed what it saved. "
        "Pass retain_graph=True to the earlier backward(), or run forward again. "
        "To carry a value into the next step without its history, detach() it."
    )


def refuse_overwritten(saved: Tensor, saved_at: int, step: str, role: str) -> None:
    if saved._version and saved._version.written_at > saved_at:
        raise RuntimeError(
            f"The gradient of {step} needs its {role} ({saved._spec()}), which was changed in place after forward. "
            "Change a clone() of it instead, or run backward before the change (an optimizer step is one)."
        )


def by_products_of(output: Tensor) -> dict[str, Any] | None:
    """What the kernel that has just made `output` left for backward, if one ran and a gradient is wanted."""
    node: Any = output._edge and output._edge[0]
    leftovers = node and node.saved.get(LEFTOVERS)
    return leftovers.by_products if leftovers else None


class OpNode(Node):
    """One call of an op, with what its rules read."""

    __slots__ = ("plan", "saved")

    plan: Plan
    saved: Any  # A dict, until it is freed.

    @property
    def op(self) -> Op:
        return self.plan.op

    def add_outputs(self, others: Sequence[Tensor]) -> None:
        """Become the history of an op's further results."""
        self.outputs = (*self.outputs, *[(output._data.shape, output._data.dtype) for output in others])
        for index, output in enumerate(others, 1):
            if is_floating(output._data.dtype):
                output._edge, output._stop_gradient = (self, index), False

    def check(self) -> None:
        if self.saved is None:
            refuse_freed(self.op.name)
        if not any_write_since(self.made_at):
            return
        for name in self.plan.bulky:
            value = self.saved.get(name)  # `recompute` may have dropped it.
            for tensor in value if type(value) is tuple else (value,):
                if isinstance(tensor, Tensor) and tensor._version:
                    refuse_overwritten(tensor, self.made_at, self.op.name, name)

    def backward(self, gradients: Sequence[Tensor | None], edges: Sequence[Edge | None]) -> Sequence[Tensor | None]:
        saved = self._with_histories(self.saved) if mode.grad_enabled else self.saved
        results: list[Any] = [None] * len(edges)
        for rule in self.plan.rules:
            if any(edges[rule.inputs]) if isinstance(rule.inputs, slice) else edges[rule.inputs]:
                results[rule.inputs] = apply_rule(rule, gradients, saved)
        return results

    def backward_by_kernels(
        self, gradients: Sequence[Any], edges: Sequence[Edge | None], vacancies: Mapping[Node, Array]
    ) -> Sequence[Tensor | None]:
        return self.plan.by_kernels(self, gradients, edges, vacancies)

    def _with_histories(self, saved: dict[str, Any]) -> dict[str, Any]:
        """Each saved tensor as it stood in the graph during forward, whatever has become of it since."""
        revived = {"out": attached(saved["out"]._alias(), (self, 0))} if self.plan.saves_out else {}
        for name, position in self.plan.tensors:
            if isinstance(position, int):
                revived[name] = attached(saved[name]._alias(), self.edges[position])
            else:
                pairs = zip(saved[name], self.edges[position], strict=True)
                revived[name] = tuple(attached(tensor._alias(), edge) for tensor, edge in pairs)  # type: ignore[assignment]
        return saved | revived

    def free(self) -> None:
        if not self.plan.is_reusable:
            self.saved = None


def apply_rule(rule: Rule, gradients: Sequence[Tensor | None], saved: dict[str, Any]) -> Any:
    return rule.function(gradients[0] if len(gradients) == 1 else gradients, *map(saved.__getitem__, rule.reads))
