"""What lets the layers for one, two and three spatial axes share their code."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def with_layout(constructor: _Function, data_format: str) -> _Function:
    """A copy of `constructor` with another default for `data_format`."""
    defaults = tuple(
        data_format if parameter.name == "data_format" else parameter.default
        for parameter in inspect.signature(constructor).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and parameter.default is not parameter.empty
    )
    twin = types.FunctionType(constructor.__code__, constructor.__globals__, None, defaults, constructor.__closure__)
    functools.update_wrapper(twin, constructor, ("__qualname__", "__annotations__"))
    del vars(twin)["__wrapped__"]  # It would make `inspect` show the old default.
    if constructor.__kwdefaults__:
        twin.__kwdefaults__ = {**constructor.__kwdefaults__, "data_format": data_format}
    return cast(_Function, twin)


def alias(name: str) -> Any:
    """A second name for an attribute, where Paddle's layers of different ranks disagree."""
    return property(lambda layer: getattr(layer, name), lambda layer, value: setattr(layer, name, value))
