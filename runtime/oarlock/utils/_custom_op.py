"""A user's op: the same definition as a built-in one, with its mistakes caught early."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..core.dtypes import as_dtype, float32, is_half
from ..core.graph import Spec
from ..core.nested import map_tensors
from ..core.op import Effect, Kind, Op, Precision, quiet_context
from ..core.place import Array, Namespace
from ..core.tensor import Tensor
from ..ops.casting import clone

_Function = TypeVar("_Function", bound=Callable[..., Any])

DEFINED: dict[str, CustomOp] = {}


class CustomOp:
    """What `define_op` returns. Call it with tensors by position and attributes by keyword."""

    def __init__(self, reference: Callable[..., Any], infer: Callable[..., Any] | None) -> None:
        functools.update_wrapper(self, reference)
        self.name = reference.__name__
        self._reference, self._infer = reference, infer
        signature = inspect.signature(reference)
        if list(signature.parameters)[:1] != ["xp"]:
            raise TypeError(f"An op's first parameter is its array library: write def {self.name}(xp, x, ...).")
        self.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        self._op = Op(reference, self._specs, Kind.OPAQUE, (), Effect.NONE, Precision.FOLLOW, None)
        self._op.reference, self._op.name = self._run, f"{self.name} (custom)"  # So no built-in's kernel is taken.
        self._attributes = [name for name in self.__signature__.parameters if name not in self._op._positions]
        self._reads: set[str] = set()
        for name in self._op._positions:
            self._op.gradient(name)(self._missing_rule(name))

    def __call__(self, *inputs: Tensor, **attrs: Any) -> Any:
        bound = self.__signature__.bind(*inputs, **attrs)
        bound.apply_defaults()  # Rules read attributes by name, also those that were left out.
        given = list(bound.args)
        while given and given[-1] is None:
            given.pop()
        if len(given) < len(bound.args) and self._reads & set(list(self._op._positions)[len(given) :]):
            raise TypeError(f"A gradient of {self.name} takes an input that was left out. Pass a tensor for each.")
        return self._op(*given, **bound.kwargs)

    def gradient(self, input_name: str) -> Callable[[_Function], _Function]:
        """Declare the gradient for one input, as a function of tensors.

        Its first parameter is the result's gradient, or a list of them for several results. The names of the others
        say what it gets: an input, `<input>_shape`, an attribute, or `out` for the first result. It may return a
        shape that the input was broadcast to, or None for zeros.
        """
        inputs = self._op._positions
        if input_name not in inputs:
            raise ValueError(f"{self.name} has no input {input_name!r}. Its inputs are: {', '.join(inputs)}.")
        shapes = [f"{name}_shape" for name, position in inputs.items() if isinstance(position, int)]
        readable = [*inputs, *shapes, *self._attributes, "out"]

        def declare(function: _Function) -> _Function:
            for name in list(inspect.signature(function).parameters)[1:]:
                if name not in readable:
                    raise TypeError(f"A gradient of {self.name} can take {', '.join(readable)}, but not {name}.")
            self._reads.update(name.removesuffix("_shape") for name in inspect.signature(function).parameters)
            self._op.gradient(input_name)(function)
            *others, rule = self._op.rules
            checked = rule._replace(function=functools.partial(self._apply_rule, function, input_name))
            self._op.rules = [*(other for other in others if other.inputs != rule.inputs), checked]
            self._op._plans.clear()
            return function

        return declare

    def _apply_rule(self, function: Callable[..., Any], input_name: str, dy: Any, *saved: Any) -> Any:
        result = function(map_tensors(clone, dy), *saved)  # Other edges may share `dy`.
        if not all(isinstance(part, Tensor | None) for part in (result if type(result) is list else [result])):
            raise TypeError(
                f"The gradient of {self.name} for {input_name} must be a tensor, not {type(result).__name__}."
            )
        return result

    def _missing_rule(self, input_name: str) -> Callable[[Tensor], None]:
        def rule(_dy: Tensor) -> None:
            raise NotImplementedError(
                f"{self.name} has no gradient for {input_name}. Declare one with "
                f'@{self.name}.gradient("{input_name}"), or detach() that input.'
            )

        return rule

    def _run(self, xp: Namespace, *arrays: Array, **attrs: Any) -> Array | list[Array]:
        def owned(value: object) -> Array:
            array = xp.asarray(value)
            as_dtype(array.dtype)
            return array.copy() if any(xp.may_share_memory(array, given) for given in arrays) else array

        result = self._reference(xp, *arrays, **attrs)
        return [owned(part) for part in result] if isinstance(result, list | tuple) else owned(result)

    def _specs(self, *inputs: Spec, **attrs: Any) -> Spec | list[Spec]:
        if self._infer is not None:
            told = self._infer(*inputs, **attrs)
            specs = [Spec(tuple(shape), as_dtype(dtype)) for shape, dtype in (told if type(told) is list else [told])]
            return specs if type(told) is list else specs[0]
        draw = np.random.default_rng(0).uniform  # Positive floats, and zeros for integers, which may be indices.
        trial = [np.asarray(draw(0.1, 0.9, shape)).astype(float32 if is_half(kind) else kind) for shape, kind in inputs]
        result = quiet_context().run(self._run, np, *trial, **attrs)
        narrow = next((dtype for _, dtype in inputs if is_half(dtype)), float32)
        parts: list[Array] = result if type(result) is list else [result]
        specs = [Spec(part.shape, narrow if part.dtype == float32 else part.dtype) for part in parts]
        return specs if type(result) is list else specs[0]

    def __repr__(self) -> str:
        return repr(self._op)


def define_op(reference: Callable[..., Any] | None = None, *, infer: Callable[..., Any] | None = None) -> Any:
    """Make an op of `reference(xp, *inputs, **attrs)`, a function of arrays whose library is `xp`.

    Attributes are its keyword-only parameters. `infer` takes a (shape, dtype) pair for each input, and the
    attributes, and returns the result's pair, or a list of pairs. Without it, a trial run finds them out.
    """
    if reference is None:
        return functools.partial(define_op, infer=infer)
    defined = DEFINED[reference.__name__] = CustomOp(reference, infer)
    return defined
