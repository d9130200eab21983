"""A layer's tensors by attribute path: listing them, and loading values into them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oarlock_comm.callers import warn

from ..core.dtypes import as_dtype, is_floating
from ..core.tensor import Tensor
from ..ops.creation import to_tensor
from ..ops.shapes import with_shape

if TYPE_CHECKING:
    from ._layer import Layer

State = dict[str, Tensor]


class Unmatched(NamedTuple):
    """The keys that were not loaded, and those that belong to nothing in the layer."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def collect_state(
    layer: Layer, state: State, recurse: bool, prefix: str, use_hook: bool, keep_vars: bool, all_buffers: bool = False
) -> State:
    scratch = () if all_buffers else layer._non_persistable_buffer_names_set
    buffers = [(name, buffer) for name, buffer in layer._buffers.items() if name not in scratch]
    for name, tensor in (*layer._parameters.items(), *buffers):
        if tensor is not None:
            state[prefix + name] = tensor if keep_vars else tensor.detach()
    for name, child in layer._sub_layers.items() if recurse else ():
        if child is not None:
            state = collect_state(child, state, True, f"{prefix}{name}.", use_hook, keep_vars, all_buffers)
    for hook in list(layer._state_dict_hooks.values()) if use_hook else ():
        if (changed := hook(state)) is not None:
            state = changed
    return state


def _value_for(tensor: Tensor, value: Any, key: str) -> Tensor:
    if isinstance(value, np.ndarray) and value.dtype == np.uint16 and is_floating(tensor.dtype):
        value = value.view(as_dtype("bfloat16"))  # Paddle stores the bits.
    try:
        return to_tensor(value, tensor.dtype, tensor.place)
    except (TypeError, ValueError) as error:
        raise type(error)(f"set_state_dict cannot load {key}. {error}") from None


def fits(value: Tensor, tensor: Tensor) -> bool:
    """Paddle once had no tensors without axes, so older files give a single number the shape [1]."""
    return (value.shape or [1]) == (tensor.shape or [1])


def load_state(own: State, given: Mapping[str, Any]) -> Unmatched:
    if not isinstance(given, Mapping):
        raise TypeError(f"set_state_dict takes a dict, not {type(given).__name__}. Read a file with load(path).")
    # All are converted first, so that a bad value changes nothing.
    values = {key: _value_for(tensor, given[key], key) for key, tensor in own.items() if given.get(key) is not None}
    missing = []
    for key, tensor in own.items():
        if key in values and fits(values[key], tensor):
            tensor.set_value(with_shape(values[key], tuple(tensor.shape)))
            continue
        missing.append(key)
        reason = f"its shape is {values[key].shape}, not {tensor.shape}" if key in values else "it is not there"
        warn(f"set_state_dict left {key} as it was, because {reason}.")
    return Unmatched(missing, [key for key in given if key not in own or key in missing])
