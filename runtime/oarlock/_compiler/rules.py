"""A step for some gradients of one call: by a kernel of the op's, or else as the backward walk would find them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import slots
from ..core.graph import WRITTEN, Node
from ..core.ir import Call, Value
from ..core.mode import kernels
from ..core.op_node import OpNode
from ..core.op_plan import LEFTOVER, NOTHING, TENSOR, VALUE, Plan
from ..core.place import Array
from ..core.tensor import wrap
from ..kernels.tapes import Instruction
from .formulas import Body, Lane, vector_formula
from .steps import Step, are_plain, takes_epilogue


def plan_of(call: Call, wanted: Sequence[bool]) -> Plan | None:
    return call.op._plans[int("".join("01"[each] for each in (True, *wanted)), 2)]


def positions_of(inputs: int | slice, call: Call) -> range:
    return range(len(call.inputs))[inputs if isinstance(inputs, slice) else slice(inputs, inputs + 1)]


def saved_positions(plan: Plan, call: Call) -> list[int]:
    return sorted(position for _, inputs in plan.tensors for position in positions_of(inputs, call))


def node_for(plan: Plan, call: Call, inputs: Sequence[Any], out: Any, by_products: Any = None) -> OpNode:
    """The call as the walk would meet it. A Value may stand for an array."""
    return plan.join(list(map(wrap, inputs)), wrap(out), dict(call.attrs), by_products)


class _Gradients:
    """It takes the outputs' gradients, and then what it reads of the inputs, the first output and the by-products."""

    def __init__(self, call: Call, plan: Plan, by_products: Value | None) -> None:
        self._call, self._plan, self._count = call, plan, len(call.outputs)
        self._positions = [position for position, is_wanted in enumerate(plan.wanted) if is_wanted]
        self._specs = [call.inputs[position].spec for position in self._positions]
        self._sources = [Node((), ()) for _ in self._positions]  # For edges to lead to.
        self._saved = saved_positions(plan, call)
        self._reads_out = plan.saves_out or "out" in call.op.backward_reads
        self._has_by_products = by_products is not None
        self.reads = [call.inputs[position] for position in self._saved] + [call.outputs[0]] * self._reads_out
        self.reads += [by_products] if by_products is not None else []

    def by_walk(self, *arrays: Any, into: Sequence[Any], known: Sequence[Any] | None = None) -> list[Array]:
        """Those gradients that are not `known` yet."""
        call, count, known = self._call, self._count, known or [None] * len(into)
        given = dict(zip(self._saved, arrays[count:], strict=False))
        inputs = [given.get(position, value) for position, value in enumerate(call.inputs)]
        out = arrays[count + len(given)] if self._reads_out else call.outputs[0]
        node = node_for(self._plan, call, inputs, out, arrays[-1] if self._has_by_products else None)
        edges: list[Any] = [None] * len(inputs)
        for position, source, result in zip(self._positions, self._sources, known, strict=True):
            edges[position] = (source, 0) if result is None else None
        vacancies = dict(zip(self._sources, into, strict=True))
        pulls = list(map(wrap, arrays[:count]))
        found = node.backward_by_kernels(pulls, edges, vacancies) if kernels.enabled else node.backward(pulls, edges)

        results: list[Array] = []
        for position, offer, result in zip(self._positions, into, known, strict=True):
            value, tensor = call.inputs[position], found[position] if result is None else wrap(result)
            if tensor is None:
                tensor = slots.full(value.shape, 0, value.dtype, value.place)
            array = offer if tensor is WRITTEN else slots.fit(tensor, *value.spec)._data
            others = (each for each in (*arrays, *results) if type(each) is np.ndarray)
            if type(array) is np.ndarray and any(np.may_share_memory(array, other) for other in others):
                array = array.copy(order="K")
            results.append(array)
        return results

    def bind(self, reads: Sequence[tuple[str, int]]) -> None:
        """Work out where a kernel's arguments are, among the arrays and `self._fixed`."""
        call, count = self._call, self._count
        fixed: list[Any] = []
        picks: list[int | slice] = []
        for name, source in reads:
            if name in ("out", "by_products") and source != NOTHING:
                picks.append(count + len(self._saved) + (name != "out" and self._reads_out))
            elif source in (VALUE, NOTHING):
                shapes = {shape: call.inputs[position].shape for shape, position in self._plan.shapes}
                picks.append(count + len(self.reads) + len(fixed))
                fixed.append(None if source == NOTHING else (shapes | dict(call.attrs))[name])
            else:
                positions = positions_of(call.op._positions[name], call)
                first = count + self._saved.index(positions[0]) if positions else 0
                picks.append(first if source == TENSOR else slice(first, first + len(positions)))
        self._fixed = tuple(fixed)
        self._pick: Any = operator.itemgetter(0, *picks) if picks else operator.itemgetter(slice(1))

    def by_backward_kernel(self, *arrays: Any, into: Sequence[Any], **extras: Any) -> list[Array]:
        found, positions = None, self._positions
        if not self._has_by_products or arrays[-1]:
            offers = [None] * len(self._plan.wanted)
            for position, offer in zip(positions, into):  # noqa: B905
                offers[position] = offer
            arguments = self._pick(arrays + self._fixed)
            if self._count > 1:
                arguments = (list(arrays[: self._count]), *arguments[1:])
            found = self._call.op.backward_kernel(self._plan.wanted, offers, *arguments, **extras)  # type: ignore[misc]
        return self._checked([found and found[position] for position in positions], arrays, into)

    def by_rule_kernel(self, *arrays: Any, into: Sequence[Any]) -> list[Array]:
        found = self._plan.rules[0].kernel(into[0], *self._pick(arrays + self._fixed))  # type: ignore[misc]
        return self._checked([found], arrays, into)

    def instruction(self, kernel: Any, outputs: Sequence[Value], inputs: Sequence[Value]) -> Instruction | None:
        by_position = dict(zip(self._positions, outputs, strict=True))
        for_all = [by_position.get(position) for position in range(len(self._call.inputs))]
        results = for_all if kernel is self._call.op.backward_kernel else outputs[0]
        found: Instruction | None = kernel.instruction(results, *self._pick((*inputs, *self._fixed)))
        return found

    def _checked(self, results: list[Any], arrays: Sequence[Any], into: Sequence[Any]) -> list[Array]:
        """A later loop may write over a result, so none may be the gradient that came in."""
        for result, spec, offer in zip(results, self._specs, into):  # noqa: B905
            if result is offer is not None:
                continue
            if result is None or (result.shape, result.dtype) != spec or np.may_share_memory(result, arrays[0]):
                return self.by_walk(*arrays, into=into, known=results)
        return results


def gradient_step(call: Call, plan: Plan, pulls: Sequence[Value], by_products: Value | None) -> Step:
    """Its outputs are the gradients of the inputs that the plan wants."""
    op, gradients = call.op, _Gradients(call, plan, by_products)
    wanted = [value for value, is_wanted in zip(call.inputs, plan.wanted, strict=True) if is_wanted]
    outputs = tuple(Value(value.spec, value.place) for value in wanted)
    step = Step(
        (*pulls, *gradients.reads), outputs, gradients.by_walk, f"{op.name} gradient", into=(None,) * len(wanted)
    )
    if not (kernels.enabled and are_plain((*call.inputs, *call.outputs))):
        return step
    kernel = None
    if op.backward_kernel is not None and (by_products is not None or not op._leaves_by_products):
        kernel = op.backward_kernel
        gradients.bind(plan.backward_reads)
        step.run = gradients.by_backward_kernel
        step.takes_epilogue = plan.wanted[0] and takes_epilogue(kernel)
    elif len(plan.routes) == len(pulls) == 1 and plan.routes[0][1] is not None:
        _, kernel, reads, _ = plan.routes[0]
        gradients.bind(
            [(name, LEFTOVER if name == "out" else TENSOR if is_array else VALUE) for name, is_array in reads]
        )
        step.run = gradients.by_rule_kernel
        formula = vector_formula(kernel, {name: call.attrs[name] for name, _ in reads if name in call.attrs})
        if formula is not None and all(value.shape == outputs[0].shape for value in step.inputs):

            def saved_first(body: Body, lanes: Sequence[Lane]) -> Any:
                return formula(body, lanes[::-1])

            step.with_formula(saved_first)
    if hasattr(kernel, "instruction"):
        step.instruction = functools.partial(gradients.instruction, kernel)
    return step
