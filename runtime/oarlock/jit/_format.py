"""A traced program as JSON. docs/static.md describes the format, and every later release must read it.

A release that renames an op or changes its attributes raises VERSION, and translates older files in `read_program`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..core.dtypes import as_dtype
from ..core.graph import Spec
from ..core.ir import Call, Graph, Value
from ..core.lengths import RELATIONS, Condition
from ..core.op import REGISTRY, Kind
from ..core.place import CPU
from ..core.tensor import Tensor
from ..nn import functional  # noqa: F401  Its ops register on import.
from ._attributes import _TYPES, check_types, decode, decode_terms, encode, encode_terms, require
from ._trace import TENSOR, Trace

FORMAT, VERSION = "oarlock.jit", 1


class Stored(NamedTuple):
    """The graph's inputs are the caller's tensors, and then those in the weights' file under `keys`."""

    graph: Graph
    keys: list[str]
    written: list[int]
    results: Any
    conditions: dict[Condition, str]
    homes: list[tuple[str, ...]]  # For each of the caller's tensors, the keys of the dicts that it lay in.


def _encode_nest(nest: Any) -> Any:
    if nest is TENSOR:
        return {"tensor": None}
    if isinstance(nest, list | tuple):
        return {"list" if isinstance(nest, list) else "tuple": list(map(_encode_nest, nest))}
    if isinstance(nest, dict):
        return {"dict": [[encode(key), _encode_nest(item)] for key, item in nest.items()]}
    return {"value": encode(nest)}


def _decode_nest(data: Any, tensors: list[object]) -> Any:
    ((tag, body),) = data.items()
    if tag == "tensor":
        tensors.append(TENSOR)
        return TENSOR
    if tag == "dict":
        return {decode(key): _decode_nest(item, tensors) for key, item in body}
    if tag == "value":
        return decode(body)
    return {"list": list, "tuple": tuple}[tag](_decode_nest(item, tensors) for item in body)


def _described(value: Value) -> dict[str, Any]:
    return {"shape": encode(value.shape), "dtype": value.dtype.name}


def write_program(trace: Trace, keys: Mapping[Value, str], homes: Sequence[tuple[str, ...]]) -> dict[str, Any]:
    """`keys` has the name in the weights' file of each captured tensor and constant. For `homes`, see Stored."""
    graph, count = trace.graph, len(trace.graph.inputs) - len(trace.captured)
    order = [*graph.inputs, *graph.constants, *(value for call in graph.calls for value in call.outputs)]
    number = {value: index for index, value in enumerate(order)}
    calls = []
    for op, inputs, attrs, outputs in graph.calls:
        require(REGISTRY.get(op.name) is op, f"the op {op.name} is defined by Python code, which a file cannot hold")
        calls.append(
            {
                "op": op.name,
                "inputs": [number[value] for value in inputs],
                "attrs": {name: encode(value) for name, value in attrs.items()},
                "outputs": list(map(_described, outputs)),
            }
        )
    ends = [number[value] for value in graph.outputs]
    first_write = len(ends) - len(trace.written)
    return {
        "inputs": [
            {"name": value.name} | _described(value) | ({"keys": list(home)} if home else {})
            for value, home in zip(graph.inputs[:count], homes, strict=True)
        ],
        "weights": [keys[value] for value in (*graph.inputs[count:], *graph.constants)],
        "calls": calls,
        "outputs": ends[:first_write],
        "writes": [list(pair) for pair in zip(trace.written, ends[first_write:], strict=True)],
        "results": _encode_nest(trace.results),
        "conditions": [
            [encode_terms(left), relation, encode_terms(right), line]
            for (left, relation, right), line in trace.conditions.items()
        ],
    }


def _value(data: Any) -> Value:
    shape = decode(data["shape"])
    require(_TYPES["Shape"](shape), "a shape is a list of lengths")
    return Value(Spec(shape, as_dtype(str(data["dtype"]))), CPU, str(data.get("name", "")))


def read_program(data: Any, weights: Mapping[str, Tensor]) -> Stored:
    values = [*map(_value, data["inputs"]), *(Value(weights[key]._spec(), CPU, key) for key in data["weights"])]
    inputs, calls = values.copy(), []

    def numbered(index: Any) -> Value:
        require(type(index) is int and 0 <= index < len(values), f"there is no value {index!r} at that point")
        return values[index]

    for entry in data["calls"]:
        require(entry["op"] in REGISTRY, f"there is no op {entry['op']!r}")
        op, attrs = REGISTRY[entry["op"]], {name: decode(value) for name, value in entry["attrs"].items()}
        check_types(op, len(entry["inputs"]), attrs)
        if op.name == "write_view":
            require(REGISTRY[attrs["view"]].kind is Kind.VIEW, "write_view names a view")
            check_types(REGISTRY[attrs["view"]], 1, attrs["attrs"])
        calls.append(Call(op, tuple(map(numbered, entry["inputs"])), attrs, tuple(map(_value, entry["outputs"]))))
        values += calls[-1].outputs

    slots: list[object] = []
    results, outputs = _decode_nest(data["results"], slots), list(map(numbered, data["outputs"]))
    require(len(slots) == len(outputs), "the results do not match the outputs")
    for target, new in data["writes"]:
        is_weight = numbered(target) in inputs[len(data["inputs"]) :]
        require(is_weight and numbered(new).spec == values[target].spec, "a write does not fit its weight")
        outputs.append(values[new])
    conditions = {
        Condition(decode_terms(left), relation, decode_terms(right)): str(line)
        for left, relation, right, line in data["conditions"]
    }
    require(all(condition.relation in RELATIONS for condition in conditions), "a condition has an unknown relation")
    written = [target for target, _ in data["writes"]]
    homes = [tuple(map(str, each.get("keys", ()))) for each in data["inputs"]]
    return Stored(Graph(inputs, {}, calls, outputs), list(data["weights"]), written, results, conditions, homes)
