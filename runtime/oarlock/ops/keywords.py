"""The second spellings that Paddle accepts for some arguments, and its `out` argument."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..core import slots
from ..core.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def keywords(*, out: bool = False, **aliases: str) -> Callable[[_Function], _Function]:
    """Accept more keywords. `keywords(input="x", dim="axis")` lets `input` and `dim` stand for `x` and `axis`.

    With `out=True` the function also takes `out`: a tensor, or one for each result, that gets the values.
    """

    def extend(function: _Function) -> _Function:
        def respelled(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            for alias in aliases.keys() & kwargs.keys():
                if aliases[alias] in kwargs:
                    raise ValueError(f"{function.__name__} got both {aliases[alias]} and its alias {alias}. Pass one.")
                kwargs[aliases[alias]] = kwargs.pop(alias)
            target = kwargs.pop("out", None) if out else None
            result = function(*args, **kwargs)
            if target is None:
                return result
            if isinstance(result, list | tuple):
                for part, into in zip(result, target, strict=True):
                    slots.write_out(part, into)
                return target
            return slots.write_out(result, target)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return respelled(args, kwargs) if kwargs else function(*args)

        if out:
            call.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nThe keyword `out` takes the result.".strip()
        vars(call)["_keywords"] = (*aliases, *(["out"] if out else []))
        return cast(_Function, call)

    return extend


def written_out(result: Tensor, out: Tensor | None) -> Tensor:
    """Apply an `out` argument that a function takes itself."""
    return result if out is None else slots.write_out(result, out)


def axis_first(other: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Hand a call in PyTorch's form, `f(input, dim, index, ...)`, to `other`."""

    def extend(function: _Function) -> _Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            is_other = isinstance(args[1], int) if len(args) > 1 else "dim" in kwargs and "x" not in kwargs
            return (other if is_other else function)(*args, **kwargs)

        return cast(_Function, call)

    return extend
