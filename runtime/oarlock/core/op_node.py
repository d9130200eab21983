"""One call of an op in the graph: what it saves, and the routes from its output's gradient to its inputs'.

The op's rules define those gradients. A kernel for one rule, or for all of them at once, is a faster route, taken
when nothing is being recorded or differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from .dtypes import float32
from .graph import Edge, Node, Version, any_write_since
from .mode import kernels, mode
from .place import Array, place_of
from .tensor import Tensor, attached, wrap

if TYPE_CHECKING:
    from .op import Op

Kernel = Callable[..., Any]

LEFTOVERS = "<leftovers>"  # Its key among the saved values.


class Rule(NamedTuple):
    """The gradient for one input, or for several at once if `inputs` is a slice."""

    inputs: int | slice
    function: Callable[..., Any]
    reads: tuple[str, ...]
    reads_tensor: tuple[bool, ...]
    kernel: Kernel | None
    name: str  # `<op>.<input>`.


class Plan(NamedTuple):
    """What to run and to save, for one pattern of inputs that need a gradient."""

    rules: list[Rule]
    tensors: list[tuple[str, int | slice]]
    shapes: list[tuple[str, int]]
    saves_out: bool
    unsaved: frozenset[str]  # The inputs, and their shapes, that are left out or that nothing wanted reads.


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


def _wide_array(tensor: Tensor) -> Array:
    data = tensor._data
    return data.astype(float32) if data.dtype.char in "eE" else data


class OpNode(Node):
    """One call of an op, with what its rules read."""

    __slots__ = ("op", "plan", "saved")

    op: Op
    plan: Plan
    saved: dict[str, Any] | None

    def check(self) -> None:
        if self.saved is None:
            refuse_freed(self.op.name)
        if not any_write_since(self.made_at):
            return
        for name, value in self.saved.items():
            for tensor in value if type(value) is tuple else (value,):
                if isinstance(tensor, Tensor) and tensor._version:
                    refuse_overwritten(tensor, self.made_at, self.op.name, name)

    def backward(
        self, gradients: Sequence[Tensor | None], edges: Sequence[Edge | None], vacancies: Mapping[Node, Array]
    ) -> Sequence[Tensor | None]:
        saved: Any = self.saved
        dy: Any = gradients[0] if len(gradients) == 1 else gradients
        results: list[Tensor | None] = [None] * len(edges)
        differentiable = mode.grad_enabled
        if differentiable:
            saved = self._with_histories(saved)
        native = kernels.enabled and not differentiable and mode.recorder is None
        if native and self.op.backward_kernel is not None:
            edges = self._run_backward_kernel(gradients, edges, vacancies, results)
        native = native and len(gradients) == 1
        on_device = None
        if native and type(dy._data) is not np.ndarray:
            on_device = place_of(dy._data)._kernels
        elif native:
            native = dy._data.dtype.char in "fd"

        for inputs, function, reads, reads_tensor, kernel, rule_name in self.plan.rules:
            if isinstance(inputs, int):
                edge = edges[inputs]
                if edge is None:
                    continue
                if on_device is not None:
                    kernel = on_device.get(rule_name)
                if kernel is not None and native:
                    arguments = [vacancies.get(edge[0]), dy._data]
                    for position, name in enumerate(reads):
                        arguments.append(saved[name]._data if reads_tensor[position] else saved[name])
                    array = kernel(*arguments)
                    if array is not None:
                        results[inputs] = wrap(array)
                        continue
            elif not any(edges[inputs]):
                continue
            results[inputs] = function(dy, *[saved[name] for name in reads])
        return results

    def _run_backward_kernel(
        self,
        gradients: Sequence[Any],
        edges: Sequence[Edge | None],
        vacancies: Mapping[Node, Array],
        results: list[Tensor | None],
    ) -> Sequence[Edge | None]:
        """Put what the kernel gives into `results`, and return the edges that it leaves to the rules."""
        op, saved = self.op, self.saved
        assert saved is not None and op.backward_kernel is not None
        if type(gradients[0]._data) is not np.ndarray:
            return edges
        leftovers = saved[LEFTOVERS] if op.has_leftovers else None
        if op.has_leftovers and not (leftovers and leftovers.is_intact()):
            return edges
        dy = [_wide_array(gradient) for gradient in gradients]
        into = [vacancies.get(edge[0]) if edge else None for edge in edges]
        into = [array if array is not None and array.dtype == dy[0].dtype else None for array in into]
        arguments = [self._for_kernel(name, leftovers) for name in op.backward_reads]
        wanted = [edge is not None for edge in edges]
        arrays = op.backward_kernel(wanted, into, dy[0] if len(dy) == 1 else dy, *arguments)
        left = list(edges)
        for position, array in enumerate(arrays or ()):
            if array is not None and position < len(left) and left[position]:
                results[position], left[position] = wrap(array), None
        return left

    def _for_kernel(self, name: str, leftovers: Any) -> Any:
        if name == "by_products":
            return leftovers.by_products
        if name == "out":
            return _wide_array(wrap(leftovers.out))
        if name in self.plan.unsaved:
            return None
        value, position = self.saved[name], self.op._positions.get(name)  # type: ignore[index]
        if position is None:
            return value
        return _wide_array(value) if isinstance(position, int) else tuple(map(_wide_array, value))

    def _with_histories(self, saved: dict[str, Any]) -> dict[str, Any]:
        """Each saved tensor as it stood in the graph during forward, whatever has become of it since."""
        revived = {"out": attached(saved["out"].detach(), (self, 0))} if self.plan.saves_out else {}
        for name, position in self.plan.tensors:
            if isinstance(position, int):
                revived[name] = attached(saved[name].detach(), self.edges[position])
            else:
                pairs = zip(saved[name], self.edges[position], strict=True)
                revived[name] = tuple(attached(tensor.detach(), edge) for tensor, edge in pairs)  # type: ignore[assignment]
        return saved | revived

    def free(self) -> None:
        # As in Paddle, `w * 2` computed once may feed many passes: it holds nothing from its forward.
        plan = self.plan
        if len(self.edges) > 1 or plan.tensors or plan.shapes or plan.saves_out or self.op.has_leftovers:
            self.saved = None
