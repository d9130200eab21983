"""What all optimizers share: groups, rates, decay, clipping, and state in flat memory."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock_comm.jit import Lazy

from ..core.place import Array, Namespace, namespace_of
from ..core.tensor import Tensor, as_array, wrap
from ..regularizer import L1Decay, L2Decay
from ._plan import Plan
from .lr import LRScheduler

Decay = float | L1Decay | L2Decay | None
Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]] | None
Clip = Callable[..., Sequence[tuple[Tensor, Tensor]]] | None

_SCHEDULE_KEY = "LR_Scheduler"
_ALIGNMENT = 16  # Elements, so that each parameter's state starts a whole number of cache lines in.


class Entry:
    """One parameter, with its group's options and its state."""

    __slots__ = ("options", "parameter", "state", "steps")

    def __init__(self, parameter: Tensor, options: dict[str, Any]) -> None:
        self.parameter, self.options = parameter, options
        self.state: list[Array] | None = None  # Made on first use, so that a frozen parameter has none.
        self.steps = 0


class Step(NamedTuple):
    """One parameter's next update."""

    options: dict[str, Any]
    number: int
    rate: float
    l2: float
    shrink: float


class Optimizer:
    """The base of the optimizers.

    `parameters` is a list of tensors, or of groups: dicts with "params" and options that replace the
    optimizer's. A group's `learning_rate` multiplies the optimizer's. What a group sets also replaces what a
    ParamAttr set. Each group is clipped by itself.
    """

    # A subclass names its state, and gives its rule as an array reference and as a native loop.
    _slots: tuple[str, ...] = ()
    _loop: Lazy | None = None

    def _settings(self, step: Step) -> tuple[float, ...]:
        """The numbers that the rule needs."""
        raise NotImplementedError

    def _reference(self, xp: Namespace, arrays: Sequence[Array], settings: tuple[float, ...]) -> None:
        """Update the weight and the state in place. `arrays` are the weight, the gradient and the state."""
        raise NotImplementedError

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        **defaults: Any,
    ) -> None:
        self._learning_rate = learning_rate if isinstance(learning_rate, LRScheduler) else _as_rate(learning_rate)
        self._name = name
        if parameters is None or isinstance(parameters, Tensor | Mapping):
            raise ValueError("An optimizer needs a list of parameters. Pass parameters=model.parameters().")
        given: list[Any] = list(parameters)
        if not given:
            raise ValueError("The list of parameters is empty. Are the model's layers attributes, or in a LayerList?")
        defaults |= {"learning_rate": 1.0, "weight_decay": weight_decay, "grad_clip": grad_clip}
        groups = given if isinstance(given[0], Mapping) else [{"params": dict.fromkeys(given)}]
        self._groups = [self._entries_of(group, defaults) for group in groups]
        self._entries = [entry for group in self._groups for entry in group]
        self._parameter_list = [entry.parameter for entry in self._entries]
        if len(set(map(id, self._parameter_list))) < len(self._parameter_list):
            raise ValueError("A parameter is in two groups, so it would be updated twice. Keep it in one.")
        self._plan: Plan | None = None

    def _entries_of(self, group: Mapping[str, Any], defaults: dict[str, Any]) -> list[Entry]:
        if "params" not in group or not set(group) <= {"params", "name", *defaults}:
            raise ValueError(f"A group has 'params' and any of {sorted(defaults)}, not {sorted(group)}.")
        options = defaults | {key: value for key, value in group.items() if key != "params"}
        options["given"] = set(group)
        self._check(options)
        members = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        for member in members:
            if not isinstance(member, Tensor) or not member.is_leaf:
                found = "the result of an op" if isinstance(member, Tensor) else type(member).__name__
                raise TypeError(f"An optimizer updates parameters, not {found}. Pass parameters=model.parameters().")
        return [Entry(member, options) for member in members]

    def _check(self, options: dict[str, Any]) -> None:
        """Validate one group's options."""
        decay = options["weight_decay"]
        if not (
            decay is None
            or isinstance(decay, L1Decay | L2Decay)
            or (isinstance(decay, numbers.Real) and float(decay) >= 0)
        ):
            raise ValueError(f"weight_decay is a number of 0 or more, an L1Decay or an L2Decay, not {decay!r}.")
        if isinstance(options["grad_clip"], type) or not (
            options["grad_clip"] is None or callable(options["grad_clip"])
        ):
            raise TypeError(
                f"grad_clip is an object such as nn.ClipGradByGlobalNorm(1.0), not {options['grad_clip']!r}."
            )

    def get_lr(self) -> float:
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("This optimizer's rate follows a schedule. Change the schedule instead.")
        self._learning_rate = _as_rate(value)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Make the gradients zero, or None. Zeros still move a parameter by momentum, and None does not."""
        for parameter in self._parameter_list:
            parameter.clear_gradient(set_to_zero)

    clear_gradients = clear_grad

    def minimize(self, loss: Tensor) -> None:
        """`step`, for the gradients that `loss.backward()` has left."""
        if not loss.stop_gradient and all(parameter.grad is None for parameter in self._parameter_list):
            raise RuntimeError("minimize applies existing gradients, and there are none. Call loss.backward() first.")
        self.step()

    # Stepping

    def step(self) -> None:
        """Update every trainable parameter that has a gradient."""
        rate = self.get_lr()
        entries: list[Entry] = []
        arrays: list[Array] = []  # A weight and its gradient, for each entry.
        settings = []
        for group in self._groups:
            latest = None
            for entry, gradient in self._gradients_of(group):
                parameter = entry.parameter
                traits = self._traits(entry)
                if (traits, entry.steps) != latest:  # Neighbours are nearly always alike.
                    latest, (multiplier, decay, shrink) = (traits, entry.steps), traits
                    l1, l2 = _coefficients(decay)
                    row = self._settings(Step(entry.options, entry.steps + 1, rate * multiplier, l2, shrink))
                if l1:
                    gradient = gradient + l1 * namespace_of(gradient).sign(parameter._data)
                settings.append(row)
                entries.append(entry)
                arrays += parameter._data, gradient

        if self._plan is None or not self._plan.is_for(arrays):
            self._give_state(entries)
            self._plan = Plan(arrays, [entry.state or [] for entry in entries], self._loop)
        self._plan.run(self._reference, settings)

        for entry in entries:
            entry.steps += 1
            entry.parameter._shared_version().bump()
        for watcher in {parameter._leaf.watcher for parameter in self._parameter_list if parameter._leaf}:
            if watcher is not None:
                watcher.count_update()

    def _traits(self, entry: Entry) -> tuple[float, Decay, float]:
        """A parameter's multiple of the rate, the decay that joins its gradient, and the one that shrinks it."""
        marks, options = entry.parameter.__dict__, entry.options
        multiplier, decay = options["learning_rate"], options["weight_decay"]
        if "optimize_attr" in marks and "learning_rate" not in options["given"]:
            multiplier = marks["optimize_attr"]["learning_rate"]
        if "weight_decay" not in options["given"]:
            decay = marks.get("regularizer") or decay
        return multiplier, decay, 0

    def _gradients_of(self, group: list[Entry]) -> list[tuple[Entry, Array]]:
        found = [
            (entry, leaf.value())
            for entry in group
            if (leaf := entry.parameter._leaf) is not None and leaf.exists and not entry.parameter._stop_gradient
        ]
        clip = group[0].options["grad_clip"] if found else None
        if clip is None:
            return found
        entries = {id(entry.parameter): entry for entry, _ in found}
        pairs = clip([(entry.parameter, entry.parameter.grad) for entry, _ in found])
        return [(entries[id(parameter)], parameter._matching(gradient, "grad_clip")) for parameter, gradient in pairs]

    def _give_state(self, entries: Sequence[Entry]) -> None:
        """Zeros for the entries that have no state yet, in one block for each dtype and slot."""
        blocks: dict[tuple[Namespace, Any], list[Entry]] = {}
        for entry in entries:
            if entry.state is None:
                data = entry.parameter._data
                # The squares of small gradients would vanish in 16 bits.
                blocks.setdefault((namespace_of(data), data.dtype if data.itemsize >= 4 else "float32"), []).append(
                    entry
                )
        for (xp, dtype), members in blocks.items():
            sizes = [-(-entry.parameter.size // _ALIGNMENT) * _ALIGNMENT for entry in members]
            block, start = xp.zeros((len(self._slots), sum(sizes)), dtype), 0
            for entry, size in zip(members, sizes, strict=True):
                entry.state = [
                    row[start : start + entry.parameter.size].reshape(entry.parameter.shape) for row in block
                ]
                start += size

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not keep the plan, which holds the addresses of this one's arrays."""
        return vars(self) | {"_plan": None}

    # State

    def _counters(self, entry: Entry) -> dict[str, Array]:  # noqa: ARG002
        """How Paddle stores `entry.steps`, by slot."""
        return {}

    def _steps_from(self, entry: Entry, counters: Mapping[str, Array]) -> int:  # noqa: ARG002
        return 0

    def state_dict(self) -> dict[str, Any]:
        """Copies of the state, under Paddle's keys: `<parameter name>_<slot>_0`."""
        state: dict[str, Any] = {}
        for entry in self._entries:
            if entry.state is not None:
                for slot, array in (*zip(self._slots, entry.state, strict=True), *self._counters(entry).items()):
                    state[f"{entry.parameter.name}_{slot}_0"] = wrap(array.copy())
        if isinstance(self._learning_rate, LRScheduler):
            state[_SCHEDULE_KEY] = self._learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load what `state_dict` gave, for parameters of the same names. Nothing changes if it does not fit."""
        left = {key: value for key, value in state_dict.items() if key != _SCHEDULE_KEY}
        loaded = {entry: self._take_state(entry, left) for entry in self._entries}
        if left:
            raise ValueError(
                f"The state holds {next(iter(left))}, which belongs to no parameter here; the first is named "
                f"{self._parameter_list[0].name}. Build the same model and optimizer, in the same order."
            )
        if _SCHEDULE_KEY in state_dict and isinstance(self._learning_rate, LRScheduler):
            self._learning_rate.set_state_dict(state_dict[_SCHEDULE_KEY])
        for entry in self._entries:
            entry.state, entry.steps = None, 0
        self._plan = None
        self._give_state([entry for entry, arrays in loaded.items() if arrays])
        for entry, arrays in loaded.items():
            for slot, target in zip(self._slots, entry.state or (), strict=False):
                target[...] = arrays[slot]
            entry.steps = self._steps_from(entry, arrays) if arrays else 0

    def _take_state(self, entry: Entry, left: dict[str, Any]) -> dict[str, Array]:
        """Move one parameter's arrays out of `left`: all of them, or none."""
        parameter = entry.parameter
        shapes = dict.fromkeys(self._slots, parameter._data.shape) | dict.fromkeys(self._counters(entry), (1,))
        keys = {slot: f"{parameter.name}_{slot}_0" for slot in shapes}
        arrays = {slot: as_array(left.pop(key), None, parameter.place) for slot, key in keys.items() if key in left}
        for slot, shape in shapes.items() if arrays else ():
            if slot not in arrays or arrays[slot].shape != shape:
                raise ValueError(f"The state lacks {keys[slot]} of shape {list(shape)}. Is it another model's?")
        return arrays


def _coefficients(decay: Decay) -> tuple[float, float]:
    """The L1 and the L2 coefficient. A plain number is L2."""
    if isinstance(decay, L1Decay):
        return decay._coeff, 0
    return 0, decay._coeff if isinstance(decay, L2Decay) else decay or 0


def _as_rate(value: object) -> float:
    if not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise ValueError(
            f"The learning rate comes first, as a number of 0 or more or an LRScheduler, but it is a "
            f"{type(value).__name__}{f' of {value}' if isinstance(value, numbers.Real) else ''}."
        )
    return float(value)
