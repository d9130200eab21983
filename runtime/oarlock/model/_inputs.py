"""Which fields of a batch are the network's inputs, and what shapes those have."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.tensor import Tensor
from ..nn import Layer
from ..static import InputSpec
from ._fields import as_list, as_tensors

Specs = InputSpec | Sequence[InputSpec] | Mapping[str, InputSpec] | None


class Inputs:
    """What the user's specs leave open comes from the signatures of `forward` and the loss, and from the last batch."""

    def __init__(self, network: Layer, inputs: Specs, labels: Specs) -> None:
        self._specs, self._labels = _as_specs(inputs, "inputs", network), _as_specs(labels, "labels", network)
        self._last: list[Any] | None = None
        self.serve(network, None, False)

    def serve(self, network: Layer, loss: Callable[..., Any] | None, has_metrics: bool) -> None:
        self._name, (self._fewest, self._most) = type(network).__name__, _arity(network)
        self._needs_label = has_metrics or (loss is not None and _arity(loss)[0] > 1)
        self._last_count: int | None = None

    def count(self, fields: int) -> int:
        """All that `forward` takes, unless an optional argument would take the only label."""
        if self._labels and not self._specs:
            self._last_count = fields - len(self._labels)
        else:
            self._last_count = self._count(fields, self._needs_label)
        return self._last_count

    def count_to_predict(self, fields: int) -> int:
        """The batch may or may not have labels."""
        return self._last_count or self._count(fields, False)

    def _count(self, fields: int, needs_label: bool) -> int:
        if self._specs:
            return len(self._specs)
        if fields < self._fewest:
            raise ValueError(
                f"{self._name}.forward takes {self._fewest} inputs, but a batch has only {fields} field(s). "
                "Let each sample be a tuple of the inputs and then the labels."
            )
        return min(self._most, max(1, self._fewest, fields - needs_label))

    def take(self, inputs: Any) -> list[Any]:
        self._last = as_tensors(inputs)
        return self._last

    def specs(self, caller: str) -> list[Any]:
        if self._specs:
            return self._specs
        if self._last is None:
            raise RuntimeError(
                f"Model.{caller} needs the shapes of the inputs. Run a batch first, or pass "
                "inputs=[InputSpec([None, ...])] to Model."
            )
        return [
            InputSpec([None, *each.shape[1:]][: each.ndim], each.dtype) if isinstance(each, Tensor) else each
            for each in self._last
        ]


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    called = function._model().forward if isinstance(function, Layer) else function
    return list(inspect.signature(called).parameters.values())


def _arity(function: Callable[..., Any]) -> tuple[int, int]:
    """The fewest and the most positional arguments."""
    try:
        parameters = _parameters(function)
    except (TypeError, ValueError):
        return 0, sys.maxsize
    named = [each for each in parameters if each.kind < each.VAR_POSITIONAL]
    is_open = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    return sum(each.default is each.empty for each in named), sys.maxsize if is_open else len(named)


def _as_specs(given: Specs, name: str, network: Layer) -> list[InputSpec]:
    if isinstance(given, Mapping):
        order = [each.name for each in _parameters(network)]
        given = [given[key] for key in (sorted(given, key=order.index) if given.keys() <= set(order) else given)]
    specs = as_list(given)
    if not all(isinstance(spec, InputSpec) for spec in specs):
        raise TypeError(f"Model's {name} is a static.InputSpec, or a list or dict of them, not {given!r}.")
    return specs
