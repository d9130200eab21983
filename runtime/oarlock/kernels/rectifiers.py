"""The activations that are made of pieces, and their gradients, each in one sweep."""

from __future__ import annotations

from typing import Any

from . import elementary
from .simd import maximum, minimum, where
from .sweeps import binary, gradient, unary


@unary()
def relu(x: Any) -> Any:
    return where(x <= 0, 0, x)


@gradient()
def relu_gradient(out: Any, dy: Any) -> Any:
    return where(out > 0, dy, 0)


@unary()
def hardtanh(x: Any, low: float, high: float) -> Any:
    return minimum(high, maximum(low, x))


@gradient()
def hardtanh_gradient(x: Any, dy: Any, low: float, high: float) -> Any:
    return where((x > low) & (x < high), dy, 0)


@unary()
def hardsigmoid(x: Any, slope: float, offset: float) -> Any:
    return minimum(1, maximum(0, x * slope + offset))


@gradient()
def hardsigmoid_gradient(out: Any, dy: Any, slope: float) -> Any:
    return where((out > 0) & (out < 1), dy * slope, 0)


@unary()
def hardswish(x: Any) -> Any:
    return x * (minimum(6, maximum(0, x + 3)) * (1 / 6))


@gradient()
def hardswish_gradient(x: Any, dy: Any) -> Any:
    return dy * where(x <= -3, 0, where(x >= 3, 1, x * (1 / 3) + 0.5))


@unary()
def leaky_relu(x: Any, slope: float) -> Any:
    return where(x >= 0, x, x * slope)


@gradient()
def leaky_relu_gradient(x: Any, dy: Any, slope: float) -> Any:
    return where(x >= 0, dy, dy * slope)


@unary(cost=2)
def exponential_unit(x: Any, scale: float, depth: float, rate: float) -> Any:
    return where(x > 0, x * scale, elementary.expm1(x * rate) * (scale * depth))


@gradient(cost=2)
def exponential_unit_gradient(x: Any, dy: Any, scale: float, depth: float, rate: float) -> Any:
    return dy * where(x > 0, scale, elementary.exp(minimum(0, x) * rate) * (scale * depth * rate))


@binary
def prelu_slopes(x: Any, slope: Any) -> Any:
    return where(x > 0, 1, slope)


@gradient()
def prelu_slopes_gradient(x: Any, dy: Any) -> Any:
    return where(x > 0, 0, dy)


@unary()
def thresholded_relu(x: Any, threshold: float, value: float) -> Any:
    return where(x <= threshold, value, x)


@gradient()
def thresholded_relu_gradient(x: Any, dy: Any, threshold: float) -> Any:
    return where(x <= threshold, 0, dy)


@unary()
def hardshrink(x: Any, threshold: float) -> Any:
    return where(abs(x) < threshold, 0, x)


@gradient()
def hardshrink_gradient(x: Any, dy: Any, threshold: float) -> Any:
    return where(abs(x) < threshold, 0, dy)


@unary()
def softshrink(x: Any, threshold: float) -> Any:
    return x - minimum(threshold, maximum(-threshold, x))


@gradient()
def softshrink_gradient(x: Any, dy: Any, threshold: float) -> Any:
    return where(abs(x) <= threshold, 0, dy)
