"""The backward steps of a graph. They follow the walk: the newest call first, and each gradient summed in that order.

A rule is recorded, so that its ops can be fused, unless the op has a kernel for it.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from ..core import slots
from ..core.dtypes import is_floating, is_half
from ..core.graph import Spec
from ..core.ir import Call, Graph, Value
from ..core.mode import changed_mode, kernels
from ..core.op import Op
from ..core.op_plan import Plan, Rule
from ..core.place import as_place, place_of
from ..core.tensor import Tensor, wrap
from .parts import parts_of
from .rules import gradient_step, node_for, plan_of, positions_of
from .simplify import Simplifier
from .steps import Step, are_plain, is_builtin, step_of

LEAST_OUT_OF_CACHE = 1 << 19  # Elements. On fewer, a second pass costs less than the loss of an epilogue.


def plain_mode(recorder: Callable[..., Any] | None = None) -> AbstractContextManager[None]:
    return changed_mode(recorder=recorder, grad_enabled=False, autocast=None, replay=None, refusals=None)


def plans_for(graph: Graph, wanted: Sequence[bool], roots: Sequence[Value]) -> tuple[dict[int, Plan], set[Value]]:
    """By position, the calls that lie between a wanted input and a root. And the values that have a gradient."""
    varying = {value for value, is_wanted in zip(graph.inputs, wanted, strict=True) if is_wanted}
    varying, plans = {value for value in varying if is_floating(value.dtype)}, {}
    for position, call in enumerate(graph.calls):
        ruled = {each for rule in call.op.rules for each in positions_of(rule.inputs, call)}
        plan = plan_of(call, [each in ruled and value in varying for each, value in enumerate(call.inputs)])
        if plan is not None:
            plans[position] = plan
            varying.update(value for value in call.outputs if is_floating(value.dtype))
    reached = varying.intersection(roots)
    for position, plan in reversed(list(plans.items())):
        if reached.isdisjoint(graph.calls[position].outputs):
            del plans[position]
        else:
            reached.update(_wanted_inputs(graph.calls[position], plan))
    return plans, varying


def _wanted_inputs(call: Call, plan: Plan) -> list[Value]:
    return [value for value, is_wanted in zip(call.inputs, plan.wanted, strict=True) if is_wanted]


def _part_of(call: Call, plan: Plan, rules: Sequence[Rule]) -> Plan:
    own = {position for rule in rules for position in positions_of(rule.inputs, call)}
    part = plan_of(call, [is_wanted and position in own for position, is_wanted in enumerate(plan.wanted)])
    assert part is not None
    return part


class Backward:
    """`seeds` has the gradient of each output of the graph, or None."""

    def __init__(
        self, graph: Graph, forward: Simplifier, by_products: Mapping[int, Value], slopes: Mapping[int, Value]
    ) -> None:
        self._graph, self._by_products, self._slopes = graph, by_products, slopes
        self.program = Simplifier(forward.same, forward.constants)
        self._totals: dict[Value, Value] = {}
        self._makers: dict[Value, Call] = {}

    def build(self, wanted: Sequence[bool], seeds: Sequence[Value | None]) -> Simplifier:
        graph = self._graph
        seeded = [(value, seed) for value, seed in zip(graph.outputs, seeds, strict=True) if seed is not None]
        plans, _ = plans_for(graph, wanted, [value for value, _ in seeded])
        self._makers = {value: graph.calls[position] for position in plans for value in graph.calls[position].outputs}
        last_use = {}
        for position in reversed(plans):
            last_use.update(dict.fromkeys(_wanted_inputs(graph.calls[position], plans[position]), position))
        final_after = collections.defaultdict(list)
        for index, value in enumerate(graph.inputs):
            if wanted[index]:
                final_after[last_use.get(value)].append(index)

        for value, seed in seeded:
            self._send(value, seed)
        self._deliver(final_after[None])
        for position in reversed(plans):
            if position in self._slopes:
                self._scale(graph.calls[position], self._slopes[position])
            else:
                self._differentiate(graph.calls[position], plans[position], self._by_products.get(position))
            self._deliver(final_after[position])
        return self.program

    def _deliver(self, indices: list[int]) -> None:
        for index in reversed(indices):
            total = self._totals.get(self._graph.inputs[index])
            self.program.add(Step(() if total is None else (total,), (), None, "deliver", delivers=index))

    def _send(self, value: Value, gradient: Value) -> None:
        if value in self._totals:
            total, term = wrap(self._totals[value]), wrap(gradient)
            [gradient] = self._recorded(lambda: [slots.add(total, term)])
        self._totals[value] = gradient

    def _scale(self, call: Call, slope: Value) -> None:
        if (pull := self._totals.pop(call.outputs[0], None)) is not None:
            self._send(call.inputs[0], *self._recorded(lambda: [wrap(pull) * wrap(slope)]))

    def _differentiate(self, call: Call, plan: Plan, by_products: Value | None) -> None:
        given = [self._totals.pop(value, None) for value in call.outputs]
        if all(pull is None for pull in given):
            return
        pulls = [pull or self._zeros(value) for pull, value in zip(given, call.outputs, strict=True)]
        op, on_host = call.op, call.outputs[0].place.is_cpu_place()
        has_kernel = op.backward_kernel is not None and (by_products is not None or not op._leaves_by_products)
        found: dict[int, Value | None] = {}
        has_kernel = has_kernel and on_host and kernels.enabled
        recorded = [rule for rule in plan.rules if not has_kernel or self._joins_a_loop(rule, pulls[0])]
        for rule in recorded:
            found |= self._by_rule(call, _part_of(call, plan, [rule]), pulls)
        if others := [rule for rule in plan.rules if rule not in recorded]:
            found |= self._at_run_time(call, _part_of(call, plan, others), pulls, by_products)
        for position, gradient in sorted(found.items()):
            if gradient is not None:
                self._send(call.inputs[position], gradient)

    def _joins_a_loop(self, rule: Rule, pull: Value) -> bool:
        """A bias's gradient is a sum of `pull`, which the loop that makes `pull` can take on its way."""
        is_large = pull.size >= LEAST_OUT_OF_CACHE
        return is_large and not rule.reads and any(step.formula and pull in step.outputs for step in self.program.steps)

    def _zeros(self, like: Value) -> Value:
        zeros: Value = self._recorded(lambda: [slots.full(like.shape, 0, like.dtype, like.place)])[0]
        return zeros

    def _by_rule(self, call: Call, plan: Plan, pulls: list[Value]) -> dict[int, Value | None]:
        positions = [position for position, is_wanted in enumerate(plan.wanted) if is_wanted]
        kernel, shape = plan.routes[0][1], call.inputs[positions[0]].shape
        has_kernel = kernel is not None and kernels.enabled and not is_half(pulls[0].dtype)
        if hasattr(kernel, "vector") and shape != pulls[0].shape:  # Its result would have to be summed.
            has_kernel = False
        # A device's kernels are found at run time.
        on_host = all(value.place.is_cpu_place() for value in (*call.inputs, *call.outputs))
        if has_kernel or not (on_host and is_builtin(call.op)):
            return self._at_run_time(call, plan, pulls, None)

        def apply_rule() -> list[Tensor | None]:
            edges: list[Any] = [(position, 0) if is_wanted else None for position, is_wanted in enumerate(plan.wanted)]
            results = node_for(plan, call, call.inputs, call.outputs[0]).backward(list(map(wrap, pulls)), edges)
            chosen = ((results[position], call.inputs[position]) for position in positions)
            return [None if result is None else slots.fit(result, *value.spec) for result, value in chosen]

        try:
            return dict(zip(positions, self._recorded(apply_rule), strict=True))
        except (AttributeError, TypeError, ValueError, RuntimeError):  # The rule needs values.
            return self._at_run_time(call, plan, pulls, None)

    def _at_run_time(
        self, call: Call, plan: Plan, pulls: list[Value], by_products: Value | None
    ) -> dict[int, Value | None]:
        step = gradient_step(call, plan, pulls, by_products)
        takes_views = getattr(call.op.backward_kernel, "takes_views", False) and are_plain(step.outputs)
        if takes_views and (parts := parts_of(_wanted_inputs(call, plan), self._makers)):
            self.program.add(step := parts.filled_by(step))
            self._send(parts.whole, step.outputs[0])
            return {}
        self.program.add(step)
        return dict(zip([each for each, is_wanted in enumerate(plan.wanted) if is_wanted], step.outputs, strict=True))

    def _recorded(self, function: Callable[[], list[Any]]) -> list[Any]:
        """Add the steps for a function of tensors, and return the values of its results."""
        calls: list[Call] = []

        def value_of(tensor: Tensor) -> Value:
            if isinstance(tensor._data, Value):
                return tensor._data
            constant = Value(Spec(tensor._data.shape, tensor._data.dtype), place_of(tensor._data))
            self.program.add_constant(constant, tensor._data)
            return constant

        def record(op: Op, tensors: Sequence[Tensor], attrs: dict[str, Any]) -> Value | list[Value]:
            inputs = tuple(map(value_of, tensors))
            specs = op.result_specs([value.spec for value in inputs], attrs)
            place = inputs[0].place if inputs else as_place(attrs.get("place"))
            outputs = [Value(spec, place) for spec in (specs if isinstance(specs, list) else [specs])]
            calls.append(Call(op, inputs, dict(attrs), tuple(outputs)))
            return outputs if isinstance(specs, list) else outputs[0]

        with plain_mode(record):
            results = [None if result is None else value_of(result) for result in function()]
        for call in calls:
            self.program.add(step_of(call))
        return results
