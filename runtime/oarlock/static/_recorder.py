"""Turns the ops that code calls into the calls of a Graph.

Real tensors that take part, such as parameters, become inputs. A change in place becomes a new value, which is passed
up to the tensors that the changed one is a view of. Any other view of that memory is then out of date, and using it is
refused, as is every write whose effect would depend on how memory is laid out.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from ..core.dtypes import is_floating
from ..core.graph import Spec
from ..core.ir import Call, Value
from ..core.mode import Unrecordable, caller_line, changed_mode, mode
from ..core.op import Kind, Op
from ..core.place import Place, as_place
from ..core.tensor import Tensor
from ..ops.views import _detach, _write_view
from ._known import work_out
from ._primitives import decompose, prim


class _View(NamedTuple):
    parent: Tensor
    of: Value  # What the parent stood for.
    call: Call


def _refuse(action: str) -> NoReturn:
    raise Unrecordable(f"{caller_line()} {action}, which a graph cannot do. Compute a new tensor instead.")


def _place_of_result(op: Op, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Place:
    if "target" in attrs or not operands:
        return as_place(attrs.get("target") or attrs.get("place"))
    for other in operands:
        if mode.refusals is not None and other.place != operands[0].place:
            raise ValueError(f"{op.name} got tensors on {operands[0].place} and on {other.place}.")
    return operands[0].place


def infer(op: Op, inputs: Iterable[Value], attrs: Mapping[str, Any]) -> Spec | list[Spec]:
    with changed_mode(conditions=None):  # The rule runs again once the lengths are known.
        return op.result_specs([value.spec for value in inputs], dict(attrs))


class Recorder:
    """Serves as `mode.recorder`. `defined` are the values that exist beforehand."""

    def __init__(self, defined: Iterable[Value] = ()) -> None:
        self.calls: list[Call] = []
        self.defined = set(defined)
        self.captured: dict[Value, Tensor] = {}
        self.written: dict[Value, Value] = {}  # For a captured tensor's value, the one that it has been given since.
        self.borrowed: set[Value] = set()  # The caller's own tensors, which must not change.
        self.tracked: set[Value] = set()  # Those that a gradient is wanted for, as far as is known now.
        self._value_of_id: dict[int, Value] = {}
        self._constant: set[Value] = set()  # Those that no gradient can ever pass through.
        self._cuts: dict[Value, Value] = {}
        self._views: dict[Value, _View] = {}
        self._memory: dict[Value, list[Value]] = {}  # The values that may share it, its owner first.
        self._outdated: set[Value] = set()

    def __call__(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Value | list[Value]:
        if prim.enabled and (lowered := decompose(op, inputs, attrs)) is not None:
            return self.value_of(lowered)
        operands = [self.operand(tensor) if op.rules else self.value_of(tensor) for tensor in inputs]
        specs = infer(op, operands, attrs)
        call = self._emit(op, operands, attrs, specs if isinstance(specs, list) else [specs])
        if op.kind is Kind.VIEW and not any(index.shape for index in operands[1:]):
            for output in call.outputs:
                self._note_view(output, _View(inputs[0], self.value_of(inputs[0]), call))
        return list(call.outputs) if isinstance(specs, list) else call.outputs[0]

    def _emit(self, op: Op, operands: Sequence[Value], attrs: Mapping[str, Any], specs: Sequence[Spec]) -> Call:
        place = _place_of_result(op, operands, attrs)
        call = Call(op, tuple(operands), dict(attrs), tuple(Value(spec, place) for spec in specs))
        self.defined.update(call.outputs)
        for output in call.outputs:
            if not (op.rules and is_floating(output.dtype)) or self._constant.issuperset(operands):
                self._constant.add(output)
            elif not self.tracked.isdisjoint(operands):
                self.tracked.add(output)
        work_out(call)
        self.append(call)
        return call

    def append(self, call: Call) -> None:
        self.calls.append(call)

    def capture(self, tensor: Tensor, value: Value | None = None) -> Value:
        """The input that stands for a real tensor."""
        if id(tensor) not in self._value_of_id:
            if any(self.captured[each]._version is tensor._version for each in self.written):
                _refuse("uses a second view of a buffer that it has changed")
            value = self._value_of_id[id(tensor)] = value or Value(tensor._spec(), tensor.place, tensor._name or "")
            self.captured[value] = tensor
            self.defined.add(value)
        return self._value_of_id[id(tensor)]

    def value_of(self, tensor: Tensor) -> Value:
        value = tensor._data
        if not isinstance(value, Value):
            value = self.capture(tensor)
            return self.written.get(value, value)
        if value not in self.defined:
            raise Unrecordable(f"{caller_line()} uses {value.spec}, which belongs to another Program or trace.")
        if value in self._outdated:
            _refuse("uses a tensor whose memory it has changed through another view")
        return value

    def is_current(self, tensor: Tensor) -> bool:
        return tensor._data not in self._outdated

    def operand(self, tensor: Tensor) -> Value:
        """The tensor's value, behind a `detach` if no gradient is to reach it from here."""
        value = self.value_of(tensor)
        if mode.grad_enabled and not tensor._stop_gradient:
            if value is not tensor._data and value not in self.captured:
                _refuse("trains a parameter that it has changed in place")
            self.tracked.add(value)
            self._constant.discard(value)
        elif value in self.tracked or not (mode.grad_enabled or value in self._constant):
            if value not in self._cuts and is_floating(value.dtype):
                self._cuts[value] = self._emit(_detach, [value], {}, [value.spec]).outputs[0]
            return self._cuts.get(value, value)
        return value

    # Changes in place

    def _note_view(self, value: Value, view: _View) -> None:
        self._views[value] = view
        self._memory[value] = self._memory.setdefault(view.of, [view.of])
        self._memory[value].append(value)

    def owner_of(self, value: Value) -> Value:
        return self._memory.get(value, [value])[0]

    def is_rewritten_view(self, value: Value) -> bool:
        """Whether it shares its parent's memory although no view op has made it."""
        return value in self._views and value not in self._views[value].call.outputs

    def _is_outside(self, value: Value) -> bool:
        return value in self.captured or value in self.borrowed or value in self.written.values()

    def require_own(self, x: Tensor) -> None:
        if self._is_outside(self.value_of(x)):
            _refuse("changes the shape or dtype of an argument or a buffer in place")

    def _is_surely_a_view(self, view: _View) -> bool:
        name = view.call.op.name
        if name == "reshape":
            is_dense = view.of not in self._views and not self._is_outside(view.of)
        else:
            is_dense = name in ("detach", "diagonal", "getitem", "transpose") and len(view.call.inputs) == 1
        return is_dense and self.value_of(view.parent) is view.of

    def write(self, x: Tensor, new: Tensor) -> None:
        """From now on `x` stands for `new`, which has just been computed."""
        owner = self.owner_of(self.value_of(x))
        if owner in self.borrowed:
            _refuse("changes an argument in place")
        updates: list[tuple[Tensor, Tensor, _View | None]] = []
        view = self._views.get(self.value_of(x))
        while view is not None and self._is_surely_a_view(view):
            updates.append((x, new, view))
            if view.call.op is _detach or view.parent._stop_gradient != x._stop_gradient:
                if not self._is_outside(view.of) and (view.of in self.tracked or not new._stop_gradient):
                    _refuse("changes a tensor in place across detach() or no_grad()")
                new = new.detach()
            if view.call.op is not _detach:
                new = _write_view(view.parent, new, view=view.call.op.name, attrs=view.call.attrs)
            x, view = view.parent, self._views.get(view.of)
        if view is not None and self._is_outside(owner):
            _refuse("changes a buffer through a tensor that may or may not share its memory")
        updates.append((x, new, None))

        self._outdated.update(self._memory.get(owner, [owner]))
        for tensor, result, _ in updates:
            self._rebind(tensor, result)
        for tensor, _, taken in reversed(updates):
            if taken is not None:
                self._note_view(tensor._data, taken._replace(of=self.value_of(taken.parent)))

    def _rebind(self, tensor: Tensor, new: Tensor) -> None:
        self._views.pop(new._data, None)  # It stands for the memory of `tensor` now.
        self._memory.pop(new._data, None)
        if isinstance(tensor._data, Value):
            if not (mode.grad_enabled or tensor._stop_gradient):
                _refuse("changes a tensor that has a gradient in place under no_grad()")
            tensor._data, tensor._edge, tensor._stop_gradient = new._data, new._edge, new._stop_gradient
            tensor._note_write()
            return
        version = tensor._shared_version()
        if any(other._version is version and other is not tensor for other in self.captured.values()):
            _refuse("changes a buffer of which it uses a second view")
        if not new._stop_gradient and mode.refusals is not None:
            _refuse("gives a buffer a value that has a gradient")
        self.written[self.capture(tensor)] = self.value_of(new)
