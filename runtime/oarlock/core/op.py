"""The one definition of an op, and the dispatch that runs or records it.

An op takes tensors by position and attributes by keyword. Its reference works on arrays, with their
library as `xp`. Its gradient rules work on tensors, so they can be recorded and differentiated in turn.
A native kernel is a faster route to either, and may decline any call by returning None.

Only views and a device's kernels see 16-bit floats. Otherwise dispatch widens them to float32, and rounds the result.
"""

from __future__ import annotations

import contextvars
import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from .dtypes import DType, float32, is_half
from .graph import Edge, Node, Shape, Spec, any_write_since
from .mode import mode
from .place import Array, Namespace, as_place, common_place, namespace_of, place_of
from .samples import Sample
from .tensor import Tensor, attached, require_tensor, wrap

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


class Precision(enum.Enum):
    """The floating type that an op runs in under `amp.auto_cast`."""

    FOLLOW = enum.auto()  # That of its widest input.
    LOW = enum.auto()  # 16 bits: products.
    FULL = enum.auto()  # float32 at level O1: what overflows or sums many terms.
    KEEP = enum.auto()  # Its inputs are never cast.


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
    name: str  # `<op>.<input>`.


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
        precision: Precision,
        kernel: Kernel | None,
    ) -> None:
        self.name = reference.__name__.lstrip("_")
        self.reference, self.infer, self.kind = reference, infer, kind
        self.samples, self.effects, self.precision, self.kernel = samples, effects, precision, kernel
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
            name = f"{self.name}.{input_name}"
            self.rules.append(Rule(self._positions[input_name], function, reads, reads_tensor, kernel, name))
            return function

        return declare

    def __call__(self, *inputs: Tensor, **attrs: Any) -> Any:
        """Run or record the op. The result is a tensor, or a list if the reference returns one."""
        if mode.replay is not None:
            mode.replay(self, inputs)
        if mode.autocast is not None:
            inputs = tuple(mode.autocast(self, [require_tensor(tensor, self.name) for tensor in inputs]))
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

        if self._is_view and recorder is None and _overlap(outputs[0]._data, arrays[0]):
            version = inputs[0]._shared_version()
            for output in outputs:
                version.admit(output)
            if mode.grad_enabled and self.rules and type(result) is not list:
                version.note_view(outputs[0], inputs[0], self, attrs.copy())
        if False in stopped and mode.grad_enabled:
            self._join_graph(inputs, tuple(stopped), outputs, attrs)
        return outputs if type(result) is list else outputs[0]

    def run(self, arrays: Sequence[Array], attrs: dict[str, Any]) -> Any:
        """The result on plain arrays, by the kernel if it accepts them, or else by the reference."""
        for array in arrays:
            if type(array) is not np.ndarray or array.dtype.char in "eE":
                return self._run_anywhere(arrays, attrs)
        if not arrays:
            return self._run_anywhere(arrays, attrs)
        return self._compute(np, self.kernel, arrays, attrs)

    def _run_anywhere(self, arrays: Sequence[Array], attrs: dict[str, Any]) -> Any:
        """For 16-bit floats, other places, and ops without inputs, which have a `place` attribute."""
        place = common_place(arrays, self.name) if arrays else as_place(attrs.get("place"))
        xp = place._namespace
        kernel = self.kernel if xp is np else place._kernels.get(self.name)
        if self._is_view or not any(is_half(array.dtype) for array in arrays):
            return self._compute(xp, kernel, arrays, attrs)
        specs = None if self.infer is depends_on_values else self.result_specs(_specs_of(arrays), attrs)
        if xp is not np and kernel and kernels.enabled and (result := kernel(*arrays, **attrs)) is not None:
            return result
        wide = [array.astype(float32) if is_half(array.dtype) else array for array in arrays]
        result = self._compute(xp, kernel, wide, attrs)
        if specs is None:
            return result
        if isinstance(specs, list):
            return [_rounded(part, spec.dtype) for part, spec in zip(result, specs, strict=True)]
        return _rounded(result, specs.dtype)

    def _compute(self, xp: Namespace, kernel: Kernel | None, arrays: Sequence[Array], attrs: dict[str, Any]) -> Any:
        try:
            if kernel is not None and kernels.enabled:
                result = quiet_context().run(kernel, *arrays, **attrs)
                if result is not None:
                    return result
            result = quiet_context().run(self.reference, xp, *arrays, **attrs)
        except (ValueError, TypeError, IndexError) as error:
            # The shape rule is too slow to run on every call, but it explains a failure best.
            if self.infer is not depends_on_values:
                self.result_specs(_specs_of(arrays), attrs)
            raise self._complaint(_specs_of(arrays), error) from None
        if type(result) is list:
            return [np.asarray(part) if isinstance(part, np.generic) else part for part in result]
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
            if data.dtype.kind in "fV":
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


def _overlap(first: Array, second: Array) -> bool:
    return type(first) is type(second) and namespace_of(first).may_share_memory(first, second)


def _specs_of(arrays: Sequence[Array]) -> list[Spec]:
    return [Spec(array.shape, array.dtype) for array in arrays]


def _rounded(array: Array, dtype: DType) -> Array:
    return quiet_context().run(array.astype, dtype, copy=False)


def depends_on_values(*_: Spec, **__: Any) -> Spec:
    """The shape rule of an op such as `nonzero`. Such an op gives positions, not floats."""
    raise ValueError("the result's shape depends on the values, so it cannot be recorded.")


def op(
    *,
    infer: Callable[..., Spec | list[Spec]],
    kind: Kind,
    samples: Sequence[Sample],
    effects: Effect = Effect.NONE,
    precision: Precision = Precision.FOLLOW,
    kernel: Kernel | None = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Define an op from its array reference, `reference(xp, *inputs, **attrs)`.

    `infer` takes the inputs' Specs and the attributes. It returns the result's Spec, or raises an error
    that says what is wrong with them. `kernel` takes the reference's arguments without `xp`.
    """

    def define(reference: Callable[..., Any]) -> Op:
        definition = Op(reference, infer, kind, samples, effects, precision, kernel)
        if REGISTRY.setdefault(definition.name, definition) is not definition:
            raise ValueError(f"There is already an op named {definition.name}. Rename the new one.")
        return definition

    return define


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


class OpNode(Node):
    """One call of an op, with what its rules read."""

    __slots__ = ("op", "plan", "saved")

    op: Op
    plan: _Plan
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
        differentiable = mode.grad_enabled
        if differentiable:
            saved = self._with_histories(saved)
        native = kernels.enabled and not differentiable and mode.recorder is None and len(gradients) == 1
        on_device = None
        if native and type(dy._data) is not np.ndarray:
            on_device = place_of(dy._data)._kernels
        elif native:
            native = dy._data.dtype.char in "fd"

        results: list[Tensor | None] = [None] * len(edges)
        for inputs, function, reads, reads_tensor, kernel, rule_name in self.plan.rules:
            if type(inputs) is int:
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
            results[inputs] = function(dy, *[saved[name] for name in reads])
        return results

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
        if len(self.edges) > 1 or plan.tensors or plan.shapes or plan.saves_out:
            self.saved = None
