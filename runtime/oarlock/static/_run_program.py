"""Programs, called from eager code."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ..core.dtypes import float32, is_half
from ..core.graph import Spec
from ..core.ir import Graph, Value
from ..core.lengths import Condition
from ..core.mode import kernels, mode, require_unrecorded
from ..core.place import as_place, common_place
from ..core.tensor import Tensor, require_tensor
from ._binding import bind, needed, solve
from ._cache import Recent
from ._plan import Plan
from ._program import Program, calls_of
from ._rewriting import for_test, under_auto_cast


class OpenPlan:
    """A Plan for each set of shapes that a graph with open axes is called with. One that `casts` follows auto_cast."""

    def __init__(
        self, graph: Graph, written: Sequence[int], conditions: Mapping[Condition, str], casts: bool = False
    ) -> None:
        self.graph, self.written, self.conditions, self._casts = graph, written, conditions, casts
        self._plans: Recent[Plan] = Recent()

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        require_unrecorded("runs a Program")
        tracked = [mode.grad_enabled and not tensor._stop_gradient for tensor in inputs]
        policy: Any = mode.autocast if self._casts else None
        looks = [(type(x._data), x._data.shape, x._data.dtype) for x in inputs]
        key: Any = kernels.enabled, policy and policy.key, *tracked, *looks
        return self._plans.fetch(key, lambda: Plan(self.bound(inputs), self.written, tracked))(inputs)

    def bound(self, inputs: Sequence[Tensor]) -> Graph:
        place = common_place([tensor._data for tensor in inputs], "The program") if inputs else as_place(None)
        given = {value: tensor._spec() for value, tensor in zip(self.graph.inputs, inputs, strict=True)}
        if not self._casts or mode.autocast is None:
            return bind(self.graph, solve(given, self.conditions), place)
        # An input may have 16 bits where the graph has 32, since that is what auto_cast makes of earlier ops.
        wide = {v: Spec(s.shape, float32) for v, s in given.items() if v.dtype == float32 and is_half(s.dtype)}
        graph = bind(self.graph, solve(given | wide, self.conditions), place)
        return under_auto_cast(graph, list(given.values()), self.written)


_plans: Recent[tuple[Hashable, OpenPlan]] = Recent()


def run_program(
    program: Program,
    inputs: Mapping[Tensor | str, Tensor],
    outputs: Sequence[Tensor | str],
    parameters: Mapping[Tensor | str, Tensor] | None = None,
    *,
    start_op_index: int = 0,
    end_op_index: int | None = None,
    is_test: bool = False,
    program_id: Hashable = None,
) -> list[Tensor]:
    """Compile and run a Program, or a range of its ops, as one step of the eager graph. Returns the `outputs`.

    `inputs` gives a tensor for each value that the range reads and does not compute, by that value or its name. The
    Program's own parameters serve unless `parameters` has others for them. Gradients flow to both. `is_test` runs the
    ops as `clone(for_test=True)` has them. Under `auto_cast` they are cast as eager ops are. Plans are cached under
    `program_id`, by default the Program's own.
    """
    if not isinstance(program, Program) or not isinstance(inputs, Mapping) or not isinstance(outputs, list | tuple):
        raise TypeError("run_program takes a Program, a dict of its inputs, and a list of its outputs.")
    span = start_op_index, program.num_ops() if end_op_index is None else end_op_index
    if not 0 <= span[0] <= span[1] <= program.num_ops():
        raise ValueError(f"The ops from {span[0]} up to {span[1]} are not among this Program's {program.num_ops()}.")
    pairs = [*inputs.items(), *(parameters or {}).items()]
    given = {program._value(key, "run_program"): require_tensor(tensor, "run_program") for key, tensor in pairs}
    results = [program._value(each, "outputs") for each in outputs]

    key = program.program_id if program_id is None else program_id, span, is_test, tuple(given), tuple(results)
    if key in _plans and _plans[key][0] != program.program_id:
        del _plans[key]
    _, plan = _plans.fetch(key, lambda: (program.program_id, _cut(program, span, list(given), results, is_test)))
    captured = program._recorder.captured
    return plan([given[value] if value in given else captured[value] for value in plan.graph.inputs])


def _cut(program: Program, span: tuple[int, int], given: list[Value], results: list[Value], is_test: bool) -> OpenPlan:
    operations = program._operations[slice(*span)]
    if not is_test and any(operation._optimizer for operation in operations):
        raise ValueError("run_program cannot step an optimizer. End the range before it, or use an Executor.")
    calls = calls_of(operations)
    made = {value for call in calls for value in call.outputs}
    if inside := [value for value in given if value in made]:
        raise ValueError(f"The input {inside[0].spec} is computed in this range. Start the range after its op.")
    written = {old: new for old, new in program._recorder.written.items() if new in made}
    if is_test:
        calls, written = for_test(calls, written)
    graph = needed(calls, [*results, *written.values()])
    inputs = list(dict.fromkeys([*given, *graph.inputs, *written]))
    for value in inputs:
        if value not in given and value not in program._recorder.captured:
            shown = repr(value.name) if value.name else f"a {value.spec} from outside the range"
            raise ValueError(f"run_program needs {shown}, which is not among its inputs.")
    positions = list(map(inputs.index, written))
    return OpenPlan(graph._replace(inputs=inputs), positions, dict(program._conditions), casts=True)
