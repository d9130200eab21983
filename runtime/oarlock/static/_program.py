"""A Program: a list of op calls, recorded from the same definitions that run eagerly.

While recording, a tensor's data is a `Value`, which has a shape and a dtype and nothing else. Dispatch
still builds the graph, so `grad()` records the backward ops too. Real tensors that take part, such as
parameters, are captured by reference: each run reads their current values.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..core.dtypes import DTypeLike, as_dtype
from ..core.graph import Spec
from ..core.mode import mode
from ..core.op import Op
from ..core.place import Array
from ..core.tensor import Tensor, as_array, wrap


class Value:
    """The stand-in for an array that a run of the Program will compute."""

    def __init__(self, spec: Spec, name: str) -> None:
        self.shape, self.dtype = spec
        self.ndim, self.size = len(spec.shape), math.prod(spec.shape)
        self.name = name

    def item(self) -> Any:
        raise RuntimeError(f"{self.name} has no value while its Program is being recorded. Fetch it from a run.")


class Call(NamedTuple):
    op: Op
    inputs: list[Value | Tensor]
    attrs: dict[str, Any]
    outputs: list[Value]


def _operand(tensor: Tensor) -> Value | Tensor:
    return tensor._data if isinstance(tensor._data, Value) else tensor


class Program:
    def __init__(self) -> None:
        self.inputs: dict[str, Value] = {}
        self.calls: list[Call] = []

    def data(self, name: str, shape: Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
        """An input, which each run is fed by name."""
        self.inputs[name] = Value(Spec(tuple(shape), as_dtype(dtype)), name)
        return wrap(self.inputs[name])

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Append this thread's ops to the Program instead of running them."""
        outer, mode.recorder = mode.recorder, self._record
        try:
            yield
        finally:
            mode.recorder = outer

    def _record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Value | list[Value]:
        inferred = op.result_specs([tensor._spec() for tensor in inputs], attrs)
        specs = inferred if isinstance(inferred, list) else [inferred]
        outputs = [Value(spec, f"{op.name}_{len(self.calls)}.{index}") for index, spec in enumerate(specs)]
        self.calls.append(Call(op, [_operand(tensor) for tensor in inputs], dict(attrs), outputs))
        return outputs if isinstance(inferred, list) else outputs[0]

    def run(self, feed: Mapping[str, object], fetch: Sequence[Tensor]) -> list[Tensor]:
        arrays: dict[Value, Array] = {}
        for name, value in self.inputs.items():
            if name not in feed:
                raise ValueError(f"The Program's input {name!r} was not fed.")
            array = arrays[value] = as_array(feed[name], value.dtype, None)
            if array.shape != value.shape:
                raise ValueError(f"The input {name!r} has shape {list(value.shape)}, not {list(array.shape)}.")

        def read(operand: Value | Tensor) -> Array:
            return arrays[operand] if isinstance(operand, Value) else operand._data

        for call in self.calls:
            result = call.op.run([read(operand) for operand in call.inputs], call.attrs)
            arrays.update(zip(call.outputs, result if isinstance(result, list) else [result], strict=True))
        return [wrap(read(_operand(tensor)).copy()) for tensor in fetch]
