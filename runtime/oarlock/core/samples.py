"""Sample inputs, which each op declares so that its tests can be generated."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .dtypes import as_dtype
from .graph import Shape


class Draw(NamedTuple):
    """A recipe for one input: values from `low` up to `high`."""

    shape: Shape
    kind: str
    low: float
    high: float

    def make(self, generator: np.random.Generator, float_dtype: str) -> np.ndarray:
        values = generator.uniform(self.low, self.high, self.shape)
        if self.kind == "float":
            return np.asarray(values, as_dtype(float_dtype))
        return np.asarray(np.floor(values), self.kind)


class Sample:
    """One call of an op: recipes for its inputs, and its attributes."""

    def __init__(self, *inputs: Draw, **attrs: Any) -> None:
        self.inputs = inputs
        self.attrs = attrs


def floats(*shape: int) -> Draw:
    return Draw(shape, "float", -2, 2)


def positives(*shape: int) -> Draw:
    return Draw(shape, "float", 0.5, 2)


def shares(*shape: int) -> Draw:
    return Draw(shape, "float", 0.1, 0.9)


def indices(*shape: int, below: int) -> Draw:
    return Draw(shape, "int64", 0, below)


def bools(*shape: int) -> Draw:
    return Draw(shape, "bool", 0, 2)
