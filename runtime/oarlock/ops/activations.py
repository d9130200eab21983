"""relu, the smooth activations, and softmax."""

from __future__ import annotations

import functools
import math

from ..core.dtypes import DTypeLike, as_dtype
from ..core.op import REGISTRY, Kind, Op, Precision, op
from ..core.place import Array, Namespace
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, require_tensor
from ..kernels import activations as kernels
from ..kernels import rectifiers
from ..kernels import softmax as softmax_kernels
from .casting import as_floating, astype, widened
from .creation import positions
from .elementwise import ANY, abs, erf, exp, log, on_any_by, square, tanh
from .in_place import in_place
from .joining import split
from .keywords import keywords
from .logic import equal, where
from .random import rand
from .rectifiers import activated, any_tensor, as_floats, as_real, hardtanh
from .reductions import argmax, sum
from .shapes import with_shape
from .specs import as_axis, like_input


@on_any_by(rectifiers.relu)
def _relu(xp: Namespace, x: Array) -> Array:
    """max(x, 0)."""
    return xp.maximum(x, 0)


@_relu.gradient("x", kernel=rectifiers.relu_gradient)
def _(dy: Tensor, out: Tensor) -> Tensor:
    return where(out > 0, dy, 0)


@keywords(input="x", out=True)
def relu(x: Tensor, name: str | None = None) -> Tensor:
    """max(x, 0)."""
    return activated(_relu(x), name)


@on_any_by(kernels.sigmoid)
def _sigmoid(xp: Namespace, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


@_sigmoid.gradient("x", kernel=kernels.sigmoid_gradient)
def _(dy: Tensor, out: Tensor) -> Tensor:
    return dy * out * (1 - out)


@keywords(input="x", out=True)
def sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """1 / (1 + exp(-x))."""
    return activated(_sigmoid(as_floats(x, "sigmoid")), name)


@on_any_by(kernels.log_sigmoid)
def _log_sigmoid(xp: Namespace, x: Array) -> Array:
    return xp.minimum(x, 0) - xp.log1p(xp.exp(-xp.abs(x)))


@_log_sigmoid.gradient("x", kernel=kernels.log_sigmoid_gradient)
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * sigmoid(-x)


@keywords(input="x")
def log_sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """log(sigmoid(x)), without overflow."""
    return activated(_log_sigmoid(as_floats(x, "log_sigmoid")), name)


@on_any_by(kernels.silu)
def _silu(xp: Namespace, x: Array) -> Array:
    return x / (1 + xp.exp(-x))


@_silu.gradient("x", kernel=kernels.silu_gradient)
def _(dy: Tensor, x: Tensor) -> Tensor:
    x = widened(x)
    gate = sigmoid(x)
    return dy * (gate * (1 + x * (1 - gate)))


def swish(x: Tensor, name: str | None = None) -> Tensor:
    """x * sigmoid(x)."""
    return activated(_silu(as_floats(x, "silu")), name)


@keywords(input="x")
def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """x * sigmoid(x)."""
    return activated(_swish_in_place(x) if inplace else swish(x), name)


_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_GELU_FLAT = 40  # Beyond it the gate is 0 or 1 in every dtype, and powers of x would only overflow.


@op(
    infer=like_input,
    kind=Kind.ELEMENTWISE,
    samples=[Sample(*sample.inputs, approximate=approximate) for sample in ANY for approximate in (False, True)],
    kernel=kernels.gelu,
)
def _gelu(xp: Namespace, x: Array, *, approximate: bool) -> Array:
    if approximate:
        gate = xp.tanh(_GELU_SLOPE * x * (1 + _GELU_CUBIC * x * x))
    else:
        gate = REGISTRY["erf"].run([xp.asarray(x * math.sqrt(0.5))], {})  # Array libraries leave erf to SciPy.
    return x * (0.5 * gate + 0.5)


@_gelu.gradient("x", kernel=kernels.gelu_gradient)
def _(dy: Tensor, x: Tensor, approximate: bool) -> Tensor:
    x = hardtanh(widened(x), -_GELU_FLAT, _GELU_FLAT)
    squares = square(x)
    if approximate:
        gate = tanh(x * (squares * (_GELU_SLOPE * _GELU_CUBIC) + _GELU_SLOPE))
        density = (1 - square(gate)) * (squares * (1.5 * _GELU_SLOPE * _GELU_CUBIC) + 0.5 * _GELU_SLOPE)
    else:
        gate = erf(x * math.sqrt(0.5))
        density = exp(squares * -0.5) * (0.5 * _GELU_SLOPE)
    return dy * (gate * 0.5 + 0.5 + x * density)


@keywords(input="x", out=True)
def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """x times the normal distribution function, or with `approximate` its tanh form."""
    if approximate not in (True, False, "tanh", "none"):
        raise ValueError(f"gelu's approximate is True, False, 'tanh' or 'none', not {approximate!r}.")
    return activated(_gelu(as_floats(x, "gelu"), approximate=approximate in (True, "tanh")), name)


@op(
    infer=like_input,
    kind=Kind.ELEMENTWISE,
    samples=[Sample(floats(2, 3), beta=beta, threshold=threshold) for beta, threshold in ((1.0, 20.0), (-2.0, 0.5))],
    kernel=kernels.softplus,
)
def _softplus(xp: Namespace, x: Array, *, beta: float, threshold: float) -> Array:
    steep = x * beta
    return xp.where(steep > threshold, x, _log_sigmoid.reference(xp, -steep) / -beta)


@_softplus.gradient("x", kernel=kernels.softplus_gradient)
def _(dy: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    steep = widened(x) * beta
    return dy * where(steep > threshold, 1, sigmoid(steep))


@keywords(input="x", out=True)
def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """log(1 + exp(beta * x)) / beta, and `x` itself where beta * x passes the threshold."""
    if beta == 0:
        raise ValueError("softplus divides by beta, so it needs one other than 0.")
    x = as_floats(x, "softplus")
    if any_tensor(beta, threshold):
        steep = (wide := widened(x)) * beta
        return activated(astype(where(steep > threshold, wide, _log_sigmoid(-steep) / -beta), x.dtype), name)
    return activated(_softplus(x, beta=as_real(beta), threshold=as_real(threshold)), name)


@on_any_by(kernels.mish)
def _mish(xp: Namespace, x: Array) -> Array:
    return x * xp.tanh(-_log_sigmoid.reference(xp, -x))


@_mish.gradient("x", kernel=kernels.mish_gradient)
def _(dy: Tensor, x: Tensor) -> Tensor:
    x = widened(x)
    gate = tanh(-_log_sigmoid(-x))
    return dy * (gate + x * (1 - square(gate)) * sigmoid(x))


def mish(x: Tensor, name: str | None = None) -> Tensor:
    """x * tanh(softplus(x))."""
    return activated(_mish(as_floats(x, "mish")), name)


@on_any_by(kernels.softsign)
def _softsign(xp: Namespace, x: Array) -> Array:
    return x / (xp.abs(x) + 1)


@_softsign.gradient("x", kernel=kernels.softsign_gradient)
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * square(1 / (abs(widened(x)) + 1))


def softsign(x: Tensor, name: str | None = None) -> Tensor:
    """x / (1 + abs(x))."""
    return activated(_softsign(as_floats(x, "softsign")), name)


@on_any_by(kernels.tanhshrink)
def _tanhshrink(xp: Namespace, x: Array) -> Array:
    return x - xp.tanh(x)


@_tanhshrink.gradient("x", kernel=kernels.tanhshrink_gradient)
def _(dy: Tensor, x: Tensor) -> Tensor:
    return dy * square(tanh(widened(x)))


def tanhshrink(x: Tensor, name: str | None = None) -> Tensor:
    """x - tanh(x)."""
    return activated(_tanhshrink(as_floats(x, "tanhshrink")), name)


def _halves(x: Tensor, axis: int, caller: str) -> list[Tensor]:
    along = as_axis(axis, require_tensor(x, caller).ndim)
    if not x.ndim or x.shape[along] % 2:
        raise ValueError(f"{caller} cuts axis {axis} in half, so it needs an even length there, not {x._spec()}.")
    return list(split(x, 2, along))


@keywords(input="x", dim="axis")
def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The first half of `x` along the axis, times the sigmoid of the second."""
    values, gate = _halves(x, axis, "glu")
    return activated(values * sigmoid(gate), name)


def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """silu(x) * y. Without `y`, the two are the halves of the last axis of `x`."""
    gate, values = _halves(x, -1, "swiglu") if y is None else (x, y)
    if require_tensor(gate, "swiglu").shape != require_tensor(values, "swiglu").shape:
        raise ValueError(f"swiglu needs two tensors of one shape, not {gate._spec()} and {values._spec()}.")
    return activated(swish(gate) * values, name)


_along_axis = functools.partial(
    op,
    infer=like_input,
    kind=Kind.REDUCTION,
    precision=Precision.FULL,
    samples=[Sample(floats(2, 3), axis=1), Sample(floats(3, 2, 2), axis=0), Sample(floats(0, 3), axis=1)],
)


def _below_largest(x: Array, axis: int) -> Array:
    return x - x.max(axis, keepdims=True) if x.size else x


def log_probabilities(xp: Namespace, x: Array, axis: int) -> Array:
    """log(softmax(x)) on arrays."""
    shifted = _below_largest(x, axis)
    return shifted - xp.log(xp.exp(shifted).sum(axis, keepdims=True))


@_along_axis(kernel=softmax_kernels.softmax)
def _softmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    powers = xp.exp(_below_largest(x, axis))
    powers /= powers.sum(axis, keepdims=True)
    return powers


@_softmax.gradient("x", kernel=softmax_kernels.softmax_gradient)
def _(dy: Tensor, out: Tensor, axis: int) -> Tensor:
    return out * (dy - sum(dy * out, axis, keepdim=True))


@_along_axis(kernel=softmax_kernels.log_softmax)
def _log_softmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    return log_probabilities(xp, x, axis)


@_log_softmax.gradient("x", kernel=softmax_kernels.log_softmax_gradient)
def _(dy: Tensor, out: Tensor, axis: int) -> Tensor:
    return dy - exp(out) * sum(dy, axis, keepdim=True)


def _normalise(definition: Op, x: Tensor, axis: int, dtype: DTypeLike | None) -> Tensor:
    scores = as_floating(astype(x, as_dtype(dtype, require_tensor(x, definition.name).dtype)))
    along = as_axis(axis, x.ndim)
    if x.ndim:
        return definition(scores, axis=along)
    return with_shape(definition(with_shape(scores, (1,)), axis=0), ())


@keywords(input="x", dim="axis", out=True)
def softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """exp(x), divided by its sum along the axis. `x` is first cast to `dtype`."""
    return activated(_normalise(_softmax, x, axis, dtype), name)


def log_softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """log(softmax(x)), without underflow."""
    return activated(_normalise(_log_softmax, x, axis, dtype), name)


def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Tensor:
    """A draw from the classes that the logits `x` score, smoothed by the temperature.

    With `hard` the result is one-hot, and its gradient is still that of the smooth draw.
    """
    if not temperature > 0:
        raise ValueError(f"gumbel_softmax needs a positive temperature, not {temperature}.")
    x = as_floats(x, "gumbel_softmax")
    wide, along = widened(x), as_axis(axis, x.ndim)
    chance = rand(x.shape, wide.dtype, device=x.place) + 1e-30  # A draw of 0 would give infinite noise.
    draw = softmax((wide - log(-log(chance))) / temperature, along)
    if hard and x.ndim and x.size:
        classes = with_shape(positions(x.shape[along], x.place), (x.shape[along], *[1] * (x.ndim - 1 - along)))
        draw = astype(equal(classes, argmax(draw, along, True)), draw.dtype) + (draw - draw.detach())
    return activated(astype(draw, x.dtype), name)


relu_, softmax_, tanh_, _swish_in_place = in_place(relu), in_place(softmax), in_place(tanh), in_place(swish)
