"""Activations that are made of pieces. Where two pieces meet, the gradient is that of the one that Paddle picks."""

from __future__ import annotations

from collections.abc import Callable

from ..core.op import Kind, Op, op
from ..core.op_plan import Kernel
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from ..kernels import rectifiers as kernels
from .casting import as_floating, astype, named, require_one_dtype, widened
from .creation import as_scalar
from .elementwise import abs, exp, expm1
from .in_place import in_place
from .keywords import keywords
from .logic import where
from .shapes import with_shape
from .specs import broadcast, like_input

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_CHANNELS_FIRST, _CHANNELS_LAST = ("NC", "NCL", "NCHW", "NCDHW"), ("NLC", "NHWC", "NDHWC")


def as_name(name: str | None) -> str | None:
    """Models that were ported from PyTorch pass its `inplace` hint where an activation takes its name."""
    return None if isinstance(name, bool) else name


def activated(result: Tensor, name: str | None) -> Tensor:
    return result if name is None else named(result, as_name(name))


def as_floats(x: Tensor, caller: str) -> Tensor:
    return as_floating(require_tensor(x, caller))


def as_real(number: float) -> float:
    return number if type(number) is float else float(as_scalar(number))


def any_tensor(*settings: object) -> bool:
    """An op's attributes are numbers. A slope that is a tensor may be learned or broadcast, so it takes several ops."""
    return any(isinstance(setting, Tensor) for setting in settings)


def _piecewise(kernel: Kernel, **attrs: float) -> Callable[[Callable[..., Array]], Op]:
    samples = [Sample(floats(*shape), **attrs) for shape in ((3, 4), (), (0, 2))]
    return op(infer=like_input, kind=Kind.ELEMENTWISE, samples=samples, kernel=kernel)


@_piecewise(kernels.hardtanh, low=-1.0, high=0.5)
def _hardtanh(xp: Namespace, x: Array, *, low: float, high: float) -> Array:
    return xp.clip(x, low, high)


@_hardtanh.gradient("x", kernel=kernels.hardtanh_gradient)
def _(dy: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return where((x > low) & (x < high), dy, 0)


def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """Limit `x` to a range. A value on a bound gets no gradient."""
    low, high = as_real(min), as_real(max)
    if low > high:
        raise ValueError(f"hardtanh needs min <= max, but got {low} and {high}.")
    return activated(_hardtanh(as_floats(x, "hardtanh"), low=low, high=high), name)


@_piecewise(kernels.hardtanh, low=0.0, high=1.0)
def _bounded_relu(xp: Namespace, x: Array, *, low: float, high: float) -> Array:
    """`hardtanh` for bounds that every dtype holds. It can save its result, which the next layer keeps anyway."""
    return xp.clip(x, low, high)


@_bounded_relu.gradient("x", kernel=kernels.hardtanh_gradient)
def _(dy: Tensor, out: Tensor, low: float, high: float) -> Tensor:
    return where((out > low) & (out < high), dy, 0)


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """`x`, limited to the range from 0 to 6."""
    return activated(_bounded_relu(as_floats(x, "relu6"), low=0.0, high=6.0), name)


@_piecewise(kernels.hardsigmoid, slope=0.7, offset=0.4)
def _hardsigmoid(xp: Namespace, x: Array, *, slope: float, offset: float) -> Array:
    return xp.clip(x * slope + offset, 0, 1)


@_hardsigmoid.gradient("x", kernel=kernels.hardsigmoid_gradient)
def _(dy: Tensor, out: Tensor, slope: float) -> Tensor:
    return where((out > 0) & (out < 1), dy * slope, 0)


def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None) -> Tensor:
    """slope * x + offset, limited to the range from 0 to 1."""
    x = as_floats(x, "hardsigmoid")
    if any_tensor(slope, offset):
        return activated(astype(hardtanh(widened(x) * slope + offset, 0.0, 1.0), x.dtype), name)
    return activated(_hardsigmoid(x, slope=as_real(slope), offset=as_real(offset)), name)


@_piecewise(kernels.hardswish)
def _hardswish(xp: Namespace, x: Array) -> Array:
    return x * (xp.clip(x + 3, 0, 6) * (1 / 6))


@_hardswish.gradient("x", kernel=kernels.hardswish_gradient)
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * where(x <= -3, 0, where(x >= 3, 1, widened(x) * (1 / 3) + 0.5))


def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """x * relu6(x + 3) / 6."""
    return activated(_hardswish(as_floats(x, "hardswish")), name)


@_piecewise(kernels.leaky_relu, slope=0.2)
def _leaky_relu(xp: Namespace, x: Array, *, slope: float) -> Array:
    return xp.where(x >= 0, x, x * slope)


@_leaky_relu.gradient("x", kernel=kernels.leaky_relu_gradient)
def _(dy: Tensor, x: Tensor, slope: float) -> Tensor:
    return where(x >= 0, dy, dy * slope)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`x`, times the slope where it is negative."""
    x = as_floats(x, "leaky_relu")
    if any_tensor(negative_slope):
        return activated(where(x >= 0, x, x * negative_slope), name)
    return activated(_leaky_relu(x, slope=as_real(negative_slope)), name)


@op(infer=broadcast, kind=Kind.ELEMENTWISE, samples=[Sample(floats(3, 4), floats(4))], kernel=kernels.prelu_slopes)
def _prelu_slopes(xp: Namespace, x: Array, slope: Array) -> Array:
    return xp.where(x > 0, 1, slope)


@_prelu_slopes.gradient("slope", kernel=kernels.prelu_slopes_gradient)
def _(dy: Tensor, x: Tensor) -> Tensor:
    return where(x > 0, 0, dy)


def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """`leaky_relu` with a learned slope: one for all of `x`, or one for each channel."""
    require_one_dtype("prelu", x, weight)
    if data_format not in _CHANNELS_FIRST + _CHANNELS_LAST:
        formats = ", ".join(_CHANNELS_FIRST + _CHANNELS_LAST)
        raise ValueError(f"prelu's data_format is one of {formats}, not {data_format!r}.")
    channels = 1 if data_format in _CHANNELS_FIRST else x.ndim - 1
    if weight.size == 1 and weight.ndim <= 1:
        slope = with_shape(weight, ())
    elif x.ndim > 1 and weight.shape == [x.shape[channels]]:
        slope = with_shape(weight, (weight.size, *[1] * (x.ndim - 1 - channels)))
    else:
        raise ValueError(
            f"prelu needs one slope, or one for each channel of {x._spec()} read as {data_format}, "
            f"but the weight is {weight._spec()}."
        )
    return activated(x * _prelu_slopes(x, astype(slope, x.dtype)), name)


@_piecewise(kernels.thresholded_relu, threshold=0.5, value=-1.0)
def _thresholded_relu(xp: Namespace, x: Array, *, threshold: float, value: float) -> Array:
    return xp.where(x <= threshold, value, x)


@_thresholded_relu.gradient("x", kernel=kernels.thresholded_relu_gradient)
def _(dy: Tensor, x: Tensor, threshold: float) -> Tensor:
    return where(widened(x) <= threshold, 0, dy)


def thresholded_relu(x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> Tensor:
    """`x` above the threshold, and `value` elsewhere."""
    x = as_floats(x, "thresholded_relu")
    if any_tensor(threshold, value):
        return activated(where(x <= threshold, value, x), name)
    return activated(_thresholded_relu(x, threshold=as_real(threshold), value=as_real(value)), name)


@_piecewise(kernels.hardshrink, threshold=0.5)
def _hardshrink(xp: Namespace, x: Array, *, threshold: float) -> Array:
    return xp.where(xp.abs(x) < threshold, 0, x)


@_hardshrink.gradient("x", kernel=kernels.hardshrink_gradient)
def _(dy: Tensor, x: Tensor, threshold: float) -> Tensor:
    return where(abs(widened(x)) < threshold, 0, dy)


@keywords(input="x", lambd="threshold")
def hardshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """`x`, and 0 where it is nearer to 0 than the threshold."""
    x = as_floats(x, "hardshrink")
    if any_tensor(threshold):
        return activated(where(abs(x) < threshold, 0, x), name)
    return activated(_hardshrink(x, threshold=as_real(threshold)), name)


@_piecewise(kernels.softshrink, threshold=0.5)
def _softshrink(xp: Namespace, x: Array, *, threshold: float) -> Array:
    return x - xp.clip(x, -threshold, threshold)


@_softshrink.gradient("x", kernel=kernels.softshrink_gradient)
def _(dy: Tensor, x: Tensor, threshold: float) -> Tensor:
    return where(abs(widened(x)) <= threshold, 0, dy)


@keywords(input="x", lambd="threshold")
def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """`x`, moved towards 0 by the threshold, but not past it."""
    if threshold < 0:
        raise ValueError(f"softshrink needs a threshold of 0 or more, not {threshold}.")
    return activated(_softshrink(as_floats(x, "softshrink"), threshold=as_real(threshold)), name)


@_piecewise(kernels.exponential_unit, scale=1.5, depth=0.7, rate=2.0)
def _exponential_unit(xp: Namespace, x: Array, *, scale: float, depth: float, rate: float) -> Array:
    return xp.where(x > 0, x * scale, xp.expm1(x * rate) * (scale * depth))


@_exponential_unit.gradient("x", kernel=kernels.exponential_unit_gradient)
def _(dy: Tensor, x: Tensor, scale: float, depth: float, rate: float) -> Tensor:
    positive = x > 0
    # Positive values must not reach the exponential: if it overflows, their second gradient is NaN.
    return dy * where(positive, scale, exp(where(positive, 0, widened(x) * rate)) * (scale * depth * rate))


def _unit(x: Tensor, scale: float, depth: float, rate: float) -> Tensor:
    if not any_tensor(scale, depth, rate):
        return _exponential_unit(x, scale=as_real(scale), depth=as_real(depth), rate=as_real(rate))
    wide = widened(x)
    below = expm1(where(wide > 0, 0, wide) * rate) * (scale * depth)
    return astype(where(wide > 0, wide * scale, below), x.dtype)


def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` above 0, and alpha * (exp(x) - 1) elsewhere."""
    return activated(_unit(as_floats(x, "elu"), 1.0, alpha, 1.0), name)


def selu(x: Tensor, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA, name: str | None = None) -> Tensor:
    """scale * elu(x, alpha)."""
    if scale <= 1 or alpha < 0:
        raise ValueError(f"selu needs a scale above 1 and an alpha of 0 or more, but got {scale} and {alpha}.")
    return activated(_unit(as_floats(x, "selu"), scale, alpha, 1.0), name)


def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` above 0, and alpha * (exp(x / alpha) - 1) elsewhere."""
    if alpha == 0:
        raise ZeroDivisionError("celu divides by alpha, so it needs one other than 0.")
    return activated(_unit(as_floats(x, "celu"), 1.0, alpha, 1 / alpha), name)


elu_, hardtanh_, leaky_relu_ = in_place(elu), in_place(hardtanh), in_place(leaky_relu)
thresholded_relu_ = in_place(thresholded_relu)
