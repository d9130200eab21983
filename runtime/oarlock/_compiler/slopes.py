"""Work out a costly activation's slope in forward, and keep that in the place of its input.

Value and slope share most of their arithmetic, as GELU's share the normal tail, so one loop gives both for little more
than the price of one. Backward is left with a product.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from ..core.ir import Call, Graph
from ..core.op import Kind
from ..core.op_plan import Plan
from .formulas import Body, Lane, Total
from .fusion import is_worth_compiling
from .rules import gradient_step
from .steps import Step


def _slope_step(call: Call, plan: Plan) -> Step | None:
    kernel = plan.routes[0][1]
    if len(call.inputs) != 1 or plan.saves_out or getattr(kernel, "cost", 1) == 1:
        return None
    gradient = gradient_step(call, plan, call.outputs, None)
    if (formula := gradient.formula) is None:
        return None

    def slope(body: Body, lanes: Sequence[Lane]) -> Lane | Total:
        return formula(body, [body.floats(1), *lanes])

    def run(x: np.ndarray) -> list[np.ndarray]:
        slopes: list[np.ndarray] = gradient.run(np.ones_like(x), x, into=[None])
        return slopes

    step = Step(call.inputs, gradient.outputs, run, f"{call.op.name} slope").with_formula(slope)
    return step if is_worth_compiling([step]) else None


def slope_steps(graph: Graph, plans: Mapping[int, Plan]) -> dict[int, Step]:
    """By the position of the call. Only for those that stand alone between kernels, where no more bytes are kept."""
    makers = {value: position for position, call in enumerate(graph.calls) for value in call.outputs}
    readers = collections.defaultdict(list)
    for call in graph.calls:
        for value in call.inputs:
            readers[value].append(call.op.kind)

    def stands_alone(call: Call) -> bool:
        x, y = call.inputs[0], call.outputs[0]
        if x not in makers or x in graph.outputs or len(readers[x]) > 1:
            return False
        is_kept_anyway = makers[x] in plans and plans[makers[x]].saves_out
        is_between_kernels = graph.calls[makers[x]].op.kind is Kind.OPAQUE and {*readers[y]} <= {Kind.OPAQUE, Kind.VIEW}
        return is_between_kernels and not is_kept_anyway

    calls = {position: graph.calls[position] for position in plans}
    return {
        position: step
        for position, call in calls.items()
        if call.op.kind is Kind.ELEMENTWISE and stands_alone(call) and (step := _slope_step(call, plans[position]))
    }
