"""Starting values for parameters. Calling an initializer on a tensor fills it."""

from __future__ import annotations

import math

import numpy as np

from ..core.tensor import Tensor
from ..ops.creation import full, to_tensor
from ..ops.random import randn, uniform

__all__ = [
    "Assign",
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
]


class Initializer:
    def __call__(self, param: Tensor) -> None:
        param.set_value(self._values(param))

    def _values(self, param: Tensor) -> Tensor:
        raise NotImplementedError


class Constant(Initializer):
    def __init__(self, value: float = 0.0) -> None:
        self._value = value

    def _values(self, param: Tensor) -> Tensor:
        return full(param.shape, self._value, param.dtype)


class Assign(Initializer):
    """The given values, of which there must be as many as the parameter has."""

    def __init__(self, value: object) -> None:
        self._value = np.array(value)

    def _values(self, param: Tensor) -> Tensor:
        if self._value.size != param.size:
            raise ValueError(f"Assign holds the shape {list(self._value.shape)}, but the parameter's is {param.shape}.")
        return to_tensor(self._value.reshape(param.shape), param.dtype)


class Normal(Initializer):
    def __init__(self, mean: float = 0.0, std: float = 1.0) -> None:
        self._mean, self._std = mean, std

    def _values(self, param: Tensor) -> Tensor:
        return randn(param.shape, param.dtype) * self._std + self._mean


class Uniform(Initializer):
    def __init__(self, low: float = -1.0, high: float = 1.0) -> None:
        if low > high:
            raise ValueError(f"Uniform needs low <= high, but got {low} and {high}.")
        self._low, self._high = low, high

    def _values(self, param: Tensor) -> Tensor:
        return uniform(param.shape, param.dtype, self._low, self._high)


def _fans(shape: list[int]) -> tuple[int, int]:
    """Matrices are [in, out], and convolution weights [out, in, *kernel]."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    kernel = math.prod(shape[2:])
    return shape[1] * kernel, shape[0] * kernel


class _ByDeviation(Initializer):
    """Zero mean, and a deviation that follows from the shape."""

    _is_uniform = False

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def _values(self, param: Tensor) -> Tensor:
        deviation = self._deviation(*_fans(param.shape)) if param.size else 0.0
        bound = deviation * math.sqrt(3)
        return (Uniform(-bound, bound) if self._is_uniform else Normal(0, deviation))._values(param)


class XavierNormal(_ByDeviation):
    """A deviation of gain * sqrt(2 / (fan_in + fan_out))."""

    def __init__(self, fan_in: float | None = None, fan_out: float | None = None, gain: float = 1.0) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain * math.sqrt(2 / ((self._fan_in or fan_in) + (self._fan_out or fan_out)))


class XavierUniform(XavierNormal):
    _is_uniform = True


class KaimingNormal(_ByDeviation):
    """A deviation of the nonlinearity's gain / sqrt(fan), for the fan that `mode` names."""

    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu", mode: str = "fan_in"
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"mode is 'fan_in' or 'fan_out', not {mode!r}.")
        self._fan, self._mode, self._gain = fan_in, mode, calculate_gain(nonlinearity, negative_slope)

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain / math.sqrt(self._fan or (fan_in if self._mode == "fan_in" else fan_out))


class KaimingUniform(KaimingNormal):
    _is_uniform = True


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through a nonlinearity. `param` is leaky_relu's slope."""
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 0.75}
    convolutions = [f"conv{axes}d{kind}" for axes in (1, 2, 3) for kind in ("", "_transpose")]
    gains |= dict.fromkeys(["sigmoid", "linear", *convolutions], 1.0)
    if nonlinearity not in gains:
        raise ValueError(f"There is no gain for {nonlinearity!r}. Use one of: {', '.join(gains)}.")
    return gains[nonlinearity]
