"""Which parameters an optimizer updates, kept in step with the lists that scripts edit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.tensor import Tensor
from ._groups import Entry, Group, in_order


class Roster:
    """`listed` holds tensors, or the options of groups. The rest follows from it, as of the last `adopt`."""

    def __init__(self) -> None:
        self.listed: list[Any] = []
        self.groups: list[Group] = []
        self.entries: list[Entry] = []
        self.parameters: list[Tensor] = []
        self._adopted: list[Any] = []
        self.is_flat = False

    def was_edited(self) -> bool:
        if _differ(self.listed, self._adopted):
            return True
        return not self.is_flat and any(_differ(group.options.get("params"), group.members) for group in self.groups)

    def adopt(self, listed: Sequence[Any], new_group: Callable[[Mapping[str, Any]], Group]) -> None:
        """Parameters that stay keep their state, even in another group. If this raises, nothing is adopted."""
        is_flat = bool(listed) and not isinstance(listed[0], Mapping)
        if is_flat:
            groups = [new_group({"params": listed})]
        else:
            known = {id(group.options): group for group in self.groups}
            groups = [known.get(id(given)) or new_group(given) for given in listed]
        members = [_members_of(group) for group in groups]
        parameters = [parameter for part in members for parameter in part]
        if len(set(map(id, parameters))) < len(parameters):
            raise ValueError("A parameter is in two groups, so it would be updated twice. Keep it in one.")

        kept = {id(entry.parameter): entry for entry in self.entries}
        for group, part in zip(groups, members, strict=True):
            group.options["params"][:] = group.members = part
            group.entries = [kept.get(id(member)) or Entry(member, group.options, group.own) for member in part]
            for entry in group.entries:
                entry.options, entry.own_options = group.options, group.own
        self.groups, self.parameters, self.is_flat = groups, parameters, is_flat
        self.entries = [entry for group in groups for entry in group.entries]
        self.listed[:] = self._adopted = list(parameters) if is_flat else [group.options for group in groups]


def _differ(now: object, before: list[Any]) -> bool:
    """By identity, since `==` would compare the tensors' values."""
    if not isinstance(now, list) or len(now) != len(before):
        return True
    position = 0
    for item in now:
        if item is not before[position]:
            return True
        position += 1  # noqa: SIM113  Every step comes here twice, and `zip` or `enumerate` would double the cost.
    return False


def _members_of(group: Group) -> list[Tensor]:
    given = group.options.get("params", [])
    if not isinstance(given, list):
        given = [given] if isinstance(given, Tensor) else in_order(given)
    group.options["params"] = given
    for member in given:
        if not isinstance(member, Tensor) or not member.is_leaf:
            found = "the result of an op" if isinstance(member, Tensor) else type(member).__name__
            cure = (
                "Do not mix groups and tensors" if isinstance(member, Mapping) else "Pass parameters=model.parameters()"
            )
            raise TypeError(f"An optimizer updates parameters, not {found}. {cure}.")
    return list({id(member): member for member in given}.values())
