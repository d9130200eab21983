"""`Model.save` and `Model.load`, in Paddle's files. Only rank 0 touches the disk."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from oarlock_comm.callers import warn

from .._files import load, save
from ..collectives.world import get_rank
from ..distributed._checkpoint._team import Team
from ._learner import Learner

_WEIGHTS, _OPTIMIZER, _SCALER = _ENDINGS = ".pdparams", ".pdopt", ".pdscaler"


def as_prefix(path: str | os.PathLike[str]) -> str:
    prefix = os.fsdecode(path)
    if not os.path.basename(prefix):
        raise ValueError(f"{prefix!r} names a folder. Add the start of the files' names, as in 'runs/a/final'.")
    return prefix


def save_training_state(learner: Learner, prefix: str) -> None:
    """The others skip it all, so that a script may call it on rank 0 alone, unless the optimizer is sharded."""
    if get_rank() != 0 and getattr(learner.optimizer, "_sharding", None) is None:
        return
    holders = {_WEIGHTS: learner.network, _OPTIMIZER: learner.optimizer, _SCALER: learner.scaler}
    states = {ending: holder.state_dict() for ending, holder in holders.items() if holder is not None}
    for ending, state in states.items() if get_rank() == 0 else ():
        if state or ending == _WEIGHTS:
            save(state, prefix + ending)


def load_training_state(learner: Learner, prefix: str, skip_mismatch: bool, reset_optimizer: bool, team: Team) -> None:
    holders = {} if reset_optimizer else {_OPTIMIZER: learner.optimizer}
    holders = {ending: holder for ending, holder in (holders | {_SCALER: learner.scaler}).items() if holder is not None}
    states = _read_for_all(prefix, list(holders), team)
    own, weights = learner.network.state_dict(), states.pop(_WEIGHTS)
    misfits = {key: fault for key, tensor in own.items() if (fault := _misfit(tensor.shape, weights.get(key)))}
    if misfits and not skip_mismatch:
        key, fault = next(iter(misfits.items()))
        raise ValueError(
            f"{len(misfits)} tensor(s) of the network do not fit {prefix!r}, so nothing was loaded: {key} {fault}. "
            "To load the others, pass skip_mismatch=True."
        )
    for key, fault in misfits.items():
        warn(f"Model.load skips {key}, which {fault}.")
        states.pop(_OPTIMIZER, None)
    for ending, state in states.items():  # First, since the optimizer may still refuse.
        holders[ending].set_state_dict(state)
    learner.network.set_state_dict({key: own[key] if key in misfits else weights[key] for key in own})


def _read_for_all(prefix: str, endings: list[str], team: Team) -> dict[str, Any]:
    """Every rank gets the very same error, so that a script's `except` takes them all the same way."""
    try:
        found: Any = _read(prefix, endings) if team.rank == 0 else None
    except (OSError, ValueError) as error:
        found = error
    if isinstance(found := team.from_first(found), Exception):
        raise found
    return found


def _read(prefix: str, endings: list[str]) -> dict[str, Any]:
    stem, ending = os.path.splitext(prefix)
    if ending in _ENDINGS and not os.path.exists(prefix + _WEIGHTS):
        prefix = stem
    present = [ending for ending in endings if os.path.exists(prefix + ending)]
    states = {ending: load(prefix + ending, return_numpy=ending == _SCALER) for ending in (_WEIGHTS, *present)}
    if not isinstance(states[_WEIGHTS], dict):
        raise ValueError(f"{prefix + _WEIGHTS} holds a {type(states[_WEIGHTS]).__name__}, not a state dict.")
    return states


def _misfit(shape: list[int], value: Any) -> str:
    if value is None:
        return "is not in the file"
    found = list(getattr(value, "shape", None) or np.shape(value))
    return "" if (found or [1]) == (shape or [1]) else f"has the shape {found} there and {shape} here"
