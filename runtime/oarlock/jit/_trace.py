"""Runs a function on tensors without values, to learn its graph. Nothing that it does on the way lasts."""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..core.ir import Graph, Value
from ..core.lengths import Condition
from ..core.mode import Unrecordable, changed_mode, require_untraced
from ..core.tensor import Tensor, wrap
from ..static._binding import needed
from ..static._plan import sources_of_gradient
from ..static._recorder import Recorder
from ._guards import Guards, Snapshot
from ._nests import PLAIN, leaves, map_leaves, outline
from ._survey import Survey

TENSOR = object()  # In a trace's `results`.


class SideEffect(Unrecordable):
    """It may be one that only a first call has, such as filling a cache."""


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


class _Mute:
    """Stands for `sys.stdout`, and stops a trace that prints. Other threads write as before."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> Any:
        if threading.get_ident() == self._thread:
            require_untraced("prints")
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _tracing(recorder: Recorder, conditions: dict[Condition, str]) -> Iterator[None]:
    refusals: list[Unrecordable] = []
    mute = sys.stdout = _Mute(sys.stdout)
    try:
        with changed_mode(recorder=recorder, refusals=refusals, conditions=conditions, replay=None):
            yield
        if refusals:
            raise refusals[0]
    finally:
        if sys.stdout is mute:
            sys.stdout = mute._stream


def _record(function: Callable[..., Any], call: Any, stand_ins: Mapping[int, Tensor]) -> Trace:
    inputs = [tensor._data for tensor in stand_ins.values()]
    recorder, conditions = Recorder(inputs), {}  # type: ignore[var-annotated]
    recorder.borrowed.update(inputs)
    args, kwargs = call = map_leaves(lambda leaf: stand_ins[id(leaf)] if isinstance(leaf, Tensor) else leaf, call)
    before = [(leaf, getattr(leaf, "_stop_gradient", None)) for leaf in leaves(call)]
    with _tracing(recorder, conditions):
        returned = function(*args, **kwargs)
        tensors = [leaf for leaf in leaves(returned) if isinstance(leaf, Tensor)]
        with changed_mode(grad_enabled=True):
            outputs = [recorder.operand(tensor) for tensor in tensors]
    if [(id(leaf), flag) for leaf, flag in before] != [
        (id(x), getattr(x, "_stop_gradient", None)) for x in leaves(call)
    ]:
        raise Unrecordable("it changes one of its arguments.")
    if any(tensor._name is not None for tensor in stand_ins.values()):  # A name is made when it is first asked for.
        raise Unrecordable("it uses the name of an argument, which is not part of the signature.")
    for leaf in leaves(returned):
        if not isinstance(leaf, (Tensor, *PLAIN)):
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


def trace(function: Callable[..., Any], call: Any, values: Sequence[Value]) -> tuple[Trace, Guards]:
    """`call` is (args, kwargs), and `values` stand for the distinct tensors in it. The guards say when it is stale."""
    tensors: list[Tensor] = []
    others: list[object] = []
    outline(call, tensors, others)
    stand_ins = {}
    for tensor, value in zip({id(tensor): tensor for tensor in tensors}.values(), values, strict=True):
        stand_ins[id(tensor)] = wrap(value)
        stand_ins[id(tensor)].stop_gradient = tensor._stop_gradient
    survey = Survey([function, *others])
    snapshot = Snapshot(survey)
    try:
        recorded = _record(function, call, stand_ins)
    finally:
        change = snapshot.undo()
    if change is not None:
        raise SideEffect(f"it {change}, which a graph cannot do.")
    recorded = _with_constants(recorded)
    return recorded, Guards(survey, recorded.captured, others)
