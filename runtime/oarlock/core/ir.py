"""A recorded computation: calls of ops on values that have a shape, a dtype and a place, but no data.

A Graph is a pure function of its inputs, apart from random draws. Parameters and buffers are inputs like any other, and
what a program writes to one is an output. Gradients flow through every op that has rules, so a cut is a `detach` call.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .graph import Spec
from .place import Array, Place
from .tensor import Tensor, wrap

if TYPE_CHECKING:
    from .op import Op


class Value:
    """The stand-in for an array. It is computed once and never changes. Values are compared by identity."""

    # For a few integers that follow from shapes alone, such as the result of `shape(x)`: an array of them.
    known: Any = None

    def __init__(self, spec: Spec, place: Place, name: str = "") -> None:
        self.shape, self.dtype = spec
        self.place, self.name = place, name

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.spec}>"


class Call(NamedTuple):
    op: Op
    inputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    outputs: tuple[Value, ...]  # One, unless the op's reference returns a list.


class Graph(NamedTuple):
    """`calls` are in the order in which they were made, which those with effects must keep."""

    inputs: Sequence[Value]
    constants: Mapping[Value, Array]  # Never written to.
    calls: Sequence[Call]
    outputs: Sequence[Value]


def replay(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Call the ops one by one, as eager code would. This defines what a Graph means, and its gradients."""
    tensors = {value: wrap(array) for value, array in graph.constants.items()}
    tensors.update(zip(graph.inputs, inputs, strict=True))
    for call in graph.calls:
        result = call.op(*[tensors[value] for value in call.inputs], **call.attrs)
        tensors.update(zip(call.outputs, result if isinstance(result, list) else [result], strict=True))
    return [tensors[value] for value in graph.outputs]
