"""One call of an op in the graph: what it saves, and the routes from its output's gradient to its inputs'.

The op's rules define those gradients. A kernel for one rule, or for all of them at once, is a faster route, taken
when nothing is being recorded or differentiated again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from numpy import ndarray

from .dtypes import float32, is_floating
from .graph import WRITTEN, Edge, Node, Version, any_write_since, tick
from .mode import mode
from .op_plan import LEFTOVER, LEFTOVERS, NOTHING, TENSOR, VALUE, Plan, Rule
from .place import Array, place_of
from .tensor import Tensor, attached, wrap

if TYPE_CHECKING:
    from .op import Op

_new = object.__new__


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


def join_graph(plan: Plan, inputs: Sequence[Tensor], output: Tensor, saved: dict[str, Any], by_products: Any) -> OpNode:
    """Make a node the history of `output`. `saved` holds the attributes, and becomes the node's."""
    edges: list[Edge | None] = []
    for tensor in inputs:
        if tensor._stop_gradient:
            edges.append(None)
        elif (version := tensor._version) is not None and version.history_changed_at:
            edges.append(tensor._source())
        else:
            edges.append(tensor._edge or tensor._source())
    for name, position in plan.tensors:
        saved[name] = inputs[position]
    if plan.saves_more:
        for name, position in plan.shapes:
            saved[name] = inputs[position]._data.shape
        if plan.saves_out:
            saved["out"] = output._alias()  # The output itself would close a reference cycle.
        if plan.has_leftovers:
            reads = plan.op.backward_reads
            is_whole = by_products or "by_products" not in reads
            saved[LEFTOVERS] = Leftovers(by_products, output if "out" in reads else None) if is_whole else None

    data = output._data
    dtype = data.dtype
    node = _new(OpNode)  # Calling `__init__` would cost a tenth of a small op.
    node.edges, node.outputs, node.hooks = edges, ((data.shape, dtype),), None
    node.made_at, node.scopes = tick(), mode.scopes
    node.plan, node.saved = plan, saved
    if dtype is float32 or is_floating(dtype):
        output._edge, output._stop_gradient = (node, 0), False
    return node


def by_products_of(output: Tensor) -> dict[str, Any] | None:
    """What the kernel that has just made `output` left for backward, if one ran and a gradient is wanted."""
    node: Any = output._edge and output._edge[0]
    leftovers = node and node.saved.get(LEFTOVERS)
    return leftovers.by_products if leftovers else None


def _widened(array: Array) -> Array:
    return array.astype(float32) if array.itemsize == 2 and array.dtype.kind in "fV" else array


def _for_kernel(gradients: Sequence[Tensor]) -> Array | list[Array]:
    arrays = [_widened(gradient._data) for gradient in gradients]
    return arrays if len(arrays) > 1 else arrays[0]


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
                results[rule.inputs] = _apply(rule, gradients, saved)
        return results

    def backward_by_kernels(
        self, gradients: Sequence[Any], edges: Sequence[Edge | None], vacancies: Mapping[Node, Array]
    ) -> Sequence[Tensor | None]:
        plan, saved, dy = self.plan, self.saved, gradients[0]._data
        results: list[Any] = [None] * len(edges)
        routes: Sequence[Any] = plan.routes
        if type(dy) is not ndarray:
            on_device = place_of(dy)._kernels
            routes = [(position, on_device.get(rule.name), reads, rule) for position, _, reads, rule in routes]
        else:
            is_plain = dy.itemsize != 2 and len(gradients) == 1
            if plan.op.backward_kernel is not None:
                pull = dy if is_plain else _for_kernel(gradients)
                if self._run_backward_kernel(pull, edges, vacancies, results):
                    return results
                edges = [edge if result is None else None for edge, result in zip(edges, results, strict=True)]
            if not is_plain:
                routes = [(position, None, reads, rule) for position, _, reads, rule in routes]

        for position, kernel, reads, rule in routes:
            edge: Any = edges[position]
            if edge is None:
                continue
            if kernel is not None:
                into = vacancies.get(edge[0])
                arguments = [into, dy]
                for name, is_tensor in reads:
                    arguments.append(saved[name]._data if is_tensor else saved[name])
                array = kernel(*arguments)
                if array is not None:
                    results[position] = WRITTEN if array is into else wrap(array)
                    continue
            if any(edge):  # For a rule with several inputs, it is a list of edges.
                results[position] = _apply(rule, gradients, saved)
        return results

    def _run_backward_kernel(
        self, dy: Any, edges: Sequence[Edge | None], vacancies: Mapping[Node, Array], results: list[Any]
    ) -> bool:
        """Put what the kernel gives into `results`, and return whether it has left nothing to the rules."""
        plan, saved = self.plan, self.saved
        if plan.has_leftovers and not ((leftovers := saved[LEFTOVERS]) and leftovers.is_intact()):
            return False
        wanted = plan.wanted if edges is self.edges else [edge is not None for edge in edges]
        dtype, into = (dy[0] if type(dy) is list else dy).dtype, []
        for edge in edges:
            vacancy = edge and vacancies.get(edge[0])
            into.append(vacancy if vacancy is None or vacancy.dtype is dtype else None)
        arguments = [wanted, into, dy]
        for name, source in plan.backward_reads:
            if source == TENSOR:
                value = saved[name]._data
                arguments.append(_widened(value) if value.itemsize == 2 else value)
            elif source == VALUE:
                arguments.append(saved[name])
            elif source == LEFTOVER:
                arguments.append(_widened(leftovers.out) if name == "out" else leftovers.by_products)
            else:
                arguments.append(None if source == NOTHING else tuple(_widened(each._data) for each in saved[name]))

        arrays = plan.op.backward_kernel(*arguments)  # type: ignore[misc]
        if arrays is None:
            return False
        position, is_complete = 0, True
        for is_wanted in wanted:
            if is_wanted:
                array = arrays[position]
                if array is None:
                    is_complete = False
                else:
                    results[position] = WRITTEN if array is into[position] else wrap(array)
            position += 1  # noqa: SIM113
        return is_complete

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


def _apply(rule: Rule, gradients: Sequence[Tensor | None], saved: dict[str, Any]) -> Any:
    return rule.function(gradients[0] if len(gradients) == 1 else gradients, *map(saved.__getitem__, rule.reads))
