"""The smooth activations and their gradients, each in one sweep."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock_comm.jit import compiled, inlined

from . import elementary
from .simd import maximum, minimum, where
from .sweeps import LARGE, gradient, unary, with_vector

_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_GELU_FLAT = 15  # Beyond it the gate is 0 or 1 in float32.
_TAIL_SCALE = 2.0**-64


@unary(cost=2, least=LARGE)
def exp(x: Any) -> Any:
    return elementary.exp(x)


@unary(cost=2, least=LARGE)
def expm1(x: Any) -> Any:
    return elementary.expm1(x)


@unary(cost=2, least=LARGE)
def log(x: Any) -> Any:
    return elementary.log(x)


@unary(cost=2, least=LARGE)
def tanh(x: Any) -> Any:
    return elementary.tanh(x)


@gradient()
def tanh_gradient(out: Any, dy: Any) -> Any:
    return dy * (1 - out * out)


@unary(cost=4)
def _erf(x: Any) -> Any:
    return elementary.erf(x)


@compiled()
def _erf_of_doubles(x: np.ndarray) -> None:
    for i in range(x.size):
        x[i] = math.erf(x[i])


@with_vector(_erf.vector)
def erf(x: np.ndarray) -> np.ndarray | None:
    if x.dtype != np.float64:
        return _erf(x)
    y = x.copy()  # The reference is a long series, so float64 needs a kernel too.
    _erf_of_doubles(y.ravel())
    return y


@gradient(cost=2)
def erf_gradient(x: Any, dy: Any) -> Any:
    return dy * elementary.exp_of_minus_abs(x * x) * (2 / math.sqrt(math.pi))


@unary(cost=2)
def sigmoid(x: Any) -> Any:
    return elementary.sigmoid(x)


@gradient()
def sigmoid_gradient(out: Any, dy: Any) -> Any:
    return dy * out * (1 - out)


@unary(cost=3)
def log_sigmoid(x: Any) -> Any:
    return minimum(0, x) - elementary.log1p_near_zero(elementary.exp_of_minus_abs(x))


@gradient(cost=2)
def log_sigmoid_gradient(x: Any, dy: Any) -> Any:
    return dy * elementary.sigmoid(-x)


@inlined
def _sigmoid_and_slope(x: Any) -> tuple[Any, Any]:
    """The slope is accurate also where the sigmoid rounds to 1."""
    small = elementary.exp_of_minus_abs(x)
    upper = 1 / (small + 1)
    return where(x < 0, small * upper, upper), small * upper * upper


@unary(cost=2)
def silu(x: Any) -> Any:
    return x * elementary.sigmoid(x)


@gradient(cost=2)
def silu_gradient(x: Any, dy: Any) -> Any:
    gate, slope = _sigmoid_and_slope(x)
    return dy * (x * slope + gate)


@unary(cost=4)
def _exact_gelu(x: Any) -> Any:
    """max(x, 0) less a tail, so nothing cancels where x is negative."""
    size = minimum(_GELU_FLAT, abs(x))
    bell, ratio = elementary.normal_tail(size)
    return size * ratio * bell * -_TAIL_SCALE + where(x < 0, x * 0, x)


@gradient(cost=4)
def _exact_gelu_gradient(x: Any, dy: Any) -> Any:
    size = minimum(_GELU_FLAT, abs(x))
    bell, ratio = elementary.normal_tail(size)
    below = (ratio - size * (0.5 * _GELU_SLOPE)) * bell * _TAIL_SCALE
    return dy * where(x < 0, below, 1 - below)


@unary(cost=3)
def _tanh_gelu(x: Any) -> Any:
    """(1 + tanh(u)) / 2 is sigmoid(2 u), in which nothing cancels."""
    return x * elementary.sigmoid(x * (x * x * (2 * _GELU_SLOPE * _GELU_CUBIC) + 2 * _GELU_SLOPE))


@gradient(cost=3)
def _tanh_gelu_gradient(x: Any, dy: Any) -> Any:
    x = minimum(_GELU_FLAT, maximum(-_GELU_FLAT, x))
    gate, slope = _sigmoid_and_slope(x * (x * x * (2 * _GELU_SLOPE * _GELU_CUBIC) + 2 * _GELU_SLOPE))
    return dy * (x * (x * x * (6 * _GELU_SLOPE * _GELU_CUBIC) + 2 * _GELU_SLOPE) * slope + gate)


@with_vector(lambda approximate: (_tanh_gelu if approximate else _exact_gelu).vector())
def gelu(x: np.ndarray, *, approximate: bool) -> np.ndarray | None:
    return (_tanh_gelu if approximate else _exact_gelu)(x)


@with_vector(lambda approximate: (_tanh_gelu_gradient if approximate else _exact_gelu_gradient).vector(), cost=4)
def gelu_gradient(into: np.ndarray | None, dy: np.ndarray, x: np.ndarray, approximate: bool) -> np.ndarray | None:
    return (_tanh_gelu_gradient if approximate else _exact_gelu_gradient)(into, dy, x)


@unary(cost=4)
def softplus(x: Any, beta: float, threshold: float) -> Any:
    z = x * beta
    return where(z > threshold, x, (maximum(0, z) + elementary.log1p_near_zero(elementary.exp_of_minus_abs(z))) / beta)


@gradient(cost=2)
def softplus_gradient(x: Any, dy: Any, beta: float, threshold: float) -> Any:
    return where(x * beta > threshold, dy, dy * elementary.sigmoid(x * beta))


@inlined
def _mish_odds(x: Any, small: Any) -> tuple[Any, Any]:
    """(a, b) such that tanh(softplus(x)) = a / (a + b). `small` is exp(-|x|)."""
    return where(x < 0, small * (small + 2), small * 2 + 1), where(x < 0, 2, small * small * 2)


@unary(cost=3)
def mish(x: Any) -> Any:
    passed, held = _mish_odds(x, elementary.exp_of_minus_abs(x))
    return x * (passed / (passed + held))


@gradient(cost=4)
def mish_gradient(x: Any, dy: Any) -> Any:
    small = elementary.exp_of_minus_abs(x)
    passed, held = _mish_odds(x, small)
    share = 1 / (passed + held)
    gate = passed * share
    return dy * (x * (held * share * (gate + 1) * (where(x < 0, small, 1) / (small + 1))) + gate)


@unary()
def softsign(x: Any) -> Any:
    return x / (abs(x) + 1)


@gradient()
def softsign_gradient(x: Any, dy: Any) -> Any:
    share = 1 / (abs(x) + 1)
    return dy * share * share


@unary(cost=2)
def tanhshrink(x: Any) -> Any:
    return x - elementary.tanh(x)


@gradient(cost=2)
def tanhshrink_gradient(x: Any, dy: Any) -> Any:
    curve = elementary.tanh(x)
    return dy * (curve * curve)
