"""Starting values for parameters. Calling an initializer on a tensor fills it."""

from __future__ import annotations

import math

import numpy as np

from ..autograd import no_grad
from ..core.dtypes import DType, float32, is_floating, is_half
from ..core.mode import eagerly, require_untraced
from ..core.random import current_stream
from ..core.tensor import Tensor, require_tensor
from ..ops.casting import astype
from ..ops.creation import as_scalar, constant, to_tensor
from ..ops.random import rand, randn

__all__ = [
    "Assign",
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
    "set_global_initializer",
]


class Initializer:
    """A subclass defines `forward(param, block=None)`, which fills the tensor. `block` is always None."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    def __call__(self, param: Tensor, block: None = None) -> None:
        if block is not None:
            raise ValueError(f"An initializer fills a tensor at once, so it takes no block, but got {block!r}.")
        require_untraced("runs an initializer")
        with no_grad(), eagerly():
            self.forward(require_tensor(param, type(self).__name__), block)

    def forward(self, param: Tensor, _block: None = None, /) -> None:
        """Fill `param` in place. A subclass of your own defines this."""
        param.set_value(astype(self._values(param), param.dtype))

    def _values(self, param: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no forward method. Define one.")

    def _drawn_as(self, param: Tensor) -> DType:
        if not is_floating(param.dtype):
            raise TypeError(f"{type(self).__name__} draws floats, and cannot fill {param._spec()}. Use Assign.")
        return float32 if is_half(param.dtype) else param.dtype


class Constant(Initializer):
    """One value everywhere."""

    def __init__(self, value: float = 0.0) -> None:
        super().__init__()
        self._value = as_scalar(value)

    def _values(self, param: Tensor) -> Tensor:
        return constant(tuple(param.shape), self._value, param.dtype, param.place)


class Assign(Initializer):
    """The given values, of which there must be as many as the parameter has."""

    def __init__(self, value: object, name: str | None = None) -> None:
        super().__init__(name)
        self._value = np.array(value)

    def _values(self, param: Tensor) -> Tensor:
        if self._value.size != param.size:
            raise ValueError(f"Assign holds the shape {list(self._value.shape)}, but the parameter's is {param.shape}.")
        return to_tensor(self._value.reshape(param.shape), param.dtype, param.place)


class Normal(Initializer):
    """Draws from a normal distribution."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        super().__init__(name)
        self._mean, self._std = mean, std

    def _values(self, param: Tensor) -> Tensor:
        return randn(param.shape, self._drawn_as(param), device=param.place) * self._std + self._mean


def _standard_normal_between(low: float, high: float, count: int) -> np.ndarray:
    """By rejection, with proposals of which a fair share is accepted wherever the bounds lie."""
    stream, nearest = current_stream(), min(max(low, 0), high)
    reach = math.hypot(nearest, 9)  # Beyond it, the density is under 1e-17 of that at the nearest point.
    found = np.empty(0)
    while len(found) < count:
        batch = count - len(found) + 64
        if nearest == 0 and high - low > 2.5:
            values = stream.standard_normal(batch)
            accepted = (values >= low) & (values <= high)
        else:
            values = stream.uniform(max(low, -reach), min(high, reach), batch)
            accepted = stream.random(batch) <= np.exp((nearest - values) * (nearest + values) / 2)
        found = np.concatenate([found, values[accepted]]) if len(found) else values[accepted]
    return found[:count]


class TruncatedNormal(Initializer):
    """Normal draws that lie from `a` to `b`. These are values, not numbers of deviations."""

    def __init__(
        self, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, name: str | None = None
    ) -> None:
        super().__init__(name)
        if not (a <= b and std >= 0 and math.isfinite(mean + std)):
            raise ValueError(
                f"TruncatedNormal needs a <= b, a finite mean and a std of 0 or more, "
                f"but got a={a}, b={b}, mean={mean} and std={std}."
            )
        self._mean, self._std, self._a, self._b = mean, std, a, b

    def _values(self, param: Tensor) -> Tensor:
        dtype, values = self._drawn_as(param), np.zeros(param.size)
        if self._std:
            low, high = ((bound - self._mean) / self._std for bound in (self._a, self._b))
            values = _standard_normal_between(low, high, param.size)
        values = np.clip(values * self._std + self._mean, self._a, self._b)
        return to_tensor(values.reshape(param.shape), dtype, param.place)


class Uniform(Initializer):
    """Draws spread evenly from `low` to `high`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        super().__init__(name)
        if low > high:
            raise ValueError(f"Uniform needs low <= high, but got {low} and {high}.")
        self._low, self._high = low, high

    def _values(self, param: Tensor) -> Tensor:
        return rand(param.shape, self._drawn_as(param), device=param.place) * (self._high - self._low) + self._low


class Orthogonal(Initializer):
    """Orthonormal rows or columns, whichever are fewer, times `gain`. Axes after the first count as one."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        super().__init__(name)
        self._gain = gain

    def _values(self, param: Tensor) -> Tensor:
        if param.ndim < 2:
            raise ValueError(f"Orthogonal needs two axes or more, not {param._spec()}.")
        dtype, rows, columns = self._drawn_as(param), param.shape[0], math.prod(param.shape[1:])
        basis, triangle = np.linalg.qr(current_stream().standard_normal((max(rows, columns), min(rows, columns))))
        basis *= np.copysign(1, np.diagonal(triangle)) * self._gain  # The factorisation favours some signs.
        return to_tensor((basis.T if rows < columns else basis).reshape(param.shape), dtype, param.place)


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
        self._drawn_as(param)
        deviation = abs(self._deviation(*_fans(param.shape))) if param.size else 0.0
        bound = deviation * math.sqrt(3)
        return (Uniform(-bound, bound) if self._is_uniform else Normal(0, deviation))._values(param)


class XavierNormal(_ByDeviation):
    """A deviation of gain * sqrt(2 / (fan_in + fan_out)). The fans that are not given follow from the shape."""

    def __init__(
        self, fan_in: float | None = None, fan_out: float | None = None, gain: float = 1.0, name: str | None = None
    ) -> None:
        super().__init__(name)
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        fans = (fan_in if self._fan_in is None else self._fan_in, fan_out if self._fan_out is None else self._fan_out)
        return 0.0 if 0 in fans else self._gain * math.sqrt(2 / sum(fans))


class XavierUniform(XavierNormal):
    """Uniform draws with the deviation of `XavierNormal`."""

    _is_uniform = True


class KaimingNormal(_ByDeviation):
    """A deviation of the nonlinearity's gain / sqrt(fan), for the fan that `mode` names."""

    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu", mode: str = "fan_in"
    ) -> None:
        super().__init__()
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"mode is 'fan_in' or 'fan_out', not {mode!r}.")
        if fan_in is not None and (mode == "fan_out" or fan_in <= 0):
            raise ValueError(f"A given fan_in must be positive and needs mode='fan_in', but got {fan_in} and {mode!r}.")
        self._fan, self._mode, self._gain = fan_in, mode, calculate_gain(nonlinearity, negative_slope)

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain / math.sqrt(self._fan or (fan_in if self._mode == "fan_in" else fan_out))


class KaimingUniform(KaimingNormal):
    """Uniform draws with the deviation of `KaimingNormal`."""

    _is_uniform = True


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through a nonlinearity. `param` is leaky_relu's slope."""
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 0.75}
    forms = ("conv{}d", "conv{}d_transpose", "conv_transpose{}d")
    gains |= dict.fromkeys(["sigmoid", "linear", *(form.format(axes) for form in forms for axes in (1, 2, 3))], 1.0)
    if nonlinearity not in gains:
        raise ValueError(f"There is no gain for {nonlinearity!r}. Use one of: {', '.join(gains)}.")
    return gains[nonlinearity]


_global: tuple[Initializer | None, Initializer | None] = (None, None)


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """Replace the layers' own defaults from now on, or with None restore them. A ParamAttr's initializer wins."""
    global _global
    for given in (weight_init, bias_init):
        if not isinstance(given, Initializer | None):
            raise TypeError(f"set_global_initializer takes initializers or None, not {given!r}.")
    _global = (weight_init, bias_init)


def global_initializer(is_bias: bool) -> Initializer | None:
    return _global[bool(is_bias)]
