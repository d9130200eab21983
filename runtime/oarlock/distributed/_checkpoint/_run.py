"""What a checkpoint holds of a run, and putting that back: all of it on all ranks, or nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock_comm.callers import warn

from ..._files._arrays import raw_bytes
from ...core.tensor import Tensor
from ...io import DataLoader
from ...io._memory import global_generators, set_global_generators
from ...io._progress import Progress
from ...nn import Layer
from ...optimizer import Optimizer
from ...optimizer.lr import LRScheduler
from .._folding_reducer import FoldingReducer, folding_reducer_of
from .._local_sgd import LocalSGD
from ._format import Contents
from ._gradients import averaged, gradients_of, set_gradients
from ._outline import Part, put_together, take_apart
from ._team import Team

# No keyword can have these names.
_RANDOM, _RATES, _GRADIENTS, _REPLICAS = "oarlock-random", "oarlock-rates", "oarlock-gradients", "oarlock-replicas"
_NEW_FIT = "a new checkpoint_dir. Model.save and Model.load carry weights from one run to another."
_NEW_RUN = "a new folder, or call restore(strict=False) to go on with other bits."


def _check_keywords(objects: Mapping[str, Any]) -> None:
    if len({name.casefold() for name in objects}) < len(objects) or not all(map(str.isidentifier, objects)):
        raise ValueError(f"Keywords name files, so they must be identifiers that differ beyond case: {list(objects)}.")
    for name, member in objects.items():
        if isinstance(member, DataLoader):
            continue
        if isinstance(member, type) or not all(hasattr(member, each) for each in ("state_dict", "set_state_dict")):
            raise TypeError(
                f"Checkpointer's {name} must be a DataLoader, or an object with state_dict() and set_state_dict(), "
                f"but it is a {type(member).__name__}."
            )


def _optimizers(objects: Mapping[str, Any]) -> dict[str, Optimizer | LocalSGD]:
    return {name: member for name, member in objects.items() if isinstance(member, Optimizer | LocalSGD)}


def _plain_rates(objects: Mapping[str, Any]) -> dict[str, float]:
    optimizers = _optimizers(objects).items()
    return {name: each.get_lr() for name, each in optimizers if not isinstance(each._learning_rate, LRScheduler)}


def _replicas_behind(objects: Mapping[str, Any]) -> dict[str, FoldingReducer]:
    """By the keywords of the layers and optimizers whose parameters they train."""
    found = {name: folding_reducer_of(each._all_parameters) for name, each in _optimizers(objects).items()}
    found |= {name: folding_reducer_of(each.parameters()) for name, each in objects.items() if isinstance(each, Layer)}
    return {name: reducer for name in sorted(found) if (reducer := found[name]) is not None}


class Run:
    def __init__(self, members: Mapping[str, Any]) -> None:
        _check_keywords(members)
        self.names = sorted(members)
        self._objects = {name: member for name, member in members.items() if not isinstance(member, DataLoader)}
        self._loaders = {name: member for name, member in members.items() if isinstance(member, DataLoader)}
        self.progresses = {name: Progress.of(loader) for name, loader in self._loaders.items()}
        # An optimizer's state lacks a plain rate. One that `set_lr` has changed belongs to the run, whereas one
        # that it has not is the script's to choose.
        self._first_rates = _plain_rates(self._objects)
        self.is_of_fit = False  # Its user has no Checkpointer, and needs other cures.

    def require_whole_step(self) -> None:
        for replicas in _replicas_behind(self._objects).values():
            replicas.require_whole_step()

    def parts(self, team: Team) -> dict[str, Part]:
        states = self._states(team)
        return team.each(lambda: self._with_the_rest(states))

    def _states(self, team: Team) -> dict[str, Any]:
        """One by one and in an agreed order, because a sharded optimizer's `state_dict` is a collective."""
        return {name: team.each(self._objects[name].state_dict) for name in sorted(self._objects)}

    def _with_the_rest(self, states: dict[str, Any]) -> dict[str, Part]:
        states |= {name: self.progresses[name].state(loader) for name, loader in self._loaders.items()}
        rates = _plain_rates(self._objects)
        states[_RATES] = {name: rate for name, rate in rates.items() if rate != self._first_rates.get(name)}
        optimizers = _optimizers(self._objects)
        states[_GRADIENTS] = {name: gradients_of(optimizers[name]._all_parameters) for name in sorted(optimizers)}
        states[_RANDOM] = global_generators()
        if replicas := _replicas_behind(self._objects):
            states[_REPLICAS] = {name: each.state() for name, each in replicas.items()}
        return {name: take_apart(state, name) for name, state in states.items()}

    def restore(self, team: Team, contents: Contents, path: str, strict: bool) -> None:
        seeded_alike = _seeded_like_first(team)
        states = self._states(team)
        before = team.each(lambda: {name: take_apart(state, name).copy() for name, state in states.items()})
        states = team.each(lambda: self._fitted(team, contents, path, strict))
        touched: list[str] = []

        def load() -> None:
            for name in filter(states.__contains__, self._objects):
                touched.append(name)
                try:
                    self._objects[name].set_state_dict(states[name])
                except (ValueError, TypeError, LookupError, RuntimeError) as error:
                    raise _misfit(path, name, f"{type(error).__name__}: {error}") from error

        generators = global_generators()
        try:
            team.each(load)
        except BaseException:
            for name in reversed(touched):
                _roll_back(self._objects[name], name, before[name])
            set_global_generators(generators)
            raise
        for name in filter(states.__contains__, self._loaders):
            self.progresses[name].restore(self._loaders[name], states[name])
        for name in _plain_rates(self._objects).keys() & states.keys():
            if (rate := states[_RATES].get(name, self._first_rates.get(name))) is not None:
                self._objects[name].set_lr(rate)
        for name, optimizer in _optimizers(self._objects).items():
            if name in states[_GRADIENTS]:
                set_gradients(optimizer._all_parameters, states[_GRADIENTS][name], name)
        for name, replicas in _replicas_behind(self._objects).items():
            if name in states[_REPLICAS]:
                replicas.set_state(states[_REPLICAS][name])
        is_new_rank = team.rank >= len(contents.differences)
        set_global_generators(
            {key: each for key, each in states[_RANDOM].items() if not is_new_rank or key in seeded_alike}
        )

    def _fitted(self, team: Team, contents: Contents, path: str, strict: bool) -> dict[str, Any]:
        """This rank's states, checked as far as they can be without loading them."""
        saved, ranks = sorted(filter(str.isidentifier, contents.parts)), len(contents.differences)
        if self.is_of_fit and saved != self.names:
            raise ValueError(_misfit_for_fit(path, saved))
        if strict and saved != self.names:
            raise ValueError(
                f"The checkpoint {path} holds {saved}, but this Checkpointer was given {self.names}. Nothing was "
                "changed. Pass the same keywords, or call restore(strict=False) to load those that both have."
            )
        names = [name for name in self.names if name in saved]
        rank = team.rank if ranks == team.size else 0
        states = {name: put_together(contents.of_rank(rank, name)) for name in (*names, _RATES)}
        states[_RANDOM] = put_together(contents.of_rank(team.rank if team.rank < ranks else 0, _RANDOM))
        states[_GRADIENTS] = _saved_gradients(team, contents)
        states[_REPLICAS] = put_together(contents.parts[_REPLICAS]) if _REPLICAS in contents.parts else {}
        if strict:
            cure = _NEW_FIT if self.is_of_fit else _NEW_RUN
            _require_same_replicas(states[_REPLICAS], _replicas_behind(self._objects), path, cure)
        for name in names:
            if name in self._loaders:
                if not (isinstance(states[name], dict) and "layout" in states[name]):
                    raise _misfit(path, name, "It was not a DataLoader when it was saved.")
                states[name] = self.progresses[name].fitted(self._loaders[name], states[name])
                continue
            if isinstance(layer := self._objects[name], Layer):
                _require_fit(layer.state_dict(), states[name], path, name)
            if ranks != team.size and any(name in own for own in contents.differences):
                warn(
                    f"The state of {name} differed between the {ranks} ranks that saved it. All {team.size} rank(s) "
                    "now get that of rank 0."
                )
        return states


def _require_same_replicas(saved: Mapping[str, Any], own: Mapping[str, FoldingReducer], path: str, cure: str) -> None:
    for name in sorted({*saved, *own}):
        then, now = saved[name]["count"] if name in saved else "no", own[name].count if name in own else "no"
        if then != now:
            raise ValueError(
                f"The checkpoint {path} was trained with {then} replicas, and this run has {now} replicas, which makes "
                f"it another run. Nothing was changed. Use the same number, or {cure}"
            )


def _misfit_for_fit(path: str, saved: list[str]) -> str:
    if "fit" not in saved:
        return f"The checkpoint {path} was not made by Model.fit. Nothing was changed. Use {_NEW_FIT}"
    return (
        f"The checkpoint {path} was trained {'with' if 'scaler' in saved else 'without'} amp_configs, unlike this run. "
        f"Nothing was changed. Pass prepare the same ones, or use {_NEW_FIT}"
    )


def _saved_gradients(team: Team, contents: Contents) -> dict[str, Any]:
    if _GRADIENTS not in contents.parts:
        return {}
    ranks = len(contents.differences)
    if ranks == team.size or not any(_GRADIENTS in own for own in contents.differences):
        return put_together(contents.of_rank(team.rank % ranks, _GRADIENTS))
    states = [put_together(contents.of_rank(rank, _GRADIENTS)) for rank in range(ranks)]
    return {name: averaged([state[name] for state in states]) for name in states[0]}


def _seeded_like_first(team: Team) -> set[str]:
    """The generators that the script keeps equal to rank 0's. A rank that is new to the run must go on doing so."""
    ours = {}
    for key, state in global_generators().items():
        part = take_apart(state[0]["shared"] if key == "oarlock" else state, key)
        ours[key] = part.outline, [array.tobytes() for array in part.arrays.values()]
    return {key for key, state in team.from_first(ours).items() if state == ours[key]}


def _misfit(path: str, name: str, reason: str) -> ValueError:
    return ValueError(f"The checkpoint {path} does not fit {name}, so nothing was changed. {reason}")


def _require_fit(own: Mapping[str, Any], saved: Any, path: str, name: str) -> None:
    """A layer's `set_state_dict` would only warn, and leave a mixture."""
    if not isinstance(saved, Mapping):
        raise _misfit(path, name, "It was not a Layer when it was saved.")
    faults = [f"{key} is only in the checkpoint" for key in saved if key not in own]
    faults += [f"{key} is not in the checkpoint" for key in own if key not in saved]
    first_keys: dict[int, str] = {}
    casts = []
    for key, tensor in own.items():
        if not (isinstance(tensor, Tensor) and isinstance(value := saved.get(key), Tensor)):
            continue
        first = first_keys.setdefault(id(tensor), key)
        if value.shape != tensor.shape:
            faults.append(f"{key} has the shape {value.shape} there and {tensor.shape} here")
        elif first != key and not np.array_equal(raw_bytes(value.numpy()), raw_bytes(saved[first].numpy())):
            faults.append(f"{key} is tied to {first} here, but differs from it there")
        elif value.dtype != tensor.dtype:
            casts.append(f"{key}, from {value.dtype} to {tensor.dtype}")
    if faults:
        more = f", and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise _misfit(path, name, f"{'; '.join(faults[:5])}{more}. Build the same model, or use a new folder.")
    if casts:
        warn(f"Restoring {name} casts {len(casts)} tensor(s), such as {casts[0]}.")


def _roll_back(member: Any, name: str, before: Part) -> None:
    try:
        member.set_state_dict(put_together(before))
    except Exception as error:
        warn(f"{name} refused its own state too ({error!r}), so it may be half restored.")
