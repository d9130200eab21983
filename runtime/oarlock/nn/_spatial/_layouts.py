"""What lets the layers for one, two and three spatial axes share a constructor."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def with_layout(constructor: _Function, data_format: str) -> _Function:
    """`constructor`, with another default for `data_format`."""
    signature = inspect.signature(constructor)
    parameters = dict(signature.parameters)
    parameters["data_format"] = parameters["data_format"].replace(default=data_format)
    position = list(parameters).index("data_format")

    @functools.wraps(constructor)
    def construct(*args: Any, **kwargs: Any) -> None:
        if len(args) <= position:
            kwargs.setdefault("data_format", data_format)
        constructor(*args, **kwargs)

    vars(construct)["__signature__"] = signature.replace(parameters=list(parameters.values()))
    return cast(_Function, construct)
