"""What the passes work on: steps, each a function of plain arrays with what a pass may ask about it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.dtypes import is_half
from ..core.graph import Shape, Spec
from ..core.ir import Call, Value
from ..core.mode import kernels
from ..core.op import REGISTRY, Effect, Kind, Op
from ..core.place import CPU, Array, Place
from ..kernels.tapes import Instruction
from .formulas import Formula, domain_of, formula_of


@dataclasses.dataclass(eq=False)
class Step:
    """`run(*arrays)` gives a list, or the only output. Outputs have memory of their own, unless it is a view."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    run: Any
    name: str
    key: Hashable = None  # Steps with equal keys and inputs give equal results. None is equal to no other.
    has_effects: bool = False
    is_view: bool = False
    formula: Formula | None = None
    domain: Shape = ()  # What a loop for the formula goes over.
    reduces: bool = False
    # Unless None, `run` takes it as a keyword: for each output, memory that it may use.
    into: tuple[Value | None, ...] | None = None
    takes_epilogue: bool = False  # Whether `run` takes that keyword, for its first output.
    is_epilogue: bool = False  # Of the step before it.
    instruction: Callable[[Sequence[Value], Sequence[Value]], Instruction | None] | None = None  # From outputs, inputs.
    delivers: int | None = None  # It hands its input, if any, to the caller as the gradient of this input of the graph.

    def reading(self, replaced: Mapping[Value, Value]) -> Step:
        return dataclasses.replace(self, inputs=tuple(replaced.get(value, value) for value in self.inputs))

    def with_formula(self, formula: Formula | None) -> Step:
        if formula is not None and len(self.outputs) == 1 and kernels.enabled:
            domain = domain_of(formula, self.inputs, self.outputs[0], self.reduces)
            if domain is not None:
                self.formula, self.domain = formula, domain
        return self


def is_builtin(op: Op) -> bool:
    """A user's op may do anything, so each call of it runs, and so does each of its rules."""
    return REGISTRY.get(op.name) is op


def are_plain(values: Iterable[Value]) -> bool:
    """Whether the host's kernels and references can take them as they are."""
    return all(value.place.is_cpu_place() and not is_half(value.dtype) for value in values)


@functools.cache
def takes_epilogue(kernel: Callable[..., Any]) -> bool:
    return "epilogue" in inspect.signature(kernel).parameters


def frozen(attribute: Any) -> Hashable:
    """Equal only for attributes that mean the same, which 1, 1.0 and True, or 0.0 and -0.0, do not."""
    if isinstance(attribute, dict):
        return tuple((name, frozen(attribute[name])) for name in sorted(attribute))
    if isinstance(attribute, tuple | list):
        return type(attribute), *map(frozen, attribute)
    if isinstance(attribute, slice):
        return slice, frozen((attribute.start, attribute.stop, attribute.step))
    if isinstance(attribute, int | float | str | np.dtype | Place):
        return type(attribute).__name__, repr(attribute)
    return id(attribute)


def _runner(op: Op, attrs: dict[str, Any], is_plain: bool) -> Callable[..., Any]:
    kernel = op.kernel and functools.partial(op.kernel, **attrs) if attrs else op.kernel

    def by_kernel(*arrays: Array, **extras: Any) -> Any:
        result = kernel(*arrays, **extras)  # type: ignore[misc]
        return op._compute(np, None, arrays, attrs) if result is None else result

    def anywhere(*arrays: Array, **extras: Any) -> Any:
        return op._run_anywhere(op.kernel and functools.partial(op.kernel, **extras), arrays, attrs)

    if not is_plain:
        return anywhere
    return by_kernel if kernel and kernels.enabled else lambda *arrays: op._compute(np, None, arrays, attrs)


def step_of(call: Call, keeps_by_products: bool = False) -> Step:
    """With `keeps_by_products`, the dict of them is a last output."""
    op, attrs, is_plain = call.op, dict(call.attrs), are_plain((*call.inputs, *call.outputs))
    run, has_effects = _runner(op, attrs, is_plain), op.effects is not Effect.NONE or not is_builtin(op)
    step = Step(call.inputs, call.outputs, run, op.name, has_effects=has_effects, is_view=op.kind is Kind.VIEW)
    step.key = None if has_effects else (op, frozen(attrs), keeps_by_products)
    step.takes_epilogue = is_plain and kernels.enabled and op.kernel is not None and takes_epilogue(op.kernel)
    step.reduces = op.kind is Kind.REDUCTION
    if not keeps_by_products:
        if is_plain and kernels.enabled and (instruction := getattr(op.kernel, "instruction", None)):
            step.instruction = lambda outputs, inputs: instruction(*outputs, *inputs, **attrs)
        return step.with_formula(formula_of(op, attrs))

    def keeping(*arrays: Array, **extras: Any) -> list[Any]:
        by_products: dict[str, Any] = {}
        result = run(*arrays, by_products=by_products, **extras)
        return [*result, by_products] if type(result) is list else [result, by_products]

    step.run, step.outputs = keeping, (*call.outputs, placeholder())
    return step


def after_leader(step: Step, call: Call, by_products: Value) -> Step:
    """The step for a call whose op has a shortcut from these by-products."""
    assert call.op.shortcut is not None
    kernel, run = functools.partial(call.op.shortcut[1], **call.attrs), step.run

    def following(kept: dict[str, Any], *arrays: Array) -> Any:
        result = kernel(kept, *arrays) if kept else None
        return run(*arrays) if result is None else result

    return dataclasses.replace(step, inputs=(by_products, *step.inputs), run=following, instruction=None)


def placeholder() -> Value:
    """For something that is no array."""
    return Value(Spec((0,), np.dtype(object)), CPU)


def is_placeholder(value: Value) -> bool:
    return bool(value.dtype == object)


def copy_of(value: Value) -> Step:
    return Step((value,), (Value(value.spec, value.place),), lambda array: array.copy(order="K"), "copy")


def live(steps: Sequence[Step], results: Iterable[Value]) -> list[Step]:
    """The steps that lead to a result, a delivery or an effect."""
    wanted, kept = set(results), []
    for step in reversed(steps):
        if step.has_effects or step.delivers is not None or not wanted.isdisjoint(step.outputs):
            wanted.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def free_values(steps: Sequence[Step]) -> list[Value]:
    """Those that the steps read and do not compute."""
    made = {value for step in steps for value in step.outputs}
    return list(dict.fromkeys(value for step in steps for value in step.inputs if value not in made))
