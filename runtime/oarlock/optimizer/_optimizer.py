"""What all optimizers share: groups, rates, decay, clipping, and state in flat memory."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from oarlock_comm.callers import warn
from oarlock_comm.jit import Lazy
from oarlock_comm.spans import OPTIMIZER, span

from ..core.dtypes import DType, float32, is_half
from ..core.graph import count_writes
from ..core.leaf import Leaf
from ..core.mode import mode, require_unrecorded, require_untraced
from ..core.place import Array, Namespace, Place, moved
from ..core.tensor import Tensor, require_tensor
from ..regularizer import L1Decay, L2Decay
from ._groups import (
    Clip,
    Decay,
    Entry,
    Group,
    Option,
    Options,
    Parameters,
    Powers,
    as_powers,
    check_options,
    in_order,
    working_dtype,
)
from ._plan import Plan, Rule
from ._roster import Roster
from ._selection import Cohort, Survey
from ._sharding import ShardedPlan, Sharding
from ._state import Layout, Record
from ._step import Settings, Step
from .lr import LRScheduler

Pairs = list[tuple[Tensor, Tensor]]
# A parameter's multiple of the rate, the decay that joins its gradient, and the decay that bypasses it.
Traits = tuple[float, Decay, float]

_SCHEDULE_KEY = "LR_Scheduler"
_ALIGNMENT = 16  # Elements, so that each parameter's state starts a whole number of cache lines in.
_MISSPELLINGS = {"lr": "learning_rate", "betas": "beta1 and beta2", "eps": "epsilon"}
# The methods that Paddle's `step` calls on its way to an update. Ours calls none of them.
_PADDLES_HOOKS = (
    "_add_accumulator",
    "_add_moments_pows",
    "_append_optimize_multi_tensor_op",
    "_append_optimize_op",
    "_apply_optimize",
    "_create_accumulators",
    "_create_master_weight",
    "_create_optimization_pass",
    "_create_param_lr",
    "_create_regularization_of_grad",
    "_finish_update",
    "_get_accumulator",
    "_get_accumulator_master",
    "_global_learning_rate",
    "_multi_tensor_init",
    "_update_param_group",
    "append_regularization_ops",
    "apply_gradients",
)


class Optimizer:
    """The base of the optimizers. For a rule of your own, subclass it and override `step`.

    `parameters` is a list of tensors, or of groups: dicts with "params" and options that replace the
    optimizer's. A group's `learning_rate` multiplies the optimizer's. What a group sets also replaces what a
    ParamAttr set. Each group is clipped by itself.

    With `multi_precision`, each 16-bit parameter has a float32 master that takes the updates, however small.
    """

    # A rule names its state, and gives its update as an array reference and perhaps as a native loop.
    _slots: tuple[str, ...] = ()
    _power_slots: tuple[str, ...] = ()
    _loop: Lazy | None = None

    _multi_precision = False
    _sharding: Sharding | None = None
    _grad_clip = Option("grad_clip")
    regularization = Option("weight_decay")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if hooks := [name for name in _PADDLES_HOOKS if hasattr(cls, name)]:
            raise TypeError(
                f"{cls.__name__} defines {', '.join(hooks)}, which only Paddle's optimizers call, so it would train "
                "with its parent's rule. Write the rule in step(), and rename any such method that it calls. For "
                "rates that differ between parameters, use AdamW's lr_ratio or parameter groups."
            )

    def _settings(self, options: Options, rate: float, l2: float, shrink: float, powers: Powers) -> Settings:
        """The numbers that the rule needs."""
        raise NotImplementedError(f"{type(self).__name__} has no update rule. Override step(), or use e.g. SGD.")

    def _reference(self, xp: Namespace, arrays: Sequence[Array], settings: Settings) -> None:
        """Update the weight and the state in place. `arrays` are the weight, the gradient and the state."""
        raise NotImplementedError

    def _rule_for(self, _entry: Entry) -> Rule:
        return Rule(self._reference, self._loop)

    def _whole_axes(self, _entry: Entry) -> int:
        """How many last axes of a parameter the rule must see whole. Sharding cuts only across the others."""
        return 0

    def _state_dtype(self, parameter: Tensor) -> DType:
        return working_dtype(parameter.dtype)

    def _start(self, entry: Entry) -> None:
        """Fill in new state, which is zero so far."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        self._learning_rate = learning_rate if isinstance(learning_rate, LRScheduler) else _as_rate(learning_rate)
        self.regularization, self._grad_clip, self._name = weight_decay, grad_clip, name
        self._defaults: Options  # Each Option that has been set is in it.
        self._check(self._defaults)
        self._roster = Roster()
        self._survey: Survey | None = None
        self._plan: Plan | None = None
        if parameters is None and mode.recorder is not None:  # In static mode, `minimize` finds them.
            return
        if parameters is None or isinstance(parameters, Tensor | Mapping):
            raise ValueError("An optimizer needs a list of parameters. Pass parameters=model.parameters().")
        given = in_order(parameters)
        if not given:
            raise ValueError("The list of parameters is empty. Are the model's layers attributes, or in a LayerList?")
        if isinstance(given[0], Mapping):
            for group in given:
                self._add_param_group(group)
        else:
            self._adopt(given)

    # Parameters

    @property
    def _param_groups(self) -> list[Any]:
        """As in Paddle, what was given: tensors, or groups. Edits to it, and to a group's "params", apply."""
        return self._roster.listed if "_roster" in vars(self) else []

    @_param_groups.setter
    def _param_groups(self, listed: Iterable[Any] | None) -> None:
        if "_roster" not in vars(self):  # A subclass may set it before `__init__`, which then decides.
            return
        if not isinstance(listed, list) and not (listed := in_order(listed or ())):
            raise ValueError("The optimizer was assigned no parameters. Was a generator used up? Assign a list.")
        self._roster.listed = listed

    _parameter_list = _param_groups

    @property
    def _all_parameters(self) -> list[Tensor]:
        return self._current_roster().parameters

    def _current_roster(self) -> Roster:
        if self._roster.was_edited():
            self._adopt(self._roster.listed)
        return self._roster

    def _add_param_group(self, param_group: Mapping[str, Any]) -> None:
        self._adopt([*(group.options for group in self._current_roster().groups), param_group])

    def _adopt(self, listed: Sequence[Any]) -> None:
        self._roster.adopt(listed, self._new_group)
        self._survey = self._plan = None

    def _new_group(self, given: Mapping[str, Any]) -> Group:
        group = Group(given, self._defaults)
        self._check(group.options)
        is_built_in = type(self).__module__.startswith(f"{__package__}.")  # A subclass may read any key.
        for key in given.keys() - {"params", "name", "learning_rate", *self._defaults} if is_built_in else ():
            if key in _MISSPELLINGS:
                raise ValueError(f"A group has no option {key!r}. Use {_MISSPELLINGS[key]}.")
            warn(f"{type(self).__name__} does not read a group's {key!r}.")
        return group

    def _check(self, options: Options) -> None:
        check_options(options, self._defaults)

    def get_lr(self) -> float:
        """The learning rate now, before any group's or parameter's own factor."""
        rate = self._learning_rate
        return rate() if callable(rate) else rate

    def set_lr(self, value: float) -> None:
        """Change the learning rate. It raises if that follows a schedule."""
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("This optimizer's rate follows a schedule. Change the schedule instead.")
        self._learning_rate = _as_rate(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Let the learning rate follow `scheduler` from now on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"set_lr_scheduler takes an LRScheduler, not {type(scheduler).__name__}. Use set_lr.")
        self._learning_rate = scheduler

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Make the gradients zero, or None. Zeros still move a parameter by momentum, and None does not."""
        require_untraced("changes a gradient")
        clear = Leaf.zero if set_to_zero else Leaf.discard
        for parameter in self._current_roster().parameters:
            if parameter._leaf is not None:
                clear(parameter._leaf)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """An older name of `clear_grad`."""
        self.clear_grad(set_to_zero)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_grad` by PyTorch's name, which by default leaves None."""
        self.clear_grad(not set_to_none)

    def minimize(
        self,
        loss: Tensor,
        startup_program: object = None,
        parameters: Iterable[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[Any], Pairs]:
        """`step`, for the gradients that `loss.backward()` has left on `parameters`, except on `no_grad_set`.

        Returns an empty list and the (parameter, gradient) pairs. In static mode it appends backward and the step to
        the Program, and the list has that step.
        """
        require_untraced("steps an optimizer")
        if mode.recorder is not None:
            return mode.recorder.minimize(self, loss, startup_program, parameters, no_grad_set)
        if startup_program is not None:
            raise ValueError("minimize takes a startup_program only in static mode. Leave it out.")
        everyone = self._all_parameters
        if not require_tensor(loss, "minimize").stop_gradient and all(member.grad is None for member in everyone):
            raise RuntimeError("minimize applies existing gradients, and there are none. Call loss.backward() first.")
        wanted = list(parameters or ()) or everyone
        chosen = _ids_of(wanted, everyone) - _ids_of(no_grad_set or (), everyone)
        if strangers := _ids_of(wanted, everyone) - set(map(id, everyone)):
            raise ValueError(f"minimize got {len(strangers)} parameters that this optimizer was not built with.")
        # Freezing the others for a moment also restricts a `step` that a subclass has written.
        resting = [member for member in everyone if not member.stop_gradient and id(member) not in chosen]
        try:
            for member in resting:
                member._stop_gradient = True
            self.step()
            return [], [(p, gradient) for p in everyone if not p.stop_gradient and (gradient := p.grad) is not None]
        finally:
            for member in resting:
                member._stop_gradient = False

    # Stepping

    @span(OPTIMIZER)
    def step(self) -> None:
        """Update every trainable parameter that has a gradient."""
        require_unrecorded("steps an optimizer (a static Program has minimize)")
        roster, survey = self._current_roster(), self._survey
        if survey is None or not survey.is_current():
            survey = self._survey = Survey(roster.groups)
        step, advances = Step(self.get_lr(), survey), []
        selection, plan = step.selection, self._plan
        for cohort in selection.cohorts:
            advances.append((cohort, self._add_settings(step, cohort)))
        if plan is None or not plan.is_for(step):
            self._prepare(selection.entries)
            rules, sharding = [self._rule_for(entry) for entry in selection.entries], self._sharding
            plan = self._plan = Plan(step, rules) if sharding is None else ShardedPlan(step, rules, sharding.channel)
        plan.run(step)

        for cohort, powers in advances:
            cohort.advance(powers)
        count_writes(selection.parameters)
        for watcher in survey.watchers:
            watcher.count_update()

    def _skip_step(self) -> None:
        """A GradScaler calls this in place of `step`."""

    def _add_settings(self, step: Step, cohort: Cohort) -> Powers:
        """Returns the cohort's powers after this step."""
        entries, powers = cohort.entries, cohort.powers
        first = entries[0]
        options = first.options
        if powers is None:
            powers = self._first_powers(first)
        if self._asks_about_each(options):
            traits = list(map(self._traits, entries))
            known = {each: self._numbers(options, step.rate, each, powers) for each in set(traits)}
            for each in traits:
                step.add(*known[each], 1)
        else:
            settings, l1 = self._numbers(options, step.rate, self._traits(first), powers)
            step.add(settings, l1, len(entries))
        return powers and (powers[0] * float(options["beta1"]), powers[1] * float(options["beta2"]))

    def _numbers(self, options: Options, rate: float, traits: Traits, powers: Powers) -> tuple[Settings, float]:
        """The rule's settings, and the coefficient of L1 decay."""
        multiplier, decay, shrink = traits
        l1, l2 = (0, 0) if decay is None else _coefficients(decay)
        return self._settings(options, rate * multiplier, l2, shrink, powers), l1

    def _asks_about_each(self, _options: Options) -> bool:
        """Whether `_traits` calls a user's function, which may tell any two parameters apart."""
        return False

    def _traits(self, entry: Entry) -> Traits:
        marks, options = entry.parameter.__dict__, entry.options
        multiplier, decay = options.get("learning_rate"), options["weight_decay"]
        if multiplier is None:
            multiplier = marks["optimize_attr"].get("learning_rate", 1.0) if "optimize_attr" in marks else 1.0
        if "weight_decay" not in entry.own_options:
            decay = marks.get("regularizer") or decay
        return multiplier, decay, 0

    def _first_powers(self, entry: Entry) -> Powers:
        options = entry.options
        return as_powers((options["beta1"], options["beta2"]), entry.parameter) if self._power_slots else ()

    def _prepare(self, entries: Sequence[Entry]) -> None:
        """Give each entry its state and master, on the place and for the dtype that its parameter has now."""
        for entry in entries:
            entry.require_same_shape()
        if self._sharding is not None:
            self._sharding.assign(entries, self._roster.entries, self._whole_axes)
        fresh: dict[tuple[Place, DType], list[Entry]] = {}
        for entry in entries:
            parameter = entry.parameter
            place, dtype = parameter.place, self._state_dtype(parameter)
            if entry.state is None:
                fresh.setdefault((place, dtype), []).append(entry)
            else:
                entry.state = [moved(array, place).astype(dtype, copy=False) for array in entry.state]
            if not (self._multi_precision and is_half(parameter.dtype)):
                entry.master = None
            elif entry.master is None:
                entry.master = entry.current_master()
            entry.master_version = None  # The parameter's array may have been replaced, which no version counts.
        for (place, dtype), members in fresh.items():
            weights = [entry.own(entry.parameter._data) for entry in members]
            sizes = [-(-weight.size // _ALIGNMENT) * _ALIGNMENT for weight in weights]
            block, start = place._zeros((len(self._slots), sum(sizes)), dtype), 0
            for entry, weight, size in zip(members, weights, sizes, strict=True):
                entry.state = [row[start : start + weight.size].reshape(weight.shape) for row in block]
                entry.powers = self._first_powers(entry)
                self._start(entry)
                start += size

    def _shard(self, sharding: Sharding) -> None:
        entries = self._current_roster().entries
        sharding.assign([entry for entry in entries if entry.state is not None], entries, self._whole_axes)
        self._sharding, self._plan = sharding, None

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not keep the plan, which holds the addresses of this one's arrays."""
        return vars(self) | {"_plan": None, "_survey": None}

    # State

    def state_dict(self) -> dict[str, Any]:
        """Copies of the state, under Paddle's keys: `<parameter name>_<slot>_0`, and those of masters and schedule.

        A sharded optimizer gives the whole state too, so every rank must call this.
        """
        whole = (lambda _, array: array.copy()) if self._sharding is None else self._sharding.whole
        state = Layout(self._slots, self._power_slots, self._name).write(self._current_roster().entries, whole)
        if isinstance(self._learning_rate, LRScheduler):
            state[_SCHEDULE_KEY] = self._learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load what `state_dict` gave, here or in Paddle, even for parameters with other generated names.

        If it does not fit, or could fit in two ways, this raises and changes nothing.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"set_state_dict takes a dict, not {type(state_dict).__name__}. Read a file with load().")
        tensors = {key: value for key, value in state_dict.items() if key != _SCHEDULE_KEY}
        records = Layout(self._slots, self._power_slots, self._name).read(tensors, self._current_roster().entries)
        if isinstance(self._learning_rate, LRScheduler):
            if _SCHEDULE_KEY in state_dict:
                self._learning_rate.set_state_dict(state_dict[_SCHEDULE_KEY])
            else:
                warn("The state has no schedule in it, so this one stays where it is.")
        self._plan = None
        for entry in self._current_roster().entries:
            entry.forget()
        self._prepare(list(records))
        for entry, record in records.items():
            self._restore(entry, record)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """`set_state_dict`, by PyTorch's name."""
        self.set_state_dict(state_dict)

    def _restore(self, entry: Entry, record: Record) -> None:
        parameter = entry.parameter
        for slot, target in zip(self._slots, entry.state or (), strict=True):
            target[...] = moved(entry.own(record.arrays[slot]), parameter.place).astype(target.dtype, copy=False)
        entry.powers = as_powers((record.arrays[slot][0] for slot in self._power_slots), parameter)
        if record.master is not None and is_half(parameter.dtype):
            entry.master = moved(entry.own(record.master), parameter.place).astype(float32, order="C")


def _ids_of(wanted: Iterable[Any], parameters: Sequence[Tensor]) -> set[int]:
    """Of tensors, of the members of groups, and of the parameters that names stand for."""
    found: set[int] = set()
    for item in wanted:
        if isinstance(item, str):
            found.update([id(parameter) for parameter in parameters if parameter.name == item] or [id(item)])
        else:
            found.update(map(id, item["params"] if isinstance(item, Mapping) else [item]))
    return found


def _coefficients(decay: float | L1Decay | L2Decay) -> tuple[float, float]:
    """The L1 and the L2 coefficient. A plain number is L2."""
    if isinstance(decay, L1Decay):
        return decay._coeff, 0
    return 0, decay._coeff if isinstance(decay, L2Decay) else float(decay)


def _as_rate(value: object) -> float:
    if not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise ValueError(
            f"The learning rate comes first, as a number of 0 or more or an LRScheduler, but it is a "
            f"{type(value).__name__}{f' of {value}' if isinstance(value, numbers.Real) else ''}."
        )
    return float(value)
