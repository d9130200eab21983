"""The base of metrics, which add up a score on the host over many batches."""

from __future__ import annotations

import abc
import copy
from typing import Any, ClassVar, TypeVar

import numpy as np

from ..collectives.calls import all_gather_object
from ..collectives.world import Group
from ..core.dtypes import float32, is_half
from ..core.tensor import Tensor

_Metric = TypeVar("_Metric", bound="Metric")


class Metric(abc.ABC):
    """For each batch, call `update` with what `compute` returns. `accumulate` gives the score since `reset`."""

    # For `merge`: the attributes that add up, and those that must be equal.
    _counts: ClassVar[tuple[str, ...]] = ()
    _settings: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget all batches."""

    @abc.abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> Any:
        """Count one batch."""

    @abc.abstractmethod
    def accumulate(self) -> Any:
        """The score over all batches so far."""

    @abc.abstractmethod
    def name(self) -> str | list[str]:
        """What logs call the score, or each of the scores."""

    def compute(self, *args: Any) -> Any:
        """The part of the work that is done on tensors, where they live. By default there is none."""
        return args

    def merge(self, other: Any) -> None:
        """Count the batches of `other` too, which is a metric like this one."""
        name = type(self).__name__
        if not self._counts:
            raise NotImplementedError(f"To combine {name}, give it a merge(self, other) that adds other's counts.")
        if type(other).__name__ != name:
            raise TypeError(f"{name} cannot merge with {type(other).__name__}.")
        for setting in self._settings:
            if not np.array_equal(own := getattr(self, setting), theirs := getattr(other, setting)):
                raise ValueError(f"{name} cannot merge a {setting.lstrip('_')} of {theirs} with its own of {own}.")
        for count in self._counts:
            own = getattr(self, count)
            total = np.add(own, getattr(other, count))
            setattr(self, count, total if isinstance(own, np.ndarray) else total.tolist())

    def across_ranks(self: _Metric, group: Group | None = None) -> _Metric:
        """A copy that has counted the batches of all ranks, each of which calls this. The original stays as it is."""
        metrics = [self]  # As it stays outside the group.
        all_gather_object(metrics, self, group)
        total = copy.deepcopy(self)
        total.reset()
        for metric in metrics:
            total.merge(metric)
        return total


def on_host(values: object, metric: Metric, role: str) -> np.ndarray:
    """An argument of `update` as an array, in float32 if it has 16-bit floats."""
    if not isinstance(values, Tensor | np.ndarray | np.generic):
        raise ValueError(
            f"{type(metric).__name__} takes {role} as a Tensor or a NumPy array, not {type(values).__name__}. "
            "Convert it with numpy.asarray()."
        )
    array = values.numpy() if isinstance(values, Tensor) else np.asarray(values)
    return array.astype(float32) if is_half(array.dtype) else array


def share(part: float, whole: float) -> float:
    """part / whole, and 0 while nothing has been counted."""
    return float(part / whole) if whole else 0.0
