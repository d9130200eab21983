"""The one definition of an op, and the dispatch that runs or records it.

An op takes tensors by position and attributes by keyword. Its reference works on arrays, with their
library as `xp`. Its gradient rules work on tensors, so they can be recorded and differentiated in turn.
A native kernel is a faster route to either, and may decline any call by returning None.

Only views and a device's kernels see 16-bit floats. Otherwise dispatch widens them to float32, and rounds the result.
"""

from __future__ import annotations

import contextvars
import enum
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from .dtypes import DType, float32, is_half
from .graph import Spec
from .ir import Value
from .mode import Unrecordable, caller_line, kernels, mode
from .op_code import write_out
from .op_plan import Kernel, Plan, Rule, pattern_of
from .place import Array, Namespace, as_place, common_place, namespace_of
from .samples import Sample
from .tensor import Tensor, require_tensor, wrap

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
    COLLECTIVE = enum.auto()  # Other ranks wait in its rule, so that runs even where no gradient arrives.


class Precision(enum.Enum):
    """The floating type that an op runs in under `amp.auto_cast`."""

    FOLLOW = enum.auto()  # That of its widest input.
    LOW = enum.auto()  # 16 bits: products.
    FULL = enum.auto()  # float32 at level O1: what overflows or sums many terms.
    KEEP = enum.auto()  # Its inputs are never cast.


# Overflow and division by zero give inf and NaN in silence, as in Paddle. NumPy keeps that setting in a
# context variable, and entering a prepared context costs a tenth of `np.errstate`.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")
quiet_context = _quiet.copy
[(NUMPY_ERRORS, QUIET)] = _quiet.items()  # To set directly, where a user's code must see its own context.


class Plans(dict[int, Plan | None]):
    """By the pattern of the inputs. None means that no gradient is wanted."""

    def __init__(self, op: Op) -> None:
        self._op = op

    def __missing__(self, pattern: int) -> Plan | None:
        wanted = [digit == "1" for digit in f"{pattern:b}"[1:]]

        def is_wanted(inputs: int | slice) -> bool:
            return any(wanted[inputs] if isinstance(inputs, slice) else wanted[inputs : inputs + 1])

        rules = [rule for rule in self._op.rules if is_wanted(rule.inputs)]
        plan = Plan(self._op, rules, wanted) if rules else None
        if plan is not None:
            write_out(plan)
        self[pattern] = plan
        return plan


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
        backward_kernel: Kernel | None = None,
    ) -> None:
        self.name = reference.__name__.lstrip("_")
        self.reference, self.infer, self.kind = reference, infer, kind
        self.samples, self.effects, self.precision, self.kernel = samples, effects, precision, kernel
        self.backward_kernel = backward_kernel
        parameters = inspect.signature(backward_kernel).parameters.values() if backward_kernel else ()
        self.backward_reads = tuple(each.name for each in parameters if each.kind is not each.KEYWORD_ONLY)[3:]
        self.shortcut: tuple[Op, Kernel] | None = None
        self._leaves_by_products = "by_products" in self.backward_reads
        self.rules: list[Rule] = []
        self._is_view = kind is Kind.VIEW
        self._plans = Plans(self)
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
            name = f"{self.name}.{input_name}"
            self.rules.append(Rule(self._positions[input_name], function, reads, kernel, name))
            return function

        return declare

    def follows(self, leader: Op, kernel: Kernel) -> None:
        """Declare a faster route for compiled graphs, after a call of `leader` on the same first input.

        The calls must agree in the attributes that they share. `kernel` takes the leader's by-products and then this
        op's own arguments, and may decline.
        """
        self.shortcut = leader, kernel

    def __call__(self, *inputs: Tensor, **attrs: Any) -> Any:
        """Run or record the op. The result is a tensor, or a list if the reference returns one."""
        now = mode.__dict__  # Each attribute of a thread's own costs three lookups in a dict.
        if now["replay"] is not None:
            now["replay"](self, inputs)
        if now["autocast"] is not None:
            inputs = tuple(now["autocast"](self, [require_tensor(tensor, self.name) for tensor in inputs]))
        arrays, pattern, is_plain = [], 1, bool(inputs)
        try:
            for tensor in inputs:
                array = tensor._data
                arrays.append(array)
                pattern += pattern if tensor._stop_gradient else pattern + 1  # As in `pattern_of`.
                if type(array) is not ndarray or array.itemsize == 2:
                    is_plain = False
        except AttributeError:
            require_tensor(tensor, self.name)
            raise
        plan = self._plans[pattern] if now["grad_enabled"] else None
        kernel, recorder = self.kernel, now["recorder"]
        by_products: dict[str, Any] | None = None
        if self._leaves_by_products and plan is not None and kernel is not None:
            by_products = {}
            kernel = functools.partial(kernel, by_products=by_products)

        if recorder is not None:
            result = recorder(self, inputs, attrs)
        elif is_plain:
            result = self._compute(np, kernel, arrays, attrs)
        else:
            result = self._run_anywhere(kernel, arrays, attrs)

        if type(result) is list:
            return self._several(result, inputs, plan, attrs, by_products)
        output = wrap(result)
        if self._is_view and recorder is None and _overlap(result, arrays[0]):
            version = inputs[0]._shared_version()
            version.admit(output)
            if self.rules and now["grad_enabled"]:
                version.note_view(output, inputs[0], self, attrs.copy())
        if plan is not None:
            plan.join(inputs, output, attrs, by_products)
        return output

    def _several(
        self, results: list[Array], inputs: Sequence[Tensor], plan: Plan | None, attrs: dict[str, Any], by_products: Any
    ) -> list[Tensor]:
        outputs = list(map(wrap, results))
        if self._is_view and mode.recorder is None and _overlap(results[0], inputs[0]._data):
            version = inputs[0]._shared_version()
            for output in outputs:
                version.admit(output)
        if plan is not None:
            plan.join(inputs, outputs[0], attrs, by_products).add_outputs(outputs[1:])
        return outputs

    def lend_history(self, inputs: Sequence[Tensor], output: Tensor, attrs: dict[str, Any]) -> None:
        """Give `output` the history that this call would have, without computing anything."""
        if plan := self._plans[pattern_of(inputs)]:
            plan.join(inputs, output, attrs, None)

    def run(self, arrays: Sequence[Array], attrs: dict[str, Any]) -> Any:
        """The result on plain arrays, by the kernel if it accepts them, or else by the reference."""
        return self._run_anywhere(self.kernel, arrays, attrs)

    def _run_anywhere(self, kernel: Kernel | None, arrays: Sequence[Array], attrs: dict[str, Any]) -> Any:
        """Also for 16-bit floats, other places, and ops without inputs, which have a `place` attribute."""
        if Value in map(type, arrays):
            raise Unrecordable(
                f"{self.name} got a tensor without values, which was made while a Program was recorded or a function "
                "traced. Use it in static mode, or return it from that function."
            )
        place = common_place(arrays, self.name) if arrays else as_place(attrs.get("place"))
        xp = place._namespace
        kernel = kernel if xp is np else place._kernels.get(self.name)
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
                run = quiet_context().run
                result = run(kernel, *arrays, **attrs) if attrs else run(kernel, *arrays)
                if result is not None:
                    return result
            result = quiet_context().run(self.reference, xp, *arrays, **attrs)
        except (ValueError, TypeError, IndexError) as error:
            # The shape rule is too slow to run on every call, but it explains a failure best.
            if self.infer is not depends_on_values:
                self.result_specs(_specs_of(arrays), attrs)
            raise self._complaint(_specs_of(arrays), error) from None
        if type(result) is ndarray:
            return result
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
    raise Unrecordable(f"{caller_line()} makes a tensor whose shape depends on values, which a graph cannot do.")


def op(
    *,
    infer: Callable[..., Spec | list[Spec]],
    kind: Kind,
    samples: Sequence[Sample],
    effects: Effect = Effect.NONE,
    precision: Precision = Precision.FOLLOW,
    kernel: Kernel | None = None,
    backward_kernel: Kernel | None = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Define an op from its array reference, `reference(xp, *inputs, **attrs)`.

    `infer` takes the inputs' Specs and the attributes. It returns the result's Spec, or raises an error
    that says what is wrong with them. `kernel` takes the reference's arguments without `xp`.

    `backward_kernel(wanted, into, dy, ...)` gives all gradients at once, an array or None for each input. None
    leaves that input to its rule. `wanted` and `into` have an entry for each input: whether it needs a gradient, and
    an array to write that into, or None. Further parameters are named as a rule's, and an input that no wanted rule
    reads is None. If one is `by_products`, then `kernel` gets a dict of that name to fill whenever a gradient will be
    wanted, and the backward kernel is skipped if it stays empty.
    """

    def define(reference: Callable[..., Any]) -> Op:
        definition = Op(reference, infer, kind, samples, effects, precision, kernel, backward_kernel)
        if REGISTRY.setdefault(definition.name, definition) is not definition:
            raise ValueError(f"There is already an op named {definition.name}. Rename the new one.")
        return definition

    return define
