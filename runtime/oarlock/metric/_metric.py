"""The base of metrics, which add up a score on the host over many batches."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np

from ..core.dtypes import float32, is_half
from ..core.tensor import Tensor


class Metric(abc.ABC):
    """For each batch, call `update` with what `compute` returns. `accumulate` gives the score since `reset`."""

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
