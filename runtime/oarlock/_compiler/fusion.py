"""Turn groups of steps into loops, and loops into the epilogues of kernels."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from ..core.dtypes import float32
from ..core.ir import Value
from ..core.place import Array
from .formulas import Body, Lane, Total, shaped
from .loops import Loop
from .steps import Step, free_values

LEAST_WORK = 1 << 11  # Elements times steps. Less is not worth the time that compiling takes.


def is_worth_compiling(group: Sequence[Step]) -> bool:
    return group[0].formula is not None and len(group) * math.prod(group[0].domain) >= LEAST_WORK


def is_chain(group: Sequence[Step]) -> bool:
    """Whether it becomes a loop wherever it stands. A single step gains only as an epilogue."""
    return len(group) > 1 and is_worth_compiling(group)


def shared_values(groups: Sequence[Sequence[Step]], results: Iterable[Value]) -> set[Value]:
    """Those that must be in memory, because they are read outside the group that computes them."""
    return {*results, *(value for group in groups for value in free_values(group))}


def _loop_step(group: Sequence[Step], inputs: list[Value], numbers: Mapping[Value, float], shared: set[Value]) -> Step:
    body = Body()
    known: dict[Value, Lane | Total] = {value: body.read(k, value.dtype) for k, value in enumerate(inputs)}
    known |= {value: body.floats(number) for value, number in numbers.items()}
    for step in group:
        assert step.formula is not None
        lanes = [shaped(lane, value) for value in step.inputs if isinstance(lane := known[value], Lane)]
        known[step.outputs[0]] = step.formula(body, lanes)
    outputs = [step.outputs[0] for step in sorted(group, key=lambda step: step.reduces) if step.outputs[0] in shared]
    loop = Loop(group[0].domain, body, inputs, outputs, [known[value] for value in outputs])
    name = f"loop({', '.join(step.name for step in group)})"
    step = Step(tuple(inputs), tuple(outputs), loop, name, domain=loop.shape, instruction=loop.instruction)
    step.into = (None,) * len(outputs)
    return step


def fused(groups: Sequence[Sequence[Step]], results: Collection[Value], constants: Mapping[Value, Array]) -> list[Step]:
    shared = shared_values(groups, results)
    runs: list[list[Step]] = []  # Each is a step, and perhaps its epilogue.
    made_in: dict[Value, int] = {}

    def append(step: Step, run: int) -> None:
        runs.extend([] for _ in range(run + 1 - len(runs)))
        runs[run].append(step)
        made_in.update(dict.fromkeys(step.outputs, run))

    def lead_of(group: Sequence[Step], inputs: list[Value]) -> Value | None:
        """The input that is computed last, if its kernel can take the group as its epilogue."""
        last = max((made_in.get(value, -1) for value in inputs), default=-1)
        if last < 0 or not runs[last][-1].takes_epilogue or any(step.reduces for step in group):
            return None
        lead = runs[last][-1].outputs[0]
        is_alone = [value for value in inputs if made_in.get(value) == last] == [lead]
        return lead if is_alone and lead.spec == (group[0].domain, float32) else None

    for group in groups:
        if is_worth_compiling(group):
            free = free_values(group)
            numbers = {v: constants[v].item() for v in free if v in constants and v.size == 1 and v.dtype == float32}
            inputs = [value for value in free if value not in numbers]
            lead = lead_of(group, inputs)
            if lead is not None or is_chain(group):
                step = _loop_step(group, sorted(inputs, key=lambda value: value is not lead), numbers, shared)
                step.is_epilogue = lead is not None
                append(step, len(runs) if lead is None else made_in[lead])
                continue
        for step in group:
            append(step, len(runs))
    return [step for run in runs for step in run]
