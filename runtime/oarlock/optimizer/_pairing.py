"""Which parameter each part of a saved state belongs to.

State is keyed by generated names such as `linear_3.w_0`, whose numbers count the layers that the process had
built before. Another copy of the model has other numbers, and they may overlap the saved ones, so an equal name
alone proves nothing. Each way of pairing that the evidence allows is therefore tried, and they must all agree.
"""

from __future__ import annotations

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from oarlock_comm.callers import warn

from ..core.graph import Shape

Pairing = tuple[int, ...]  # For each saved owner, the position of its parameter.

_GENERATED = re.compile(r"([^.]*)_(\d{1,18})(\..*)?")
_SEAT = re.compile(r".*@(\d{1,9})/(\d{1,9})#([0-9a-f]{8})")


class Owner(NamedTuple):
    """A parameter, here or as a saved state describes it."""

    name: str
    shape: Shape
    trainable: bool = True
    label: str = ""  # The name of one of its saved tensors, which may end in a seat.


class _Name(NamedTuple):
    kind: str
    member: str
    number: int


def seats(names: Sequence[str]) -> list[str]:
    """For each parameter, an ending for its state tensors' names that says where it stood, and among which.

    Files keep the names of tensors and Paddle reads none of these, whereas it would trip over an extra key.
    """
    roster = _roster(names)
    return [f"@{position}/{len(names)}#{roster}" for position in range(len(names))]


def has_seat(label: str) -> bool:
    return _SEAT.fullmatch(label) is not None


def _roster(names: Iterable[str]) -> str:
    return f"{zlib.crc32(repr(sorted(names)).encode()):08x}"


def _parsed(name: str) -> _Name:
    match = _GENERATED.fullmatch(name)
    return _Name(match[1], match[3] or "", int(match[2])) if match else _Name(name, "fixed", 0)


def pair(saved: Sequence[Owner], here: Sequence[Owner]) -> Pairing:
    """The one pairing that fits, or a ValueError."""
    evidence = _Evidence(saved, here)
    found = evidence.pairings()
    if len(found) == 1:
        return found[0]
    if found:
        owner, first, second = next(row for row in zip(saved, *found[:2], strict=True) if row[1] != row[2])
        raise ValueError(
            f"The state of {owner.name} could belong to {here[first].name} or to {here[second].name}. List the "
            "parameters in the saved order, and let exactly those be frozen while loading that had no state. "
            "Or give them their saved names, by building the model under utils.unique_name.guard()."
        )
    shapes = {owner.shape for owner in here}
    names = {(owner.name, owner.shape) for owner in here}
    stray = max(saved, key=lambda owner: (owner.shape not in shapes, (owner.name, owner.shape) not in names))
    raise ValueError(
        f"The state of {stray.name}, of shape {list(stray.shape)}, belongs to no parameter here, by name or by "
        f"position. The state covers {len(saved)} parameters, and this optimizer has {len(here)}, starting with "
        f"{here[0].name}. Build the same model and optimizer, in the same order."
    )


class _Evidence:
    def __init__(self, saved: Sequence[Owner], here: Sequence[Owner]) -> None:
        self.saved, self.here = saved, here
        self.saved_names = [_parsed(owner.name) for owner in saved]
        self.names = [_parsed(owner.name) for owner in here]
        self.position_of = {name: position for position, name in enumerate(self.names)}

    def pairings(self) -> list[Pairing]:
        """Those that the strongest evidence allows."""
        saved, here = self.saved, self.here
        position_of = {owner.name: position for position, owner in enumerate(here)}
        by_name = self._fitting([position_of.get(owner.name) for owner in saved])
        if len(saved) in (0, len(here)):
            return by_name or self._in_turn(range(len(here)))

        marks = [match for owner in saved if (match := _SEAT.fullmatch(owner.label))]
        if len(marks) == len(saved):
            if {mark[3] for mark in marks} == {_roster(position_of)}:
                return by_name
            if {int(mark[2]) for mark in marks} == {len(here)}:
                return self._in_turn([int(mark[1]) for mark in marks])

        trainable = [position for position, owner in enumerate(here) if owner.trainable]
        if len(saved) == len(trainable):
            if by_name and sorted(by_name[0]) == trainable:
                return by_name
            if found := self._in_turn(trainable):
                return by_name + found
        shifted = [found for found in self._renumbered() if found not in by_name]
        if by_name and shifted and self._count_from_zero():
            warn(
                "The optimizer's state was loaded by name. It lacks some parameters, and would also fit if it was "
                "saved from layers with higher numbers. Check that the script that saved it built the same layers."
            )
            return by_name
        return by_name + shifted

    def _fitting(self, positions: Sequence[int | None]) -> list[Pairing]:
        """`positions` alone in a list, or no pairing if a shape or a kind of layer speaks against it."""
        pairing = tuple(position for position in positions if position is not None and position < len(self.here))
        if len(set(pairing)) < len(self.saved):
            return []
        families = {name[:2] for name in self.names}
        for owner, name, position in zip(self.saved, self.saved_names, pairing, strict=True):
            is_stranger = name[:2] in families and name[:2] != self.names[position][:2]
            if is_stranger or owner.shape != self.here[position].shape:
                return []
        return [pairing]

    def _in_turn(self, positions: Sequence[int]) -> list[Pairing]:
        """Onto `positions` in the listed order, and in the order in which the layers were built."""
        found = self._fitting(positions)
        if not found and max(positions) >= len(self.here):
            return []
        theirs = sorted(range(len(self.saved)), key=self.saved_names.__getitem__)
        ours = sorted(positions, key=self.names.__getitem__)
        if [self.saved_names[k][:2] for k in theirs] == [self.names[k][:2] for k in ours]:
            built = [position for _, position in sorted(zip(theirs, ours, strict=True))]
            found += [pairing for pairing in self._fitting(built) if pairing not in found]
        return found

    def _renumbered(self) -> list[Pairing]:
        """Pairings that add one constant to the numbers of each kind of layer: enough to show if there are two."""
        members: defaultdict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(self.saved_names):
            members[name.kind].append(index)
        choices = [self._shifts(kind, indices) for kind, indices in members.items()]
        if not all(choices):
            return []
        extremes = [{k: position for shifts in choices for k, position in shifts[end].items()} for end in (0, -1)]
        return list(dict.fromkeys(tuple(found[k] for k in range(len(self.saved))) for found in extremes))

    def _shifts(self, kind: str, indices: list[int]) -> list[dict[int, int]]:
        numbers = sorted({name.number for name in self.names if name.kind == kind})
        found = []
        for shift in (number - self.saved_names[indices[0]].number for number in numbers):
            if shift > numbers[0]:
                break  # The saved model's first layer would have had a negative number.
            positions = {}
            for index in indices:
                name = self.saved_names[index]
                position = self.position_of.get(name._replace(number=name.number + shift))
                if position is None or self.here[position].shape != self.saved[index].shape:
                    break
                positions[index] = position
            else:
                found.append(positions)
        return found

    def _count_from_zero(self) -> bool:
        """Whether these are the first layers that the process built, as when a script is run again to resume."""
        return {name.kind for name in self.names} == {name.kind for name in self.names if name.number == 0}
