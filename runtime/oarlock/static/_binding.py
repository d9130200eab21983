"""From a graph with open axes to one for the shapes at hand."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ..core.graph import Spec
from ..core.ir import Call, Graph, Value
from ..core.lengths import Axis, Condition, Length, axes_in, describe, evaluate
from ..core.op import Effect
from ..core.place import Place, moved

Lengths = Mapping[Axis, int]


def needed(
    calls: Sequence[Call], outputs: Iterable[Value], given: Collection[Value] = (), draws: bool = False
) -> Graph:
    """What it takes to compute `outputs`, and with `draws` to use the random streams as all of `calls` would."""
    results = list(outputs)
    open_, kept = dict.fromkeys(results), []
    for call in reversed(calls):
        wanted = [value for value in call.outputs if value in open_ and value not in given]
        if wanted or (draws and Effect.RANDOM in call.op.effects):
            kept.append(call)
            for value in wanted:
                del open_[value]
            open_.update(dict.fromkeys(call.inputs))
    return Graph(list(open_)[::-1], {}, kept[::-1], results)


def _filled(value: Any, lengths: Lengths, place: Place | None) -> Any:
    if isinstance(value, Length):
        return evaluate(value.terms, lengths)
    if isinstance(value, Place):
        return place or value
    if isinstance(value, slice):
        return slice(*_filled((value.start, value.stop, value.step), lengths, place))
    if isinstance(value, tuple):
        items = [_filled(item, lengths, place) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, dict):
        return {key: _filled(item, lengths, place) for key, item in value.items()}
    return value


def solve(given: Mapping[Value, Spec], conditions: Mapping[Condition, str]) -> dict[Axis, int]:
    """The open lengths, for inputs that are to have these shapes."""
    lengths: dict[Axis, int] = {}
    expected: Any
    for value, spec in given.items():
        for expected, length in zip(value.shape, spec.shape, strict=False):
            for axis in axes_in(expected.terms) if isinstance(expected, Length) else ():
                if expected.terms == (((axis,), 1),):
                    lengths.setdefault(axis, length)
    for value, spec in given.items():
        try:
            fits = _filled(value.shape, lengths, None) == spec.shape
        except KeyError as error:
            raise ValueError(f"The shape of {value.name!r} depends on {error.args[0]}, which no input shows.") from None
        if not fits:
            raise ValueError(f"The input {value.name!r} must have shape {list(value.shape)}, not {list(spec.shape)}.")
        if spec.dtype != value.dtype:
            raise TypeError(f"The input {value.name!r} must be {value.dtype}, not {spec.dtype}. Cast it.")
    for condition, line in conditions.items():
        if set(axes_in(condition.left + condition.right)) <= lengths.keys() and not condition.holds(lengths):
            raise ValueError(
                f"This program was recorded for {condition}, which {line} relied on, but here {_listed(lengths)}. "
                "Record it with that axis fixed."
            )
    return lengths


def _listed(lengths: Lengths) -> str:
    return ", ".join(f"{axis} is {length}" for axis, length in lengths.items())


def bind(graph: Graph, lengths: Lengths, place: Place) -> Graph:
    """The graph for these lengths and on `place`. Every shape rule is asked again."""
    bound: dict[Value, Value] = {}

    def concrete(value: Value) -> Value:
        bound[value] = Value(Spec(_filled(value.shape, lengths, None), value.dtype), place, value.name)
        return bound[value]

    try:
        inputs = list(map(concrete, graph.inputs))
        constants = {concrete(value): moved(array, place) for value, array in graph.constants.items()}
        calls = []
        for op, operands, attrs, outputs in graph.calls:
            attrs = _filled(dict(attrs), lengths, place) | ({} if operands else {"place": place})
            call = Call(op, tuple(bound[value] for value in operands), attrs, tuple(map(concrete, outputs)))
            _check(call, outputs, lengths)
            calls.append(call)
    except KeyError as error:
        axis = error.args[0]
        raise ValueError(f"The program needs {axis}, but the input {axis.input!r} was not fed.") from None
    return Graph(inputs, constants, calls, [bound[value] for value in graph.outputs])


def _check(call: Call, recorded: Sequence[Value], lengths: Lengths) -> None:
    context = f"The program cannot run where {_listed(lengths)}" if lengths else "The program cannot run"
    try:
        inferred = call.op.result_specs([value.spec for value in call.inputs], dict(call.attrs))
    except (ValueError, IndexError, TypeError) as error:
        raise ValueError(f"{context}. {error}") from None
    for spec, value, old in zip(
        inferred if type(inferred) is list else [inferred], call.outputs, recorded, strict=True
    ):
        if spec != value.spec or any(length < 0 for length in value.shape):
            shape = ", ".join(describe(each.terms) if isinstance(each, Length) else str(each) for each in old.shape)
            raise ValueError(f"{context}. {call.op.name} would give {spec}, and was recorded to give [{shape}].")
