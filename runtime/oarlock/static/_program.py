"""A Program: op calls that were recorded from the same definitions that run eagerly.

Real tensors that take part, such as parameters, are held by reference, so each run reads their current values.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..autograd import no_grad
from ..core.dtypes import DTypeLike, as_dtype
from ..core.graph import Spec
from ..core.ir import Call, Value, replay
from ..core.lengths import Condition, open_shape
from ..core.mode import eagerly, mode, require_untraced
from ..core.op import Op
from ..core.place import as_place
from ..core.tensor import Tensor, require_tensor, wrap
from ..nn._parameter import Parameter
from ..optimizer import Optimizer
from ..optimizer._optimizer import _ids_of
from ._binding import needed
from ._input_spec import as_shape
from ._operations import Block, Operation, listing, op_name
from ._primitives import prim
from ._recorder import Recorder
from ._rewriting import differentiate, for_test

_next_id = itertools.count(1).__next__


class _ProgramRecorder(Recorder):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.holders: dict[Value, Tensor] = {}  # The tensors that scripts have, and mark.

    def __call__(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Value | list[Value]:
        for tensor in inputs:
            self.holders[self.value_of(tensor)] = tensor
        return super().__call__(op, inputs, attrs)

    def append(self, call: Call) -> None:
        self.program._append(Operation._of(call))

    def capture(self, tensor: Tensor, value: Value | None = None) -> Value:
        count, value = len(self.captured), super().capture(tensor, value)
        if len(self.captured) > count:
            value.name, self.holders[value] = tensor.name, tensor
            kind = "parameter" if isinstance(tensor, Parameter) else "constant"
            self.program._append(Operation(f"builtin.{kind}", results=[value]))
        return value

    def _rebind(self, tensor: Tensor, new: Tensor) -> None:
        """Giving a parameter fixed values, or editing one that has met no data yet, happens at once and only once."""
        calls = calls_of(self.program._operations) if isinstance(tensor, Parameter) else None
        if calls is not None:
            fed, own = (
                _computed_from(start, calls) for start in (self.program._feeds.values(), [self.capture(tensor)])
            )
            if new._data not in fed and (new._data not in own or (tensor.trainable and fed.isdisjoint(own))):
                graph = needed(calls, [new._data])
                with eagerly(), no_grad():
                    tensor.set_value(replay(graph, [self.captured[value] for value in graph.inputs])[0])
                self._outdated.discard(self.capture(tensor))
                return
        super()._rebind(tensor, new)

    def declare(self, parameter: Tensor) -> None:
        self.capture(parameter)
        default_startup_program()._recorder.capture(parameter)
        default_startup_program()._starts[id(parameter)] = parameter, None

    def minimize(
        self, optimizer: Optimizer, loss: Tensor, startup: object, parameters: Any, no_grad_set: Any
    ) -> tuple[list[Operation], list[tuple[Tensor, Tensor]]]:
        if not isinstance(startup, Program | None):
            raise TypeError(f"minimize takes a Program as its startup_program, not {type(startup).__name__}.")
        program, own = self.program, optimizer._all_parameters
        known = own or program.all_parameters()
        chosen = _ids_of(list(parameters or ()) or known, known)
        if strangers := chosen - set(map(id, known)):
            raise ValueError(f"minimize got {len(strangers)} parameters that this optimizer or Program does not have.")
        pairs = program._backward(loss, [each for each in known if id(each) in chosen], no_grad_set)
        if not pairs:
            raise ValueError("The loss depends on no trainable parameter, so there is nothing to minimize.")
        if not own:
            optimizer._adopt([parameter for parameter, _ in pairs])
        operands = [value for parameter, gradient in pairs for value in (self.capture(parameter), gradient._data)]
        step = Operation(f"pd_op.{type(optimizer).__name__.lower()}_", (), operands, trains=True, optimizer=optimizer)
        program._append(step)
        (startup or default_startup_program())._optimizers.append(optimizer)
        return [step], pairs


class Program:
    """In static mode, ops are appended to the default main Program. An Executor runs it."""

    def __init__(self) -> None:
        self._operations: list[Operation] = []
        self._feeds: dict[str, Value] = {}
        self._conditions: dict[Condition, str] = {}
        self._recorder = _ProgramRecorder(self)
        self._id = _next_id()
        # What it sets going as a startup program: each parameter with its first values, once it has run.
        self._starts: dict[int, tuple[Tensor, Any]] = {}
        self._optimizers: list[Optimizer] = []

    @property
    def program_id(self) -> int:
        """A number that no other Program has, and that changes whenever this one does."""
        return self._id

    def global_block(self) -> Block:
        """The only block, which lists the ops."""
        return Block(self)

    def block(self, index: int) -> Block:
        """The only block, whose index is 0."""
        if index != 0:
            raise IndexError(f"A Program holds no control flow, so its only block is 0, not {index!r}.")
        return Block(self)

    @property
    def blocks(self) -> list[Block]:
        """A list of the only block."""
        return [Block(self)]

    @property
    def num_blocks(self) -> int:
        """Always 1, since a Program holds no control flow."""
        return 1

    def num_ops(self) -> int:
        """How many ops it holds."""
        return len(self._operations)

    def all_parameters(self) -> list[Tensor]:
        """The parameters that its ops use."""
        return [tensor for tensor in self._recorder.captured.values() if isinstance(tensor, Parameter)]

    def list_vars(self) -> list[Tensor]:
        """The results of all its ops."""
        holders = self._recorder.holders
        return [holders[v] if v in holders else wrap(v) for operation in self._operations for v in operation._results]

    def clone(self, for_test: bool = False) -> Program:
        """A copy that shares the parameters, and from which the same tensors can be fetched.

        With `for_test` it has no backward and no optimizer, dropout is off, and BatchNorm uses its running statistics.
        """
        twin = Program()
        for mine, theirs in ((self, twin), (self._recorder, twin._recorder)):
            vars(theirs).update(
                {key: copy.copy(v) for key, v in vars(mine).items() if isinstance(v, list | dict | set)}
            )
        if for_test:
            twin._keep_inference()
        return twin

    def __str__(self) -> str:
        return "".join(["{\n", *(f"    {line}\n" for line in listing(self._operations)), "}"])

    def _keep_inference(self) -> None:
        forward = [operation for operation in self._operations if not operation._trains]
        calls, self._recorder.written = for_test(calls_of(forward), self._recorder.written)
        self._operations = [operation for operation in forward if not operation._calls and operation._results]
        defined = {operation._results[0] for operation in self._operations}
        for call in calls:
            if defined.issuperset(call.inputs):  # Else it reads a gradient.
                self._append(Operation._of(call))
                defined.update(call.outputs)
        self._recorder.defined = defined
        self._recorder.written = {old: new for old, new in self._recorder.written.items() if new in defined}

    def _append(self, operation: Operation) -> None:
        self._operations.append(operation)
        self._id = _next_id()

    def _add_feed(self, value: Value) -> Tensor:
        self._feeds[value.name], tensor = value, wrap(value)
        self._recorder.defined.add(value)
        self._recorder.holders[value], tensor.name = tensor, value.name
        self._append(Operation("pd_op.data", results=[value]))
        return tensor

    def _value(self, given: Tensor | str, role: str) -> Value:
        """What a tensor or a name stands for here."""
        recorder = self._recorder
        if isinstance(given, str):
            found = [self._feeds[given]] if given in self._feeds else [v for v in recorder.defined if v.name == given]
        elif isinstance(require_tensor(given, role)._data, Value):
            found = [given._data]
        else:
            found = [value for value, tensor in recorder.captured.items() if tensor is given]
        if not found or found[0] not in recorder.defined:
            shown = repr(given) if isinstance(given, str) else given._name or given._spec()
            raise ValueError(f"{role} has {shown}, which is not part of this Program.")
        return found[0]

    def _gradients(
        self, seeds: Sequence[tuple[Value, Value | None]], wanted: Sequence[Value], blocked: Iterable[Value] = ()
    ) -> list[Tensor | None]:
        own, calls = self._recorder, calls_of(self._operations)
        stopped = {value for value in own.tracked if value in own.holders and own.holders[value]._stop_gradient}
        found, recorder, starts = differentiate(calls, seeds, wanted, {*blocked, *stopped}, self._conditions)
        for value, tensor in recorder.captured.items():  # Tables that the rules have made.
            own.captured[value] = tensor
            self._append(Operation("builtin.constant", results=[value], trains=True))
        own.defined |= recorder.defined
        bounds = [*([] if prim.enabled else starts), len(recorder.calls)]
        for call in recorder.calls[: bounds[0]]:
            self._append(Operation._of(call, trains=True))
        for start, stop in itertools.pairwise(bounds):
            if start < stop:
                self._append(Operation(f"pd_op.{op_name(starts[start])}_grad", recorder.calls[start:stop], trains=True))
        used = {*found, *(value for operation in self._operations for value in operation._operands)}
        for operation in self._operations:
            if len(operation._calls) > 1:
                operation._results = [value for call in operation._calls for value in call.outputs if value in used]
        return [None if value is None else _tracked(value) for value in found]

    def _backward(self, loss: Tensor, wanted: Sequence[Tensor], no_grad_set: Any) -> list[tuple[Tensor, Tensor]]:
        blocked = {self._value(each, "no_grad_set") for each in no_grad_set or ()}
        used = [tensor for tensor in wanted if self._has(tensor) and not tensor._stop_gradient]
        values = [self._value(tensor, "parameter_list") for tensor in used]
        found = self._gradients([(self._value(loss, "The loss"), None)], values, blocked)
        return [(tensor, gradient) for tensor, gradient in zip(used, found, strict=True) if gradient is not None]

    def _has(self, tensor: Tensor) -> bool:
        return isinstance(tensor._data, Value) or any(tensor is each for each in self._recorder.captured.values())

    def _recording(self) -> Mapping[str, Any]:
        return {"recorder": self._recorder, "conditions": self._conditions}


def _computed_from(start: Iterable[Value], calls: Iterable[Call]) -> set[Value]:
    found = set(start)
    for call in calls:
        if not found.isdisjoint(call.inputs):
            found.update(call.outputs)
    return found


def _tracked(value: Value) -> Tensor:
    tensor = wrap(value)
    tensor.stop_gradient = False
    return tensor


def calls_of(operations: Iterable[Operation]) -> list[Call]:
    return [call for operation in operations for call in operation._calls]


_defaults = [Program(), Program()]


def default_main_program() -> Program:
    """The Program that ops are appended to in static mode."""
    return _defaults[0]


def default_startup_program() -> Program:
    """The Program that gives parameters their first values."""
    return _defaults[1]


def enable_static() -> None:
    """From now on, append this thread's ops to the default main Program instead of running them."""
    require_untraced("enters static mode")
    vars(mode).update(default_main_program()._recording())


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make these the default Programs inside a block."""
    if not isinstance(main_program, Program) or not isinstance(startup_program, Program | None):
        raise TypeError("program_guard takes a Program, and perhaps a second one for the startup.")
    require_untraced("uses program_guard")
    outer = _defaults.copy()
    try:
        _switch_to([main_program, startup_program or outer[1]])
        yield
    finally:
        _switch_to(outer)


def _switch_to(programs: list[Program]) -> None:
    _defaults[:] = programs
    if mode.recorder is not None:
        enable_static()


def data(name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None, lod_level: int = 0) -> Tensor:
    """An input of the default main Program, which each run is fed by name. None or -1 leaves an axis open."""
    program = default_main_program()
    if mode.recorder is not program._recorder:
        raise RuntimeError("static.data works only in static mode. Call enable_static() first.")
    if not isinstance(name, str) or not name:
        raise TypeError(f"static.data takes a name first, not {name!r}.")
    if lod_level:
        raise NotImplementedError("Tensors have no levels of detail. Pad the sequences, and leave out lod_level.")
    spec = Spec(open_shape(name, as_shape(shape)), as_dtype(dtype))
    return program._add_feed(Value(spec, as_place(None), name))
