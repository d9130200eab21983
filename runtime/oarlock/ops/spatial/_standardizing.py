"""The primitives behind batch, layer, group, instance and RMS normalisation.

They differ only in which elements share statistics and which share a weight, and `Groups` says both.
The gradient rules recompute the statistics, while the kernels keep them from forward. No input is ever cast by
`auto_cast`: dispatch computes in float32 anyway, and the result has the dtype of `x`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...core.dtypes import float32, float64, is_half
from ...core.graph import Shape, Spec
from ...core.op import Kind, Op, Precision, op
from ...core.place import Array, Namespace
from ...core.samples import Sample, floats, positives
from ...core.tensor import Tensor
from ...kernels import channel_norms, norms
from ..casting import widened
from ..creation import constant
from ..elementwise import rsqrt, square
from ..reductions import mean, sum
from ..shapes import with_shape
from ..specs import like_input


class Groups(NamedTuple):
    view: Shape  # The input is seen in this shape.
    axes: Shape  # Statistics are taken over these axes of the view.
    weight_axes: Shape  # The flat weight and bias run along these, which are adjacent.
    epsilon: float
    centred: bool = True  # Whether the mean is subtracted.

    @property
    def weight_view(self) -> Shape:
        return tuple(length if axis in self.weight_axes else 1 for axis, length in enumerate(self.view))

    @property
    def shared_axes(self) -> Shape:
        """Those along which one weight serves all elements."""
        return tuple(axis for axis in range(len(self.view)) if axis not in self.weight_axes)

    @property
    def weight_count(self) -> int:
        return math.prod(self.view[self.weight_axes[0] : self.weight_axes[-1] + 1])


_BY_CHANNEL = Groups((2, 3, 2), (0, 2), (1,), 1e-2)
_SAMPLES = [
    ((2, 3, 2), _BY_CHANNEL),
    ((2, 1, 4), Groups((2, 4), (1,), (1,), 1e-2)),
    ((2, 4), Groups((2, 4), (1,), (1,), 1e-2, centred=False)),
    ((1, 4, 2), Groups((1, 2, 2, 2), (2, 3), (1, 2), 1e-2)),
    ((0, 3), Groups((0, 3), (1,), (1,), 1e-2)),
]


def _primitive(infer: Callable[..., Spec], like_x: int, like_weight: int, **kernels: Any) -> Callable[..., Op]:
    samples = [
        Sample(*[floats(*shape)] * like_x, *[floats(groups.weight_count)] * like_weight, groups=groups)
        for shape, groups in _SAMPLES
    ]
    return op(infer=infer, kind=Kind.OPAQUE, precision=Precision.KEEP, samples=samples, **kernels)


def _total(x: Array, axes: Shape) -> Array:
    # NumPy sums pairwise only along the axis that is last in memory, which may be that of the channels.
    return x.sum(axes, dtype=float64, keepdims=True).astype(x.dtype)


def _average(x: Array, axes: Shape) -> Array:
    return _total(x, axes) / math.prod(x.shape[axis] for axis in axes)


def _standard(x: Array, groups: Groups) -> tuple[Array, Array]:
    """A fresh standardised view of `x`, and the reciprocal of the deviation."""
    x = x.reshape(groups.view)
    x = x - _average(x, groups.axes) if groups.centred else x.copy()
    factor = (_average(x * x, groups.axes) + groups.epsilon) ** -0.5
    x *= factor
    return x, factor


@_primitive(like_input, like_x=1, like_weight=2, kernel=norms.standardize, backward_kernel=norms.standardize_backward)
def _standardize(xp: Namespace, x: Array, weight: Array, bias: Array | None = None, *, groups: Groups) -> Array:
    result, _ = _standard(x, groups)
    result *= weight.reshape(groups.weight_view)
    if bias is not None:
        result += bias.reshape(groups.weight_view)
    return result.reshape(x.shape)


@_primitive(like_input, like_x=2, like_weight=1)
def _standardize_input_gradient(xp: Namespace, pull: Array, x: Array, weight: Array, *, groups: Groups) -> Array:
    standard, factor = _standard(x, groups)
    result = pull.reshape(groups.view) * weight.reshape(groups.weight_view)
    standard *= _average(result * standard, groups.axes)
    if groups.centred:
        result -= _average(result, groups.axes)
    result -= standard
    result *= factor
    return result.reshape(x.shape)


def _one_per_weight(pull: Spec, x: Spec, *, groups: Groups) -> Spec:
    return Spec((groups.weight_count,), float32 if is_half(x.dtype) else x.dtype)


@_primitive(_one_per_weight, like_x=2, like_weight=0)
def _standardize_weight_gradient(xp: Namespace, pull: Array, x: Array, *, groups: Groups) -> Array:
    standard, _ = _standard(x, groups)
    standard *= pull.reshape(groups.view)
    return _total(standard, groups.shared_axes).reshape(groups.weight_count)


def _ones(x: Tensor, groups: Groups) -> Tensor:
    return constant((groups.weight_count,), 1, x.dtype, x.place)


def _sum_per_weight(x: Tensor, groups: Groups) -> Tensor:
    return with_shape(sum(with_shape(widened(x), groups.view), groups.shared_axes), (groups.weight_count,))


def _weighted(x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
    return with_shape(with_shape(x, groups.view) * with_shape(weight, groups.weight_view), x.shape)


@_standardize.gradient("x")
def _(dy: Tensor, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
    return _standardize_input_gradient(dy, x, weight, groups=groups)


@_standardize.gradient("weight")
def _(dy: Tensor, x: Tensor, groups: Groups) -> Tensor:
    return _standardize_weight_gradient(dy, x, groups=groups)


@_standardize.gradient("bias")
def _(dy: Tensor, groups: Groups) -> Tensor:
    return _sum_per_weight(dy, groups)


@_standardize_weight_gradient.gradient("pull")
def _(dy: Tensor, x: Tensor, groups: Groups) -> Tensor:
    return _standardize(x, dy, groups=groups)


@_standardize_weight_gradient.gradient("x")
def _(dy: Tensor, pull: Tensor, x: Tensor, groups: Groups) -> Tensor:
    return _standardize_input_gradient(pull, x, dy, groups=groups)


def _through(direction: Tensor, x: Tensor, groups: Groups) -> Tensor:
    """The product with the Jacobian of standardising `x`, which is symmetric."""
    return _standardize_input_gradient(direction, x, _ones(x, groups), groups=groups)


@_standardize_input_gradient.gradient("pull")
def _(dy: Tensor, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
    return _weighted(_through(dy, x, groups), weight, groups)


@_standardize_input_gradient.gradient("weight")
def _(dy: Tensor, pull: Tensor, x: Tensor, groups: Groups) -> Tensor:
    return _sum_per_weight(_through(dy, x, groups) * pull, groups)


@_standardize_input_gradient.gradient("x")
def _(dy: Tensor, pull: Tensor, x: Tensor, weight: Tensor, groups: Groups) -> Tensor:
    def average(values: Tensor) -> Tensor:
        return mean(values, groups.axes, keepdim=True)

    u, v, view = (with_shape(widened(each), groups.view) for each in (_weighted(pull, weight, groups), dy, x))
    offsets = view - average(view) if groups.centred else view
    factor = rsqrt(average(square(offsets)) + groups.epsilon)
    standard, ju, jv = offsets * factor, _through(u, view, groups), _through(v, view, groups)
    total = standard * average(v * ju) + jv * average(u * standard) + ju * average(v * standard)
    return with_shape(-factor * total, x.shape)


def standardize(x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: Groups) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * weight + bias`, with the biased variance."""
    weight = _ones(x, groups) if weight is None else weight
    return _standardize(x, weight, groups=groups) if bias is None else _standardize(x, weight, bias, groups=groups)


@op(
    infer=like_input,
    kind=Kind.OPAQUE,
    precision=Precision.KEEP,
    samples=[Sample(floats(2, 3, 2), *[floats(3)] * count, groups=_BY_CHANNEL) for count in (2, 3)],
    kernel=norms.rescale,
    backward_kernel=channel_norms.rescale_backward,
)
def rescale(
    xp: Namespace, x: Array, centre: Array, scale: Array, shift: Array | None = None, *, groups: Groups
) -> Array:
    """`(x - centre) * scale + shift`, with one of each for a channel: normalisation by statistics that are given."""
    result = x.reshape(groups.view) - centre.reshape(groups.weight_view)
    result *= scale.reshape(groups.weight_view)
    if shift is not None:
        result += shift.reshape(groups.weight_view)
    return result.reshape(x.shape)


@rescale.gradient("x")
def _(dy: Tensor, scale: Tensor, groups: Groups) -> Tensor:
    return _weighted(dy, scale, groups)


@rescale.gradient("centre")
def _(dy: Tensor, scale: Tensor, groups: Groups) -> Tensor:
    return -_sum_per_weight(dy, groups) * scale


@rescale.gradient("scale")
def _(dy: Tensor, x: Tensor, centre: Tensor, groups: Groups) -> Tensor:
    offsets = with_shape(widened(x), groups.view) - with_shape(centre, groups.weight_view)
    return _sum_per_weight(offsets * with_shape(dy, groups.view), groups)


@rescale.gradient("shift")
def _(dy: Tensor, groups: Groups) -> Tensor:
    return _sum_per_weight(dy, groups)


def _like_running(x: Spec, mean: Spec, variance: Spec, **_: Any) -> list[Spec]:
    return [mean, variance]


@op(
    infer=_like_running,
    kind=Kind.OPAQUE,
    precision=Precision.KEEP,
    samples=[Sample(floats(2, 3, 2), floats(3), positives(3), groups=_BY_CHANNEL, momentum=0.9)],
    kernel=norms.running_moments,
)
def running_moments(
    xp: Namespace, x: Array, mean: Array, variance: Array, *, groups: Groups, momentum: float
) -> list[Array]:
    """The running mean and variance after they have moved towards those of `x`."""
    x = x.reshape(groups.view)
    centre = _average(x, groups.axes)
    squares = x - centre
    squares *= squares
    return [
        old * momentum + _average(new, groups.shared_axes).reshape(old.shape) * (1 - momentum)
        for old, new in ((mean, centre), (variance, squares))
    ]


running_moments.follows(_standardize, norms.moved_running)
