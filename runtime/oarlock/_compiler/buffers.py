"""Plan the memory of a list of steps: which values share it, when each is freed, and which outputs take it over.

All of it belongs to one run. Nothing is kept from run to run, so runs may overlap and results may be kept or changed.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence

from ..core.ir import Value
from .loops import Loop
from .steps import Step, free_values


class Sharing:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._owners: dict[Value, Value] = {}
        for step in steps:
            if step.is_view:
                self._owners.update(dict.fromkeys(step.outputs, self.owner(step.inputs[0])))
            elif step.into is not None and not isinstance(step.run, Loop):  # One array may be several gradients.
                by_size: dict[int, Value] = {}
                self._owners.update((value, by_size.setdefault(value.size, value)) for value in step.outputs)

    def owner(self, value: Value) -> Value:
        """Values with different owners share no memory, unless both come from outside the steps."""
        return self._owners.get(value, value)

    def size_of(self, value: Value) -> int:
        """The elements that it keeps alive."""
        return self.owner(value).size


def last_uses(steps: Sequence[Step]) -> dict[Value, int]:
    return {value: index for index, step in enumerate(steps) for value in (*step.inputs, *step.outputs)}


def with_buffers(steps: Sequence[Step], results: Collection[Value], vacancies: Sequence[Value] = ()) -> list[Step]:
    """Offer steps the vacancies for the gradients that they finish, and loops the inputs that die in them."""
    sharing, last = Sharing(steps), last_uses(steps)
    delivered = {step.inputs[0]: step.delivers for step in steps if step.delivers is not None and step.inputs}
    readers = collections.Counter(value for step in steps for value in step.inputs)
    ends: dict[Value, int] = {}
    for value, index in last.items():
        ends[sharing.owner(value)] = max(index, ends.get(sharing.owner(value), 0))
    ends |= dict.fromkeys(map(sharing.owner, (*free_values(steps), *results, *delivered)), len(steps))

    def dying_in(index: int, step: Step) -> list[Value]:
        owners = collections.Counter(map(sharing.owner, step.inputs))
        return [
            value
            for value in step.inputs[: 1 if step.is_epilogue else None]
            if ends[sharing.owner(value)] == index and owners[sharing.owner(value)] == 1
            if value.shape == step.domain and value.size == sharing.size_of(value)
        ]

    def offers(index: int, step: Step) -> Iterable[Value | None]:
        dying = dying_in(index, step) if isinstance(step.run, Loop) else []
        for output in step.outputs:
            offer = next((value for value in dying if value.spec == output.spec), None)
            # Once it is delivered, the reducer may change a vacancy.
            if output in delivered and readers[output] == 1 and not step.is_epilogue and offer is None:
                offer = vacancies[delivered[output]]
            elif offer is not None:
                dying.remove(offer)
            yield offer

    return [
        step if step.into is None else dataclasses.replace(step, into=tuple(offers(index, step)))
        for index, step in enumerate(steps)
    ]
