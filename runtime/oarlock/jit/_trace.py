"""Runs a function on tensors without values, to learn its graph. Nothing that it does on the way lasts."""

from __future__ import annotations

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock_comm.spans import COMPILING, span

from ..core.ir import Graph, Value
from ..core.lengths import Condition
from ..core.mode import Unrecordable, changed_mode
from ..core.tensor import Tensor, wrap
from ..static._binding import needed
from ..static._plan import sources_of_gradient
from ..static._recorder import Recorder
from ._guards import Guards
from ._nests import PLAIN, leaves, map_leaves, outline
from ._snapshot import Snapshot
from ._survey import Survey
from ._witness import SideEffect, Unsurveyed, Witness

TENSOR = object()  # In a trace's `results`.


class Trace(NamedTuple):
    """The graph's inputs are the arguments' tensors and then `captured`. Its outputs are as a Plan takes them."""

    graph: Graph
    captured: list[Tensor]
    written: list[int]
    results: Any  # What the function returned, with TENSOR for each tensor.
    conditions: Mapping[Condition, str]


def filled(results: Any, tensors: Sequence[Tensor]) -> Any:
    if results is TENSOR:
        return tensors[0]
    remaining = iter(tensors)
    return map_leaves(lambda leaf: next(remaining) if leaf is TENSOR else leaf, results)


@contextlib.contextmanager
def _tracing(recorder: Recorder, conditions: dict[Condition, str]) -> Iterator[None]:
    refusals: list[Unrecordable] = []
    with changed_mode(recorder=recorder, refusals=refusals, conditions=conditions, replay=None):
        yield
    if refusals:
        raise refusals[0]


def _stand_in(tensor: Tensor, value: Value) -> Tensor:
    """It has the tensor's class and marks. A name would differ from call to call."""
    stand_in = wrap(value, type(tensor))
    stand_in.stop_gradient = tensor._stop_gradient
    for name in vars(tensor).keys() - {"_name"}:
        vars(stand_in)[name] = copy.copy(mark) if isinstance(mark := vars(tensor)[name], dict) else mark
    return stand_in


def _looks(call: Any) -> Any:
    tensors: list[Tensor] = []
    shapes = outline(call, tensors, [])
    return shapes, list(map(id, tensors))


def _record(function: Callable[..., Any], call: Any, inputs: Sequence[Value], witness: Witness) -> Trace:
    recorder, conditions = Recorder(inputs), {}  # type: ignore[var-annotated]
    recorder.borrowed.update(inputs)
    (args, kwargs), before = call, _looks(call)
    stand_ins = [leaf for leaf in leaves(call) if isinstance(leaf, Tensor) and isinstance(leaf._data, Value)]
    with _tracing(recorder, conditions):
        with witness.watching():
            returned = function(*args, **kwargs)
        tensors = [leaf for leaf in leaves(returned) if isinstance(leaf, Tensor)]
        with changed_mode(grad_enabled=True):
            outputs = [recorder.operand(tensor) for tensor in tensors]
    if _looks(call) != before:
        raise Unrecordable("it changes one of its arguments.")
    if any(tensor._name is not None for tensor in stand_ins):  # A name is made when it is first asked for.
        raise Unrecordable("it uses the name of an argument, which is not part of the signature.")
    for leaf in leaves(returned):
        if not isinstance(leaf, (Tensor, type, *PLAIN)):
            raise Unrecordable(f"it returns a {type(leaf).__name__}. Return tensors in lists, tuples or dicts.")
    if any(recorder.owner_of(value) in recorder.written.values() for value in outputs):
        raise Unrecordable("it returns a buffer that it has changed.")
    owners = [recorder.owner_of(value) for value in set(outputs)]
    if len(set(owners)) < len(owners) and any(map(recorder.is_rewritten_view, outputs)):
        raise Unrecordable("it returns a tensor together with a view of it that it has changed in place.")

    pruned = needed(recorder.calls, [*outputs, *recorder.written.values()], draws=True)
    outside = [value for value in recorder.captured if value in pruned.inputs or value in recorder.written]
    graph, captured = pruned._replace(inputs=[*inputs, *outside]), [recorder.captured[value] for value in outside]
    reach = sources_of_gradient(graph, [value in recorder.tracked for value in graph.inputs])
    if any(value in recorder.tracked and not reach.get(value) for value in outputs):
        raise Unrecordable("it makes a tensor with stop_gradient=False.")
    results = map_leaves(lambda leaf: TENSOR if isinstance(leaf, Tensor) else leaf, returned)
    return Trace(graph, captured, [graph.inputs.index(value) for value in recorder.written], results, conditions)


def _with_constants(trace: Trace) -> Trace:
    """Tensors that the function has made from Python's data, which nothing else can see or change, are constants."""
    graph, first = trace.graph, len(trace.graph.inputs) - len(trace.captured)
    found = [(weakref.ref(x), x._data) for x in trace.captured]
    trace.captured.clear()
    inputs, constants = list(graph.inputs[:first]), {}
    for position, (reference, array) in enumerate(found, first):
        if (tensor := reference()) is not None:
            inputs.append(graph.inputs[position])
            trace.captured.append(tensor)
        else:
            constants[graph.inputs[position]] = array.copy()
    count = len(graph.outputs) - len(trace.written)
    writes = {graph.inputs[at]: new for at, new in zip(trace.written, graph.outputs[count:], strict=True)}
    writes = {old: new for old, new in writes.items() if old not in constants}
    graph = Graph(inputs, constants, graph.calls, [*graph.outputs[:count], *writes.values()])
    return trace._replace(graph=graph, written=list(map(inputs.index, writes)))


def _attempt(
    function: Callable[..., Any], call: Any, values: Mapping[int, Value], survey: Survey, by: Witness
) -> Trace:
    """An argument that the function can also find by itself is passed as it is, so that `is` has its eager answer."""
    given: dict[int, Tensor] = {}

    def traced(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and id(leaf) not in given:
            given[id(leaf)] = leaf if id(leaf) in survey.ids else _stand_in(leaf, values[id(leaf)])
        return given.get(id(leaf), leaf)

    snapshot = Snapshot(survey)
    try:
        recorded = _record(function, map_leaves(traced, call), list(values.values()), by)
    finally:
        change = snapshot.undo()
    if change is not None:
        raise SideEffect(f"it {change}, which a graph cannot do.")
    return recorded


@span(COMPILING, "tracing for to_static")
def trace(
    function: Callable[..., Any], call: Any, values: Sequence[Value], is_guarded: bool = True
) -> tuple[Trace, Guards]:
    """`call` is (args, kwargs), and `values` stand for the distinct tensors in it. The guards say when it is stale.

    Unless it `is_guarded` the function may read what they cannot follow, and the graph has that as it is now.
    """
    tensors: list[Tensor] = []
    others: list[object] = []
    shapes = outline(call, tensors, others)  # It holds the classes and the keys of the arguments.
    distinct = {id(tensor): tensor for tensor in tensors}
    awake: set[int] = set()
    while True:
        survey = Survey([function, shapes, *others], awake)
        witness = Witness(survey.codes if is_guarded else None)
        try:
            recorded = _attempt(function, call, dict(zip(distinct, values, strict=True)), survey, witness)
        except Unsurveyed as error:
            if id(error.code) not in survey.dormant - awake:
                raise
            awake.add(id(error.code))
        else:
            recorded = _with_constants(recorded)
            return recorded, Guards(survey, recorded.captured, [*distinct.values()], others, witness.alarms)
