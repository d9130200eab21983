"""The steps of a Program, as a user sees them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ..core.ir import Call, Value
from ..core.tensor import Tensor, wrap

if TYPE_CHECKING:
    from ..optimizer import Optimizer
    from ._program import Program

_PADDLES_NAMES = {"softmax_cross_entropy": "cross_entropy_with_softmax", "standard_normal": "gaussian"}


def op_name(call: Call) -> str:
    name = call.op.name
    if name == "convolution":
        return f"conv{len(call.attrs['geometry'].size)}d"
    if name in ("standardize", "rescale"):
        groups = call.attrs["groups"]
        if name == "rescale" or 0 in groups.axes:
            return "batch_norm"
        by_rank = {2: "layer_norm" if groups.centred else "rms_norm", 3: "instance_norm", 4: "group_norm"}
        return by_rank.get(len(groups.view), name)
    return _PADDLES_NAMES.get(name, name)


class Operation:
    """An input, the call of an op, all the calls of its gradient, or an optimizer's step."""

    def __init__(
        self,
        name: str,
        calls: Sequence[Call] = (),
        operands: Sequence[Value] = (),
        results: Sequence[Value] = (),
        *,
        trains: bool = False,
        optimizer: Optimizer | None = None,
    ) -> None:
        self._name, self._calls = name, calls
        made = {value for call in calls for value in call.outputs}
        # An optimizer's are each parameter and then its gradient.
        self._operands = operands or list(dict.fromkeys(v for call in calls for v in call.inputs if v not in made))
        self._results = results or (calls[-1].outputs if calls else ())
        self._trains, self._optimizer = trains, optimizer

    @classmethod
    def _of(cls, call: Call, trains: bool = False) -> Operation:
        return cls(f"pd_op.{op_name(call)}", [call], call.inputs, trains=trains)

    def name(self) -> str:
        return self._name

    def attrs(self) -> dict[str, Any]:
        if self._name in ("pd_op.data", "builtin.parameter"):
            return {"name": self._results[0].name}
        return dict(self._calls[0].attrs) if len(self._calls) == 1 else {}

    def operands_source(self) -> list[Tensor]:
        return list(map(wrap, self._operands))

    def results(self) -> list[Tensor]:
        return list(map(wrap, self._results))

    def result(self, index: int) -> Tensor:
        return wrap(self._results[index])

    def num_operands(self) -> int:
        return len(self._operands)

    def num_results(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return listing([self])[0]


def listing(operations: Iterable[Operation]) -> list[str]:
    numbers: dict[Value, int] = {}

    def named(values: Iterable[Value]) -> str:
        return ", ".join(f"%{numbers.setdefault(value, len(numbers))}" for value in values)

    lines = []
    for operation in operations:
        attrs = ", ".join(f"{key}={value}" for key, value in operation.attrs().items() if key != "place")
        line = f"{operation.name()}({', '.join(filter(None, [named(operation._operands), attrs]))})"
        if results := operation._results:
            line = f"{named(results)} = {line} : {', '.join(str(value.spec) for value in results)}"
        lines.append(line)
    return lines


class Block:
    """A Program's ops, in order. There is no control flow, so a Program has one block."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @property
    def ops(self) -> list[Operation]:
        return list(self.program._operations)

    def num_ops(self) -> int:
        return len(self.program._operations)

    def all_parameters(self) -> list[Tensor]:
        return self.program.all_parameters()
