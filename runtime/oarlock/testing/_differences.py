"""A gradient without autograd."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np


def central_differences(function: Callable[[], float], values: np.ndarray, step: float) -> np.ndarray:
    """The slope of `function()` in each element of `values`, an array that it reads."""
    slopes = np.zeros(values.shape)
    for index in np.ndindex(values.shape):
        middle = values[index].copy()
        values[index] = middle + step
        high = function()
        values[index] = middle - step
        slopes[index] = (high - function()) / (2 * step)
        values[index] = middle
    return slopes
