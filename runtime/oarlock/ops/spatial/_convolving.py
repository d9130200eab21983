"""The convolution and its two gradients, over any number of axes. Each one's gradients are the other two.

The references copy the windows into columns and take one matrix product, batched over the groups. They work
with the batch as the last axis, so that copies run along long rows however small the images are. On the host, float32
goes to `kernels.convolution` instead.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...core.graph import Shape, Spec
from ...core.op import Kind, Op, Precision, op
from ...core.place import Array, Namespace
from ...core.samples import Sample, floats
from ...core.tensor import Tensor
from ...kernels import convolution as kernels
from ..casting import widened
from ..reductions import sum

_MOST_COLUMN_VALUES = 1 << 24  # A batch that would need more goes in parts.


class Geometry(NamedTuple):
    """For an input [batch, channels, *inputs] and a weight [filters, channels / groups, *size].

    Output i reads the inputs `i * stride + k * dilation - before`. Those that do not exist are zeros.
    """

    inputs: Shape
    outputs: Shape
    size: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    groups: int

    def reads(self) -> Iterator[tuple[Shape, tuple[slice, ...], tuple[slice, ...]]]:
        """For each offset in the kernel: the outputs that find an input there, and those inputs."""
        by_axis = []
        for length, count, size, stride, dilation, before in zip(*self[:6], strict=True):
            found = []
            for offset in range(size):
                shift = offset * dilation - before
                first, end = max(0, -(shift // stride)), min(count, -((shift - length) // stride))
                if first < end:
                    found.append(
                        (offset, slice(first, end), slice(first * stride + shift, end * stride + shift, stride))
                    )
            by_axis.append(found)
        for combination in itertools.product(*by_axis):
            offsets, outputs, inputs = zip(*combination, strict=True)
            yield offsets, outputs, inputs

    @property
    def is_pointwise(self) -> bool:
        return self.inputs == self.outputs and not any(self.before) and {*self.size, *self.stride} == {1}


def _parts(batch: int, channels: int, geometry: Geometry) -> list[slice]:
    values = batch * channels * math.prod(geometry.size) * math.prod(geometry.outputs)
    count = min(batch, math.ceil(values / _MOST_COLUMN_VALUES))
    return [slice(batch * part // count, batch * (part + 1) // count) for part in range(count)]


def _batch_last(xp: Namespace, x: Array) -> Array:
    return xp.ascontiguousarray(x.reshape(len(x), x.size // len(x)).T).reshape(*x.shape[1:], len(x))


def _grouped(x: Array, groups: int, columns: int) -> Array:
    return x.reshape(groups, x.size // (groups * columns), columns)


def _columns(xp: Namespace, x: Array, geometry: Geometry) -> Array:
    """[groups, a group's channels * kernel offsets, outputs * batch]."""
    batch, channels = x.shape[:2]
    columns = source = _batch_last(xp, x)
    if not geometry.is_pointwise:
        columns = xp.zeros((channels, *geometry.size, *geometry.outputs, batch), x.dtype)
        for offsets, outputs, inputs in geometry.reads():
            columns[(slice(None), *offsets, *outputs)] = source[(slice(None), *inputs)]
    return _grouped(columns, geometry.groups, math.prod(geometry.outputs) * batch)


def _rows(xp: Namespace, y: Array, geometry: Geometry) -> Array:
    """[groups, a group's filters, outputs * batch]."""
    return _grouped(_batch_last(xp, y), geometry.groups, math.prod(geometry.outputs) * len(y))


def _filters(weight: Array, geometry: Geometry) -> Array:
    return _grouped(weight, geometry.groups, math.prod(weight.shape[1:]))


def _store_batch_first(target: Array, values: Array) -> None:
    target.reshape(len(target), -1)[...] = values.reshape(-1, len(target)).T


def _like_output(x: Spec, weight: Spec, *_: Spec, geometry: Geometry) -> Spec:
    return Spec((x.shape[0], weight.shape[0], *geometry.outputs), x.dtype)


def _like_input(pull: Spec, weight: Spec, *, geometry: Geometry) -> Spec:
    return Spec((pull.shape[0], weight.shape[1] * geometry.groups, *geometry.inputs), pull.dtype)


def _like_weight(pull: Spec, x: Spec, *, geometry: Geometry) -> Spec:
    return Spec((pull.shape[1], x.shape[1] // geometry.groups, *geometry.size), x.dtype)


def _primitive(infer: Callable[..., Spec], *roles: str, **routes: Any) -> Callable[..., Op]:
    samples = []
    for batch, channels, filters, geometry in [
        (2, 2, 1, Geometry((5,), (3,), (2,), (2,), (2,), (1,), 1)),
        (1, 2, 4, Geometry((3, 2), (2, 2), (2, 2), (1, 1), (1, 1), (0, 1), 2)),
        (2, 2, 2, Geometry((1, 2, 1), (1, 2, 1), (1, 1, 1), (1, 1, 1), (1, 1, 1), (0, 0, 0), 2)),
        (0, 1, 2, Geometry((3,), (2,), (2,), (1,), (1,), (0,), 1)),
    ]:
        shapes: dict[str, Any] = {
            "x": (batch, channels, *geometry.inputs),
            "weight": (filters, channels // geometry.groups, *geometry.size),
            "bias": (filters,),
            "pull": (batch, filters, *geometry.outputs),
        }
        samples.append(Sample(*(floats(*shapes[role]) for role in roles), geometry=geometry))
    return op(infer=infer, kind=Kind.OPAQUE, precision=Precision.LOW, samples=samples, **routes)


@_primitive(_like_output, "x", "weight", "bias", kernel=kernels.forward, backward_kernel=kernels.backward)
def convolution(xp: Namespace, x: Array, weight: Array, bias: Array | None = None, *, geometry: Geometry) -> Array:
    result = xp.zeros((len(x), len(weight), *geometry.outputs), x.dtype)
    for part in _parts(len(x), x.shape[1], geometry) if weight.size else ():
        _store_batch_first(result[part], _filters(weight, geometry) @ _columns(xp, x[part], geometry))
    if bias is not None:
        result += bias.reshape(len(weight), *[1] * len(geometry.size))
    return result


@_primitive(_like_input, "pull", "weight", kernel=kernels.input_gradient, backward_kernel=kernels.transposed_backward)
def convolution_input_gradient(xp: Namespace, pull: Array, weight: Array, *, geometry: Geometry) -> Array:
    """Also the transposed convolution."""
    channels = weight.shape[1] * geometry.groups
    result = xp.zeros((len(pull), channels, *geometry.inputs), pull.dtype)
    for part in _parts(len(pull), channels, geometry) if weight.size and result.size else ():
        filters, rows = _filters(weight, geometry).swapaxes(1, 2), _rows(xp, pull[part], geometry)
        # NumPy does not hand a product over one term, as in a depthwise convolution, to BLAS.
        total = columns = filters * rows if len(weight) == geometry.groups else filters @ rows
        if not geometry.is_pointwise:
            columns = columns.reshape(channels, *geometry.size, *geometry.outputs, -1)
            total = xp.zeros((channels, *geometry.inputs, columns.shape[-1]), pull.dtype)
            for offsets, outputs, inputs in geometry.reads():
                target = total[(slice(None), *inputs)]
                target += columns[(slice(None), *offsets, *outputs)]
        _store_batch_first(result[part], total)
    return result


@_primitive(_like_weight, "pull", "x", kernel=kernels.weight_gradient)
def convolution_weight_gradient(xp: Namespace, pull: Array, x: Array, *, geometry: Geometry) -> Array:
    shape = (pull.shape[1], x.shape[1] // geometry.groups, *geometry.size)
    total = None
    for part in _parts(len(x), x.shape[1], geometry) if pull.size else ():
        product = _rows(xp, pull[part], geometry) @ _columns(xp, x[part], geometry).swapaxes(1, 2)
        total = product if total is None else total + product
    return xp.zeros(shape, x.dtype) if total is None else total.reshape(shape)


@convolution.gradient("x")
def _(dy: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    return convolution_input_gradient(dy, weight, geometry=geometry)


@convolution.gradient("weight")
def _(dy: Tensor, x: Tensor, geometry: Geometry) -> Tensor:
    return convolution_weight_gradient(dy, x, geometry=geometry)


@convolution.gradient("bias")
def _(dy: Tensor) -> Tensor:
    return sum(widened(dy), [0, *range(2, dy.ndim)])


@convolution_input_gradient.gradient("pull")
def _(dy: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    return convolution(dy, weight, geometry=geometry)


@convolution_input_gradient.gradient("weight")
def _(dy: Tensor, pull: Tensor, geometry: Geometry) -> Tensor:
    return convolution_weight_gradient(pull, dy, geometry=geometry)


@convolution_weight_gradient.gradient("pull")
def _(dy: Tensor, x: Tensor, geometry: Geometry) -> Tensor:
    return convolution(x, dy, geometry=geometry)


@convolution_weight_gradient.gradient("x")
def _(dy: Tensor, pull: Tensor, geometry: Geometry) -> Tensor:
    return convolution_input_gradient(pull, dy, geometry=geometry)
