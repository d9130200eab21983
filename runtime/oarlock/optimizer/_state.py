"""An optimizer's state under Paddle's keys, and the way back."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.dtypes import is_floating
from ..core.place import CPU, Array, moved
from ..core.tensor import Tensor, wrap
from ._groups import Entry, working_dtype
from ._pairing import Owner, has_seat, pair, seats

_MASTERS_KEY = "master_weights"
_MASTER_ENDING = "_fp32_master_0"


@dataclasses.dataclass
class Record:
    """What a saved state holds for one parameter."""

    arrays: dict[str, Array] = dataclasses.field(default_factory=dict)
    master: Array | None = None
    label: str = ""


@dataclasses.dataclass
class Layout:
    """Keys are `<parameter>_<slot>_0`. A master's ending and the optimizer's name, if any, come before the slot."""

    slots: Sequence[str]
    power_slots: Sequence[str]
    optimizer_name: str | None

    def write(self, entries: Sequence[Entry], whole: Callable[[Entry, Array], Array]) -> dict[str, Any]:
        """`whole` gives a new array of the parameter's shape, for one of an entry's."""
        names = _distinct_names(entries)
        # When all parameters have state, the order of the keys says where each stood.
        endings = seats(names) if any(entry.state is None for entry in entries) else [""] * len(entries)
        by_slot: list[dict[str, Any]] = [{} for _ in (*self.slots, *self.power_slots)]
        masters = {}
        for entry, name, ending in zip(entries, names, endings, strict=True):
            if entry.state is None:
                continue
            stem = name
            if entry.master is not None:
                stem += _MASTER_ENDING
                # Paddle finds its moments by this name.
                masters[name] = _named(whole(entry, entry.current_master()), stem)
            place, dtype = entry.parameter.place, working_dtype(entry.parameter.dtype)
            powers = [moved(np.array([power], dtype), place) for power in entry.powers or ()]
            arrays = [*(whole(entry, array) for array in entry.state), *powers]
            for part, slot, array in zip(by_slot, (*self.slots, *self.power_slots), arrays, strict=True):
                key = f"{stem}{self._infix()}_{slot}_0"
                part[key] = _named(array, key + ending)
        state = {key: tensor for part in by_slot for key, tensor in part.items()}
        return state | {_MASTERS_KEY: masters} if masters else state

    def read(self, state: Mapping[str, Any], entries: Sequence[Entry]) -> dict[Entry, Record]:
        """Each entry's part of `state`, checked in full."""
        records = self._records(state)
        saved = [Owner(name, self._shape_of(name, record), label=record.label) for name, record in records.items()]
        here = [
            Owner(name, entry.parameter._data.shape, not entry.parameter.stop_gradient)
            for name, entry in zip(_distinct_names(entries), entries, strict=True)
        ]
        found = {entries[k]: record for k, record in zip(pair(saved, here), records.values(), strict=True)}
        _require_no_namesake(found, entries)
        return found

    def _infix(self) -> str:
        return f"_{self.optimizer_name}" if self.optimizer_name else ""

    def _records(self, state: Mapping[str, Any]) -> dict[str, Record]:
        slots = [*self.slots, *self.power_slots]
        form = re.compile(rf"(.+?)(?:_fp32_master_\d+)?(?:{re.escape(self._infix())})?_({'|'.join(slots)})_\d+")
        records: dict[str, Record] = {}
        for key, value in state.items():
            if key in (_MASTERS_KEY, "StructuredToParameterName@@"):
                continue
            match = form.fullmatch(key) if slots and isinstance(key, str) else None
            if match is None:
                raise ValueError(
                    f"The state holds {key!r}, but this optimizer keeps {', '.join(slots) or 'nothing'} for each "
                    "parameter. Load the state_dict() of the same kind of optimizer, with the same options."
                )
            record = records.setdefault(match[1], Record())
            if match[2] in record.arrays:
                raise ValueError(f"The state holds {match[2]} twice for {match[1]}. Load one optimizer's state.")
            record.arrays[match[2]] = _array_of(key, value)
            record.label = value.name if isinstance(value, Tensor) else ""
        for name, value in state.get(_MASTERS_KEY, {}).items():
            # Paddle may keep a master for a parameter that has never had a gradient. It says nothing new.
            if name in records or not slots:
                records.setdefault(name, Record()).master = _array_of(name, value)
        return records

    def _shape_of(self, name: str, record: Record) -> tuple[int, ...]:
        arrays = record.arrays
        for slot in (*self.slots, *self.power_slots):
            if slot not in arrays:
                raise ValueError(f"The state lacks {slot} for {name}. Was it saved with other options?")
        for slot in self.power_slots:
            arrays[slot] = moved(arrays[slot], CPU).ravel()
            if arrays[slot].size != 1 or not 0 <= arrays[slot][0] < 1:
                raise ValueError(f"The {slot} of {name} must be one number from 0 to below 1. The state is damaged.")
        shapes = {array.shape for array in (*(arrays[slot] for slot in self.slots), record.master) if array is not None}
        if len(shapes) > 1:
            raise ValueError(f"The state of {name} mixes the shapes {sorted(map(list, shapes))}. It is damaged.")
        return shapes.pop()


def _distinct_names(entries: Sequence[Entry]) -> list[str]:
    """Parameters may share a name, but not a key."""
    taken = {entry.parameter.name for entry in entries}
    names: dict[str, None] = {}
    for entry in entries:
        name = entry.parameter.name
        if name in names:
            name = next(other for k in itertools.count(1) if (other := f"{name}_again_{k}") not in taken)
            taken.add(name)
        names[name] = None
    return list(names)


def _require_no_namesake(found: Mapping[Entry, Record], entries: Sequence[Entry]) -> None:
    """A name alone cannot say which of two parameters that share it had the state."""
    left_out = [entry.parameter for entry in entries if entry not in found and not entry.parameter.stop_gradient]
    rivals = {(parameter.name, parameter._data.shape) for parameter in left_out}
    for entry, record in found.items():
        if (entry.parameter.name, entry.parameter._data.shape) in rivals and not has_seat(record.label):
            raise ValueError(
                f"Several parameters are named {entry.parameter.name}, and the state is for only some of them. "
                "Give them different names, or let those be frozen while loading that had no state."
            )


def _named(array: Array, name: str) -> Tensor:
    tensor = wrap(array)
    tensor.name = name
    return tensor


def _array_of(key: str, value: object) -> Array:
    array = value._data if isinstance(value, Tensor) else np.asarray(value)
    if not is_floating(array.dtype):
        raise TypeError(f"The state's {key} must be a tensor or an array of floats, but it holds {array.dtype}.")
    return array
