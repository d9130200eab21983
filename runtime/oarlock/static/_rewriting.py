"""Calls that are derived from others: their gradients, and their forms for inference and for mixed precision."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from ..autograd._capture import Capture
from ..core.dtypes import is_floating
from ..core.graph import Node, Spec
from ..core.ir import Call, Graph, Value, replay
from ..core.lengths import Condition
from ..core.mode import changed_mode
from ..core.op_plan import pattern_of
from ..core.tensor import Tensor, wrap
from ..ops.casting import astype, clone
from ..ops.creation import constant
from ..ops.spatial.normalization import _by_running_moments
from ._binding import needed
from ._recorder import Recorder


def _values_in(calls: Iterable[Call]) -> list[Value]:
    return [value for call in calls for value in (*call.inputs, *call.outputs)]


class _Marking(Capture):
    on_node: Callable[[Node], None]

    def reached(self, node: Node, gradients: Sequence[Tensor | None]) -> None:
        super().reached(node, gradients)
        self.on_node(node)


def differentiate(
    calls: Sequence[Call],
    seeds: Sequence[tuple[Value, Value | None]],
    wanted: Sequence[Value],
    blocked: Collection[Value],
    conditions: dict[Condition, str],
) -> tuple[list[Value | None], Recorder, dict[int, Call]]:
    """The gradients of `wanted`, the recorder that has their calls, and where in those each op's gradient starts.

    `seeds` has each target with its gradient, or with None for ones.
    """
    given = [value for pair in seeds for value in pair if value is not None]
    recorder = Recorder([*_values_in(calls), *wanted, *given])
    tensors = {value: wrap(value) for value in recorder.defined}
    for value in wanted:
        tensors[value].stop_gradient = False
    origins: dict[Node, Call] = {}
    for call in calls:
        inputs = [wrap(value) if value in blocked else tensors[value] for value in call.inputs]
        if plan := call.op._plans[pattern_of(inputs)]:
            first, *others = (tensors[value] for value in call.outputs)
            node = plan.join(inputs, first, dict(call.attrs), None)
            node.add_outputs(others)
            origins[node] = call

    starts: dict[int, Call] = {}
    edges = [tensors[value]._source() if is_floating(value.dtype) else None for value in wanted]
    seeds = [(target, seed) for target, seed in seeds if not tensors[target]._stop_gradient]
    walk = _Marking([tensors[target]._source() for target, _ in seeds], set(filter(None, edges)), ())
    walk.on_node = lambda node: starts.update({len(recorder.calls): origins[node]} if node in origins else {})
    with changed_mode(recorder=recorder, conditions=conditions, refusals=None, grad_enabled=True, autocast=None):
        ones = [constant(y.shape, 1, y.dtype, y.place) if dy is None else wrap(dy) for y, dy in seeds]
        walk.run(ones, retain_graph=True, create_graph=True)
        found = [edge and walk.found.get(edge) for edge in edges]
        return [None if each is None else recorder.value_of(each) for each in found], recorder, starts


def under_auto_cast(graph: Graph, specs: Sequence[Spec], written: Sequence[int]) -> Graph:
    """The graph with the casts that the present policy makes, for such inputs. What is `written` keeps its dtype."""
    inputs = [Value(spec, value.place, value.name) for spec, value in zip(specs, graph.inputs, strict=True)]
    recorder = Recorder(inputs)
    with changed_mode(recorder=recorder, conditions=None, refusals=None, grad_enabled=True, replay=None):
        results = replay(graph, list(map(wrap, inputs)))
        for index, position in enumerate(written, len(results) - len(written)):
            results[index] = astype(results[index], inputs[position].dtype)
        outputs = list(map(recorder.value_of, results))
    return Graph(inputs, {value: tensor._data for value, tensor in recorder.captured.items()}, recorder.calls, outputs)


def for_test(calls: Sequence[Call], written: Mapping[Value, Value]) -> tuple[list[Call], dict[Value, Value]]:
    """The calls and the writes that are left with dropout off, and with running statistics used and not moved."""
    makers = {value: call for call in calls for value in call.outputs}

    def source(value: Value) -> Value:
        while value in makers and makers[value].op.name == "detach":
            value = makers[value].inputs[0]
        return value

    moments = [call for call in calls if call.op.name == "running_moments"]
    running = {(source(call.inputs[0]), call.attrs["groups"].axes): call.inputs[1:] for call in moments}

    def replacement(call: Call) -> Tensor | None:
        name, attrs, inputs = call.op.name, call.attrs, list(map(wrap, call.inputs))
        if name == "dropout":
            return clone(inputs[0]) if attrs["scale"] != 1 else inputs[0] * (1 - makers[call.inputs[1]].attrs["drop"])
        if name == "attention" and attrs["how"].drop:
            return call.op(*inputs[:-1], how=attrs["how"]._replace(drop=0.0))
        if name == "standardize" and (pair := running.get((source(call.inputs[0]), attrs["groups"].axes))):
            centre, variance = (wrap(source(value)) for value in pair)
            bias = inputs[2] if len(inputs) > 2 else None
            return _by_running_moments(inputs[0], centre, variance, inputs[1], bias, attrs["groups"])
        return None

    recorder = Recorder(_values_in(calls))
    with changed_mode(recorder=recorder, conditions=None, refusals=None, grad_enabled=True, autocast=None):
        for call in calls:
            if call.op.name == "running_moments":  # They stay as they are.
                for old, new in zip(call.inputs[1:], call.outputs, strict=True):
                    clone(wrap(old))
                    recorder.calls[-1] = recorder.calls[-1]._replace(outputs=(new,))
            elif replacement(call) is not None:
                recorder.calls[-1] = recorder.calls[-1]._replace(outputs=call.outputs)
            else:
                recorder.append(call)
    moved = {source(value) for pair in running.values() for value in pair}
    kept = {old: new for old, new in written.items() if old not in moved}
    # What only training needed goes too.
    used = {value for call in calls for value in call.inputs}
    ends = [value for value in makers if value not in used and value not in written.values()]
    plain = [value for call in calls for value in call.outputs if not call.op.effects and call not in moments]
    ends += [value for value in plain if value in used and makers[value].op.name != "detach"]
    return list(needed(recorder.calls, [*ends, *kept.values()]).calls), kept
