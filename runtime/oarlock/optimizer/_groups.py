"""Parameter groups, their options, and what an optimizer keeps for each parameter."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.dtypes import DType, float32, is_half
from ..core.place import Array, moved, namespace_of
from ..core.tensor import Tensor
from ..regularizer import L1Decay, L2Decay
from ._shares import Share

Decay = float | L1Decay | L2Decay | None
Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]] | None
Clip = Callable[..., Sequence[tuple[Tensor, Tensor]]] | None
Options = dict[str, Any]
# Adam's running products of its betas. They stay on the host, as NumPy scalars of the precision that a
# checkpoint stores, so that a resumed run gives the same bits.
Powers = tuple[Any, ...]

_FRACTIONS = ("beta1", "beta2")
_AMOUNTS = ("learning_rate", "epsilon", "momentum", "rho", "lamb_weight_decay", "initial_accumulator_value")


class Entry:
    """One parameter, with its group's options and its state."""

    __slots__ = ("master", "master_version", "options", "own_options", "parameter", "powers", "share", "state")

    def __init__(self, parameter: Tensor, options: Options, own_options: set[str]) -> None:
        self.parameter, self.options, self.own_options = parameter, options, own_options
        self.forget()

    def forget(self) -> None:
        self.state: list[Array] | None = None  # Made on first use, so that a frozen parameter has none.
        self.powers: Powers | None = None
        self.master: Array | None = None  # The float32 weight that a 16-bit parameter is rounded from.
        self.master_version: int | None = None  # The parameter's `inplace_version` after that last happened.
        self.share: Share | None = None  # In a sharded optimizer, the state and the master are only this rank's part.

    def own(self, array: Array) -> Array:
        """The part that this rank updates, of an array of the parameter's shape."""
        return array if self.share is None else self.share.part(array, self.share.rank)

    def require_same_shape(self) -> None:
        shapes = [array.shape for array in self.state or ()] if self.share is None else [self.share.shape]
        if any(shape != self.parameter._data.shape for shape in shapes):
            raise ValueError(f"{self.parameter.name} has changed its shape since the last step. Build a new optimizer.")

    def current_master(self) -> Array:
        """The master, but with the parameter's values wherever something else has changed those.

        Going element by element keeps a loaded master's extra digits, whether the weights load before or after it.
        """
        weight = self.own(self.parameter._data)
        if self.master is None:
            return weight.astype(float32)
        master = moved(self.master, self.parameter.place)
        return namespace_of(weight).where(master.astype(weight.dtype) == weight, master, weight.astype(float32))


class Group:
    """Parameters that share options. `options` is the dict that scripts see in `_param_groups`."""

    def __init__(self, given: Mapping[str, Any], defaults: Options) -> None:
        if not isinstance(given, Mapping) or "params" not in given:
            raise ValueError("Each group is a dict with its parameters under 'params'. Do not mix groups and tensors.")
        self.own = {key for key in given if key != "weight_decay" or given[key] is not None}
        self.options = defaults | {key: given[key] for key in given if key in self.own}
        if isinstance(given["params"], list):
            self.options["params"] = list(given["params"])
        # A Roster fills in these two.
        self.members: list[Tensor] = []
        self.entries: list[Entry] = []


class Option:
    """An option as an attribute, such as `optimizer._beta1`. Setting it reaches the groups that lack their own."""

    def __init__(self, key: str) -> None:
        self._key = key

    def __get__(self, optimizer: Any, _owner: type) -> Any:
        return self if optimizer is None else optimizer._defaults[self._key]

    def __set__(self, optimizer: Any, value: object) -> None:
        vars(optimizer).setdefault("_defaults", {})[self._key] = value  # A subclass may set it before `__init__`.
        for group in optimizer._roster.groups if "_roster" in vars(optimizer) else ():
            if self._key not in group.own:
                group.options[self._key] = value


def in_order(parameters: Iterable[Any]) -> list[Any]:
    if isinstance(parameters, set | frozenset):
        raise TypeError("A set's order changes from run to run, and saved state depends on it. Pass a list.")
    return list(parameters)


def check_options(options: Options, known: Iterable[str]) -> None:
    for key in options.keys() & {"learning_rate", *known} & {*_FRACTIONS, *_AMOUNTS}:
        value, limit = options[key], 1 if key in _FRACTIONS else math.inf
        if not _is_number(value):
            raise TypeError(f"{key} is a number, not a {type(value).__name__}. Pass parameters=... by keyword.")
        if not 0 <= float(value) < limit:
            raise ValueError(f"{key} must be 0 or more and below {limit}, not {float(value)}.")
    decay, clip = options["weight_decay"], options["grad_clip"]
    if not (decay is None or isinstance(decay, L1Decay | L2Decay) or (_is_number(decay) and float(decay) >= 0)):
        raise ValueError(f"weight_decay is a number of 0 or more, an L1Decay or an L2Decay, not {decay!r}.")
    if isinstance(clip, type) or not (clip is None or callable(clip)):
        raise TypeError(f"grad_clip is an object such as nn.ClipGradByGlobalNorm(1.0), not {clip!r}.")


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) or (isinstance(value, Tensor) and value.size == 1)


def working_dtype(dtype: DType) -> DType:
    """What updates are computed in. The squares of small gradients would vanish in 16 bits."""
    return float32 if is_half(dtype) else dtype


def as_powers(values: Iterable[Any], parameter: Tensor) -> Powers:
    return tuple(np.array([float(value) for value in values], working_dtype(parameter.dtype)))
