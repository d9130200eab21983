"""An `input_spec`, and the calls that it describes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..core.tensor import Tensor
from ..static._input_spec import InputSpec
from ._nests import map_leaves


def as_specs(input_spec: Sequence[Any] | None) -> list[Any] | None:
    if input_spec is None:
        return None
    if not isinstance(input_spec, list | tuple):
        raise TypeError(f"input_spec is a list with an InputSpec for each argument, not {type(input_spec).__name__}.")

    def as_spec(leaf: object) -> object:
        return InputSpec(leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf

    return [map_leaves(as_spec, each) for each in input_spec]


def named_arguments(function: Callable[..., Any], args: Any, kwargs: Any) -> list[tuple[str, Any]]:
    """Those that were passed, in the order of the function's parameters."""
    signature = inspect.signature(function)
    found: list[tuple[str, Any]] = []
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            found += [(f"{name}_{index}", each) for index, each in enumerate(value)]
        else:
            found += value.items() if kind is inspect.Parameter.VAR_KEYWORD else [(name, value)]
    return found


def described(specs: Any, given: Any, name: str) -> Iterator[tuple[InputSpec, Tensor]]:
    """Each tensor of an argument that has an InputSpec, after checking it."""
    if isinstance(specs, InputSpec) and given is not None:
        fits = isinstance(given, Tensor) and given.ndim == len(specs.shape) and given.dtype == specs.dtype
        if not fits or any(wanted not in (-1, length) for wanted, length in zip(specs.shape, given.shape, strict=True)):
            found = given._spec() if isinstance(given, Tensor) else f"a {type(given).__name__}"
            raise ValueError(
                f"The argument {specs.name or name} is {found}, but its InputSpec asks for "
                f"{specs.dtype}{list(specs.shape)}. Pass such a tensor, or change the InputSpec."
            )
        yield specs, given
    elif isinstance(specs, dict) and isinstance(given, dict):
        for key in specs.keys() & given.keys():
            yield from described(specs[key], given[key], f"{name}[{key!r}]")
    elif isinstance(specs, list | tuple) and isinstance(given, list | tuple):
        for index, pair in enumerate(zip(specs, given, strict=False)):
            yield from described(*pair, f"{name}[{index}]")
