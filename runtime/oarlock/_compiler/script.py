"""Write steps as one straight Python function, so that running them takes no dispatch.

Its text holds only fixed words and numbered names. Functions and constants reach it through its namespace.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.ir import Value
from ..core.place import Array
from .buffers import last_uses
from .loops import Pending
from .steps import Step, is_placeholder
from .tapes import Tape, play, stretches


class _Writer:
    def __init__(self, constants: Mapping[Value, Array]) -> None:
        self._constants = constants
        self._numbers: dict[Value, int] = {}
        self._globals: dict[str, Any] = {"Pending": Pending, "empty": np.empty, "play": play}
        self._lines: list[str] = []
        self._indent = " " * 4

    def bound(self, thing: Any) -> str:
        name = f"g{len(self._globals)}"
        self._globals[name] = thing
        return name

    def name(self, value: Value | None) -> str:
        if value is None:
            return "None"
        if value in self._constants:
            return self.bound(self._constants[value])
        return f"v{self._numbers.setdefault(value, len(self._numbers))}"

    def names(self, values: Iterable[Value | None]) -> str:
        return "".join(f"{self.name(value)}, " for value in values)

    def line(self, text: str) -> None:
        self._lines.append(f"{self._indent}{text}\n")

    def assign(self, outputs: Sequence[Value], expression: str) -> None:
        if len(outputs) == 1:
            name = self.name(outputs[0])
            self.line(f"{name} = {expression}")
            self.line(f"if type({name}) is list: {name}, = {name}")
        else:
            self.line(f"({self.names(outputs)}) = {expression}")

    def run(self, steps: Sequence[Step], results: Iterable[Value]) -> None:
        dead, lasting = collections.defaultdict(list), {*results, *self._constants}
        for value, index in last_uses(steps).items():
            if value not in lasting:
                dead[index].append(value)
        for positions, tape in stretches(steps):
            if tape is None:
                for index in positions:
                    self.step(steps, index)
                    self.free(dead[index])
                continue
            self.play(tape, [steps[index] for index in positions])
            for is_delivery in (False, True):
                self._indent = " " * (4 if is_delivery else 8)
                for index in positions:
                    if (steps[index].delivers is not None) == is_delivery:
                        self.step(steps, index)
            self.free([*tape.scratch, *(value for index in positions for value in dead[index])])

    def free(self, values: Sequence[Value]) -> None:
        if values:
            self.line(f"del {self.names(values)}")

    def step(self, steps: Sequence[Step], index: int) -> None:
        step = steps[index]
        if step.delivers is not None:
            self.line(f"yield {step.delivers:d}, {self.name(step.inputs[0] if step.inputs else None)}")
        elif step.is_epilogue:
            self.line(f"({self.names(step.outputs)}) = pending.outputs({self.name(step.inputs[0])})")
            self.line("del pending")
        else:
            keywords = "" if step.into is None else f"into=({self.names(step.into)}), "
            if index + 1 < len(steps) and (loop := steps[index + 1]).is_epilogue:
                overwrites = self.bound([offer is not None for offer in loop.into or ()])
                self.line(f"pending = Pending({self.bound(loop.run)}, ({self.names(loop.inputs[1:])}), {overwrites})")
                keywords += "epilogue=pending"
            self.assign(step.outputs, f"{self.bound(step.run)}({self.names(step.inputs)}{keywords})")

    def play(self, tape: Tape, steps: Sequence[Step]) -> None:
        """It ends in an `if`, for when the tape declines."""
        offers: dict[Value, Value | None] = dict.fromkeys(tape.scratch)
        for step in steps:
            offers.update(zip(step.outputs, step.into or [None] * len(step.outputs), strict=True))
        for value, offer in offers.items():
            source = f"empty({self.bound(value.shape)}, {self.bound(value.dtype)})"
            if offer in offers:
                source = self.name(offer)
            elif offer is not None and is_placeholder(offer):
                source = f"{source} if {self.name(offer)} is None else {self.name(offer)}"
            self.line(f"{self.name(value)} = {source}")
        self.bound(tape)
        self.line(f"arrays = ({self.names(tape.arrays)})")
        self.line(f"is_played, arrays = play({self.bound(id(tape.words))}, id(arrays)), None")
        self.line("if not is_played:")

    def function(self, head: str) -> Any:
        exec(compile(f"def run({head}):\n{''.join(self._lines)}", "<compiled program>", "exec"), self._globals)
        return self._globals.pop("run")


def forward_function(
    steps: Sequence[Step],
    constants: Mapping[Value, Array],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    saved: Sequence[Value],
) -> Any:
    writer = _Writer(constants)
    writer.line(f"({writer.names(inputs)}) = arrays")
    writer.run(steps, (*outputs, *saved))
    writer.line(f"return [{writer.names(outputs)}], [{writer.names(saved)}]")
    return writer.function("arrays")


def backward_function(
    steps: Sequence[Step],
    constants: Mapping[Value, Array],
    saved: Sequence[Value],
    seeds: Sequence[Value],
    vacancies: Sequence[Value],
) -> Any:
    writer = _Writer(constants)
    for values, argument in ((saved, "saved"), (seeds, "gradients"), (vacancies, "into")):
        writer.line(f"({writer.names(values)}) = {argument}")
    writer.line("if not retain: saved.clear()")
    writer.line("del gradients")
    writer.run(steps, ())
    writer.line("yield from ()")
    return writer.function("saved, gradients, into, retain")
