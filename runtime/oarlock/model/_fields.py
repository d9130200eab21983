"""A batch as a flat list of fields, and which of those are the network's inputs."""

from __future__ import annotations

import inspect
import numbers
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ..nn import Layer
from ..ops.creation import to_tensor


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def flattened(batch: Any) -> list[Any]:
    """A list of strings is one field."""
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif not isinstance(batch, list | tuple) or (batch and all(isinstance(each, str | bytes) for each in batch)):
        return [batch]
    fields: list[Any] = []
    for part in batch:
        fields += [part] if type(part) is Tensor else flattened(part)
    return fields


def rows_of(fields: list[Any]) -> int:
    for field in fields:
        if isinstance(field, Tensor | np.ndarray) and field.ndim:
            return field.shape[0]
    return len(fields[0]) if fields and isinstance(fields[0], list | tuple) else 1


def as_tensors(fields: Any) -> list[Any]:
    """What is no number, such as text, reaches the network as it is."""
    return [
        field if isinstance(field, Tensor) or not _is_numeric(field) else to_tensor(field) for field in as_list(fields)
    ]


def _is_numeric(field: Any) -> bool:
    if isinstance(field, list | tuple):
        return bool(field) and _is_numeric(field[0])
    return isinstance(field, np.ndarray | np.generic | numbers.Number)


def _arity(function: Callable[..., Any]) -> tuple[int, int]:
    """The fewest and the most positional arguments."""
    try:
        parameters = inspect.signature(
            function.forward if isinstance(function, Layer) else function
        ).parameters.values()
    except (TypeError, ValueError):
        return 0, sys.maxsize
    named = [each for each in parameters if each.kind < each.VAR_POSITIONAL]
    is_open = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    return sum(each.default is each.empty for each in named), sys.maxsize if is_open else len(named)


def input_count(network: Layer, loss: Callable[..., Any] | None, has_metrics: bool, fields: int) -> int:
    """How many fields `forward` gets: all that it takes, unless an optional argument would take the only label."""
    fewest, most = _arity(network)
    if fields < fewest:
        raise ValueError(
            f"{type(network).__name__}.forward takes {fewest} inputs, but a batch has only {fields} field(s). "
            "Let each sample be a tuple of the inputs and then the labels."
        )
    needs_label = has_metrics or (loss is not None and _arity(loss)[0] > 1)
    return min(most, max(1, fewest, fields - needs_label))
