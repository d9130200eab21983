"""Runs a Program op by op, by the same kernels as eager code, and so to the same bits."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock_comm.callers import warn
from oarlock_comm.spans import FORWARD, span

from ..core.dtypes import is_floating
from ..core.ir import Value
from ..core.mode import changed_mode
from ..core.place import Array, Place, as_place
from ..core.tensor import Tensor, as_array, wrap
from ..optimizer import Optimizer
from ._binding import bind, needed, solve
from ._cache import Recent
from ._program import Program, calls_of, default_main_program
from ._scope import Scope, forget_state, global_scope


def _fed(value: Value, given: object, place: Place) -> Array:
    try:
        array = as_array(given, None if hasattr(given, "dtype") or not is_floating(value.dtype) else value.dtype, place)
    except (TypeError, ValueError) as error:
        raise type(error)(f"The input {value.name!r} cannot be fed this. {error}") from None
    is_exact = is_floating(array.dtype) == is_floating(value.dtype) and (value.dtype == bool) == (array.dtype == bool)
    fed = array.astype(value.dtype, copy=False) if is_exact else array
    if fed is not array and not is_floating(value.dtype) and (fed != array).any():
        raise ValueError(f"The input {value.name!r} is {value.dtype}, which cannot hold the values that it was fed.")
    return fed


class _Run:
    """A Program, cut down to what some fetches need and bound to the shapes of some feeds."""

    def __init__(self, program: Program, feeds: Mapping[Value, Array], fetches: Sequence[Value], place: Place) -> None:
        recorder = program._recorder
        steps = [operation for operation in program._operations if operation._optimizer]
        gradients = [value for step in steps for value in step._operands[1::2]]
        graph = needed(calls_of(program._operations), [*fetches, *recorder.written.values(), *gradients])
        if missing := [value.name for value in graph.inputs if value not in feeds and value not in recorder.captured]:
            raise ValueError(f"The Program needs {', '.join(map(repr, missing))}, which was not fed. Add it to feed.")
        lengths = solve({value: wrap(array)._spec() for value, array in feeds.items()}, program._conditions)
        self.fetch_count, self.inputs, self.graph = len(fetches), graph.inputs, bind(graph, lengths, place)

        # Each step comes where it was recorded, with its optimizer, parameters and gradients.
        kept, outputs = set(map(id, graph.calls)), iter(self.graph.outputs[len(graph.outputs) - len(gradients) :])
        calls = iter(self.graph.calls)
        self.schedule: list[Any] = []
        for operation in program._operations:
            self.schedule += [next(calls) for call in operation._calls if id(call) in kept]
            if operation._optimizer:
                pairs = [(recorder.captured[value], next(outputs)) for value in operation._operands[::2]]
                self.schedule.append((operation._optimizer, pairs))
        self.last_reads = {value: at for at, call in enumerate(self.schedule) for value in getattr(call, "inputs", ())}
        self.last_reads.update(dict.fromkeys(self.graph.outputs, -1))

    def __call__(self, inputs: Sequence[Array], scope: Scope, place: Place) -> list[Array]:
        arrays = dict(zip(self.graph.inputs, inputs, strict=True))
        for position, step in enumerate(self.schedule):
            if isinstance(step[0], Optimizer):
                pairs = [(scope._tensor_for(parameter, place), arrays[value]) for parameter, value in step[1]]
                _apply(scope._optimizer_for(step[0], place), pairs)
                continue
            result = step.op.run([arrays[value] for value in step.inputs], step.attrs)
            arrays.update(zip(step.outputs, result if isinstance(result, list) else [result], strict=True))
            for value in step.inputs:
                if self.last_reads[value] == position:
                    arrays.pop(value, None)
        return [arrays[value] for value in self.graph.outputs]


def _apply(optimizer: Optimizer, pairs: Sequence[tuple[Tensor, Array]]) -> None:
    optimizer.clear_grad(set_to_zero=False)
    for parameter, gradient in pairs:
        parameter.grad = wrap(gradient)
    optimizer.step()
    optimizer.clear_grad(set_to_zero=False)


def _start(program: Program, scope: Scope, place: Place) -> None:
    """Parameters get their values when they are made, so the first run only has to remember those."""
    for key, (parameter, first) in program._starts.items():
        tensor = scope._tensor_for(parameter, place)
        if first is None:
            program._starts[key] = parameter, tensor.numpy()
        else:
            tensor.set_value(first)
    for optimizer in program._optimizers:
        forget_state(scope._optimizer_for(optimizer, place))


class Executor:
    """Runs Programs on a place, by default the current one."""

    def __init__(self, place: Place | str | None = None) -> None:
        self.place = as_place(place)
        self._runs: weakref.WeakKeyDictionary[Program, Recent[_Run]] = weakref.WeakKeyDictionary()

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, object] | None = None,
        fetch_list: Sequence[Tensor | str] | Tensor | str | None = None,
        *,
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = True,
    ) -> list[Any]:
        """Compute `fetch_list` from the arrays in `feed`, and carry out the Program's writes and optimizer steps.

        Nothing else runs, so an input that none of these needs may be left out. Without `use_program_cache`, the shapes
        are checked anew.
        """
        program, scope = default_main_program() if program is None else program, scope or global_scope()
        if not isinstance(program, Program) or not isinstance(feed, Mapping | None):
            raise TypeError("Executor.run takes a Program, and as its feed a dict of arrays by the inputs' names.")
        if unknown := sorted(set(feed or ()) - set(program._feeds)):
            warn(f"The Program has no input {unknown[0]!r}. It has: {list(program._feeds)}.")
        fetches = [program._value(each, "fetch_list") for each in _flat(() if fetch_list is None else fetch_list)]
        with changed_mode(recorder=None, conditions=None, autocast=None, grad_enabled=False):
            feeds = {v: _fed(v, feed[name], self.place) for name, v in program._feeds.items() if feed and name in feed}
            key = program.program_id, *fetches, *((value, array.shape, array.dtype) for value, array in feeds.items())
            runs = self._runs.setdefault(program, Recent()) if use_program_cache else Recent()
            run = runs.fetch(key, lambda: _Run(program, feeds, fetches, self.place))
            _start(program, scope, self.place)
            results = self._carry_out(program, run, feeds, scope)[: len(fetches)]
            return [wrap(array).numpy() if return_numpy else Tensor(array, self.place) for array in results]

    @span(FORWARD, "Executor.run")
    def _carry_out(self, program: Program, run: _Run, feeds: Mapping[Value, Array], scope: Scope) -> list[Array]:
        captured, written = program._recorder.captured, program._recorder.written

        def held(value: Value) -> Tensor:
            tensor = scope._tensor_for(captured[value], self.place, value in written or captured[value].persistable)
            if tensor._spec() != value.spec:
                raise ValueError(f"{tensor.name} was {value.spec} when it was recorded, and is now {tensor._spec()}.")
            return tensor

        results = run(
            [feeds[value] if value in feeds else held(value)._data for value in run.inputs], scope, self.place
        )
        for value, new in zip(written, results[run.fetch_count :], strict=False):
            held(value).set_value(wrap(new))
        return results

    def close(self) -> None:
        """Forget what was worked out for the Programs that have run."""
        self._runs.clear()


def _flat(fetches: Any) -> list[Any]:
    return [each for part in fetches for each in _flat(part)] if isinstance(fetches, list | tuple) else [fetches]
