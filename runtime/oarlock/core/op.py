"""The one definition of an op, and the dispatch that runs or records it.

An op takes tensors by position and attributes by keyword. Its reference works on arrays, with their
library as `xp`. Its gradient rules work on tensors, so they can be recorded and differentiated in turn.
A native kernel is a faster route to either, and may decline any call by returning None.
"""

from __future__ import annotations

import contextvars
import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .dtypes import DType
from .graph import Edge, Node, Shape, Spec, any_write_since
from .mode import mode
from .place import Array, as_place, namespace_of
from .samples import Sample
from .tensor import Tensor, require_tensor, wrap

Kernel = Callable[..., Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

REGISTRY: dict[str, Op] = {}


class Kind(enum.Enum):
    """How an op's result depends on its inputs, which decides what it can be fused with."""

    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    VIEW = enum.auto()  # The result may share the first input's memory.
    OPAQUE = enum.auto()


class Effect(enum.Flag):
    """What an op does beside computing its result. Ops with effects keep their order, and all run."""

    NONE = 0
    RANDOM = enum.auto()


class _Kernels:
    def __init__(self) -> None:
        choice = os.environ.get("OARLOCK_KERNELS") or "native"
        if choice not in ("native", "reference"):
            raise ValueError(f"OARLOCK_KERNELS is {choice!r}. Set it to 'native' or 'reference', or unset it.")
        self.enabled = choice == "native"


kernels = _Kernels()

# Overflow and division by zero give inf and NaN in silence, as in Paddle. NumPy keeps that setting in a
# context variable, and entering a prepared context costs a tenth of `np.errstate`.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")
quiet_context = _quiet.copy


class Rule(NamedTuple):
    """The gradient for one input, or for several at once if `inputs` is a slice."""

    inputs: int | slice
    function: Callable[..., Any]
    reads: tuple[str, ...]
    reads_tensor: tuple[bool, ...]
    kernel: Kernel | None


class _Plan(NamedTuple):
    """What to run and to save, for one pattern of inputs that need a gradient."""

    rules: list[Rule]
    tensors: list[tuple[str, int | slice]]
    shapes: list[tuple[str, int]]
    saves_out: bool


class Op:
    """See the module's docstring, and `op` for the fields."""

    def __init__(
        self,
        reference: Callable[..., Any],
        infer: Callable[..., Spec | list[Spec]],
        kind: Kind,
        samples: Sequence[Sample],
        effects: Effect,
        kernel: Kernel | None,
    ) -> None:
        self.name = reference.__name__.lstrip("_")
        self.reference, self.infer, self.kind = reference, infer, kind
        self.samples, self.effects, self.kernel = samples, effects, kernel
        self.rules: list[Rule] = []
        self._is_view = kind is Kind.VIEW
        self._plans: dict[tuple[bool, ...], _Plan] = {}
        code = reference.__code__
        self._positions: dict[str, int | slice] = {
            name: position for position, name in enumerate(code.co_varnames[1 : code.co_argcount])
        }
        if code.co_flags & 0x04:  # It has *inputs.
            rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
            self._positions[rest] = slice(code.co_argcount - 1, None)

    def gradient(self, input_name: str, kernel: Kernel | None = None) -> Callable[[_Function], _Function]:
        """Declare the rule for one input. It may return a broadcast shape, or None for zeros.

        The rule's first parameter is the output's gradient. The names of the others say what to save: an
        input, `<input>_shape`, `out`, or an attribute. `kernel` takes the same as arrays, after an array
        to write the result into, or None.
        """

        def declare(function: _Function) -> _Function:
            reads = function.__code__.co_varnames[1 : function.__code__.co_argcount]
            reads_tensor = tuple(name == "out" or isinstance(self._positions.get(name), int) for name in reads)
            self.rules.append(Rule(self._positions[input_name], function, reads, reads_tensor, kernel))
            return function

        return declare

    def __call__(self, *inputs: Tensor, **attrs: Any) -> Any:
        """Run or record the op. The result is a tensor, or a list if the reference returns one."""
        arrays, stopped = [], []
        try:
            for tensor in inputs:
                arrays.append(tensor._data)
                stopped.append(tensor._stop_gradient)
        except AttributeError:
            require_tensor(tensor, self.name)
            raise
        recorder = mode.recorder
        result = self.run(arrays, attrs) if recorder is None else recorder(self, inputs, attrs)
        outputs = [wrap(part) for part in result] if type(result) is list else [wrap(result)]

        if False in stopped and mode.grad_enabled:
            self._join_graph(inputs, tuple(stopped), outputs, attrs)
        if self._is_view and recorder is None and namespace_of(result).may_share_memory(result, arrays[0]):
            inputs[0]._shared_version().admit(outputs[0])
        return outputs if type(result) is list else outputs[0]

    def run(self, arrays: Sequence[Array], attrs: dict[str, Any]) -> Any:
        """The result on plain arrays, by the kernel if it accepts them, or else by the reference."""
        on_host = bool(arrays) and type(arrays[0]) is np.ndarray
        try:
            if self.kernel is not None and on_host and kernels.enabled:
                result = quiet_context().run(self.kernel, *arrays, **attrs)
                if result is not None:
                    return result
            xp = np if on_host else namespace_of(arrays[0]) if arrays else as_place(None)._namespace
            result = quiet_context().run(self.reference, xp, *arrays, **attrs)
        except (ValueError, TypeError, IndexError) as error:
            # The shape rule is too slow to run on every call, but it explains a failure best.
            specs = [Spec(array.shape, array.dtype) for array in arrays]
            self.result_specs(specs, attrs)
            raise self._complaint(specs, error) from None
        return np.asarray(result) if isinstance(result, np.generic) else result

    def result_specs(self, inputs: Sequence[Spec], attrs: dict[str, Any]) -> Spec | list[Spec]:
        try:
            return self.infer(*inputs, **attrs)
        except (ValueError, TypeError, IndexError) as error:
            raise self._complaint(inputs, error) from None

    def _complaint(self, inputs: Sequence[Spec], error: Exception) -> Exception:
        kind = next(kind for kind in (IndexError, ValueError, TypeError) if isinstance(error, kind))
        return kind(f"{self.name}({', '.join(map(str, inputs))}): {error}")

    def _join_graph(
        self, inputs: Sequence[Tensor], stopped: tuple[bool, ...], outputs: list[Tensor], saved: dict[str, Any]
    ) -> None:
        plan = self._plans.get(stopped) or self._plan(stopped)
        if not plan.rules:
            return
        edges: list[Edge | None] = []
        for tensor in inputs:
            edges.append(None if tensor._stop_gradient else tensor._source())
        specs: list[tuple[Shape, DType]] = []
        node = OpNode(edges, specs)
        node.op, node.plan, node.saved = self, plan, saved
        for name, position in plan.tensors:
            saved[name] = inputs[position]
        for name, position in plan.shapes:
            saved[name] = inputs[position]._data.shape
        if plan.saves_out:
            saved["out"] = outputs[0].detach()  # The output itself would close a reference cycle.
        for index, output in enumerate(outputs):
            data = output._data
            specs.append((data.shape, data.dtype))
            if data.dtype.kind == "f":
                output._edge, output._stop_gradient = (node, index), False

    def _plan(self, stopped: tuple[bool, ...]) -> _Plan:
        def is_wanted(inputs: int | slice) -> bool:
            return not all(stopped[inputs] if isinstance(inputs, slice) else stopped[inputs : inputs + 1])

        rules = [rule for rule in self.rules if is_wanted(rule.inputs)]
        reads = {name for rule in rules for name in rule.reads}
        tensors = [(name, position) for name, position in self._positions.items() if name in reads]
        shapes = [
            (f"{name}_shape", position)
            for name, position in self._positions.items()
            if f"{name}_shape" in reads and isinstance(position, int)
        ]
        plan = self._plans[stopped] = _Plan(rules, tensors, shapes, "out" in reads)
        return plan

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def op(
    *,
    infer: Callable[..., Spec | list[Spec]],
    kind: Kind,
    samples: Sequence[Sample],
    effects: Effect = Effect.NONE,
    kernel: Kernel | None = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Define an op from its array reference, `reference(xp, *inputs, **attrs)`.

    `infer` takes the inputs' Specs and the attributes. It returns the result's Spec, or raises an error
    that says what is wrong with them. `kernel` takes the reference's arguments without `xp`.
    """

    def define(reference: Callable[..., Any]) -> Op:
        definition = Op(reference, infer, kind, samples, effects, kernel)
        if REGISTRY.setdefault(definition.name, definition) is not definition:
            raise ValueError(f"There is already an op named {definition.name}. Rename the new one.")
        return definition

    return define


class OpNode(Node):
    """One call of an op, with what its rules read."""

    __slots__ = ("op", "plan", "saved")

    op: Op
    plan: _Plan
    saved: dict[str, Any] | None

    def check(self) -> None:
        if self.saved is None:
            raise RuntimeError(
                f"Backward has already run through this {self.op.name}, and freed what it saved. "
                "Pass retain_graph=True to the earlier backward(), or run forward again. "
                "To carry a value into the next step without its history, detach() it."
            )
        if not any_write_since(self.made_at):
            return
        for name, value in self.saved.items():
            for tensor in value if type(value) is tuple else (value,):
                if isinstance(tensor, Tensor) and tensor._version and tensor._version.written_at > self.made_at:
                    raise RuntimeError(
                        f"The gradient of {self.op.name} needs its {name} ({tensor._spec()}), which was "
                        "changed in place after forward. Change a clone() of it instead, or run backward "
                        "before the change (an optimizer step is one)."
                    )

    def backward(
        self, gradients: Sequence[Tensor | None], edges: Sequence[Edge | None], vacancies: Mapping[Node, Array]
    ) -> Sequence[Tensor | None]:
        saved: Any = self.saved
        dy: Any = gradients[0] if len(gradients) == 1 else gradients
        differentiable = mode.grad_enabled
        if differentiable and self.plan.saves_out:
            out = saved["out"].detach()
            out._edge, out._stop_gradient = (self, 0), False
            saved = {**saved, "out": out}
        native = kernels.enabled and not differentiable and mode.recorder is None

        results: list[Tensor | None] = [None] * len(edges)
        for inputs, function, reads, reads_tensor, kernel in self.plan.rules:
            if type(inputs) is int:
                edge = edges[inputs]
                if edge is None:
                    continue
                if kernel is not None and native and type(dy._data) is np.ndarray:
                    arguments = [vacancies.get(edge[0]), dy._data]
                    for position, name in enumerate(reads):
                        arguments.append(saved[name]._data if reads_tensor[position] else saved[name])
                    array = kernel(*arguments)
                    if array is not None:
                        results[inputs] = wrap(array)
                        continue
            results[inputs] = function(dy, *[saved[name] for name in reads])
        return results

    def free(self) -> None:
        # As in Paddle, `w * 2` computed once may feed many passes: it holds nothing from its forward.
        plan = self.plan
        if len(self.edges) > 1 or plan.tensors or plan.shapes or plan.saves_out:
            self.saved = None
