"""The gradients of an optimizer's parameters, which decide its next step too.

A stop may come between the micro-batches of an accumulation. And a gradient that was cleared to zero lets
momentum move a parameter which the next step does not use, where None does not.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_comm.callers import warn

from ...core.dtypes import float32, is_half
from ...core.place import CPU, moved
from ...core.tensor import Tensor

# `values` has for each parameter None, 0 or an array. `local` lists those that the ranks have yet to average,
# and `widened`, if present, those of 16-bit parameters that a GradScaler has moved to float32 for good.
State = dict[str, list[Any]]


def gradients_of(parameters: Sequence[Tensor]) -> State:
    leaves = [parameter._leaf for parameter in parameters]
    widened = [k for k, leaf in enumerate(leaves) if leaf is not None and leaf.outputs[0][1] != parameters[k].dtype]
    return ({"widened": widened} if widened else {}) | {
        "values": [
            None if leaf is None or not leaf.exists else moved(leaf.value(), CPU) if leaf.filled else 0
            for leaf in leaves
        ],
        "local": [index for index, leaf in enumerate(leaves) if leaf is not None and leaf.unsynced],
    }


def averaged(states: Sequence[State]) -> State:
    """For another number of ranks: what the next reduction would have made of the ranks' own."""
    means = list(map(_mean, zip(*(state["values"] for state in states), strict=True)))
    return states[0] | {"values": means, "local": []}


def _mean(values: Sequence[Any]) -> Any:
    if arrays := [value.astype(np.float64) for value in values if isinstance(value, np.ndarray)]:
        return np.asarray(sum(arrays) / len(values))
    return 0 if 0 in values else None


def set_gradients(parameters: Sequence[Tensor], state: State, name: str) -> None:
    values, local = state["values"], set(state["local"])
    shapes = {index: value.shape for index, value in enumerate(values) if isinstance(value, np.ndarray)}
    if len(values) != len(parameters) or any(parameters[index]._data.shape != shapes[index] for index in shapes):
        if shapes:
            warn(f"{name} has other parameters now, so its saved gradients are left out.")
        return
    for parameter in (parameters[index] for index in state.get("widened", ())):
        if is_half(parameter.dtype):
            parameter._own_leaf().convert(parameter.place, float32)
    for index, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
        if value is None:
            parameter.clear_gradient(False)
            continue
        leaf = parameter._own_leaf()
        if index in shapes:
            leaf.assign(moved(value.astype(leaf.outputs[0][1]), parameter.place))
        else:
            leaf.exists = True
            leaf.zero()
        leaf.unsynced = index in local and leaf.watcher is not None
