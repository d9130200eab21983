"""A convolution of given shapes, in its three directions. Layers are kept with their plans, as shapes recur.

The references multiply the zeros of the padding, which are mostly skipped here. That differs only where they meet an
infinity or a NaN, so those calls are declined.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ...core.graph import Shape
from .. import gemm, memory
from ..dense import sum_rows
from ..epilogues import Epilogue
from ..threads import thread_slots
from . import plans, workspace
from .copies import MOST_AXES, Packing, channels_last

_FLOAT = np.dtype(np.float32)
_KEPT = 256  # Layers.
_MOST_PADDING = 64  # Times the pixels that matter. A padded copy of more might not fit the memory.


def fits(array: np.ndarray, shape: Shape) -> bool:
    return array.shape == shape and array.dtype == _FLOAT and array.flags.aligned


class Images:
    """The input or the output of a layer."""

    def __init__(self, batch: int, channels: int, lengths: Shape) -> None:
        self.shape, self._stored = (batch, channels, *lengths), (batch, *lengths, channels)
        self._order = (0, len(lengths) + 1, *range(1, len(lengths) + 1))
        self._strides = tuple(math.prod(self._stored[axis + 1 :]) * _FLOAT.itemsize for axis in self._order)

    def view_of(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.reshape(self._stored).transpose(self._order)

    def empty(self) -> np.ndarray:
        return memory.empty(self._stored, _FLOAT).transpose(self._order)

    def dense(self, images: np.ndarray) -> np.ndarray:
        """The same values in channels-last memory."""
        return images if images.strides == self._strides else self.view_of(channels_last(images))


class Layer:
    """Its methods take operands that fit. Where the references could differ, they return None."""

    def __init__(self, batch: int, weight_shape: Shape, geometry: Any, threads: int) -> None:
        (filters, channels), groups = weight_shape[:2], geometry.groups
        self.x, self.y = Images(batch, channels * groups, geometry.inputs), Images(batch, filters, geometry.outputs)
        self.weight_shape, self._source, self._copies = weight_shape, self.x, 1
        if channels == 1 < groups and filters < groups * plans.FEW_CHANNELS:
            # With a copy of its channel for each filter, the layer is depthwise.
            self._source, self._copies = Images(batch, filters, geometry.inputs), filters // groups
            geometry = geometry._replace(groups=filters)
        self._problem = plans.Problem(batch, channels, filters // geometry.groups, geometry, threads)
        # Pixels this long are worth packing.
        self._suits_gemm = geometry.is_pointwise and groups == 1 and filters * channels > plans.SLICE

    @functools.cached_property
    def _forward(self) -> tuple[plans.Plan, Packing]:
        return plans.for_sweep(self._problem, is_transposed=False)

    @functools.cached_property
    def _transposed(self) -> tuple[plans.Plan, Packing]:
        return plans.for_sweep(self._problem, is_transposed=True)

    @functools.cached_property
    def _gradient(self) -> plans.Plan:
        return plans.for_weight_gradient(self._problem)

    def _read(self, x: np.ndarray, plan: plans.Plan) -> np.ndarray:
        if self._copies > 1:
            x = self._source.view_of(np.repeat(channels_last(x), self._copies))
        return self._source.dense(x) if plan.margins is None else channels_last(x, plan.margins)

    def forward(
        self, x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None, epilogue: Epilogue | None
    ) -> np.ndarray | None:
        plan, packing = self._forward
        packed = packing(weight)
        if packed[0] and plan.skips_padding:
            return None
        source, y, bias = self._read(x, plan), self.y.empty(), None if bias is None else bias.ravel()
        plan.run(
            id(source),
            0 if bias is None else id(bias),
            id(y),
            id(packed),
            epilogue.over(y, y.shape[1]) if epilogue else 0,
        )
        return y

    def input_gradient(self, pull: np.ndarray, weight: np.ndarray, epilogue: Epilogue | None) -> np.ndarray | None:
        plan, packing = self._transposed
        packed = packing(weight)
        if packed[0] and plan.margins is not None:  # In this direction, the reference has no padding.
            return None
        source = self.y.dense(pull) if plan.margins is None else channels_last(pull, plan.margins)
        dx = self._source.empty()
        job = epilogue.over(dx, dx.shape[1]) if epilogue and self._copies == 1 else 0
        plan.run(id(source), 0, id(dx), id(packed), job)
        if self._copies > 1:
            return self.x.view_of(functools.reduce(np.add, channels_last(dx).reshape(-1, self._copies).T))
        return dx

    def weight_gradient(self, pull: np.ndarray, x: np.ndarray, into: np.ndarray | None) -> np.ndarray | None:
        result = memory.empty(self.weight_shape, _FLOAT) if into is None else into
        if self._suits_gemm:
            left, right = (channels_last(images).reshape(-1, images.shape[1]) for images in (pull, x))
            gemm.product(left.T, right, into=result.reshape(len(result), -1))
            return result
        plan = self._gradient
        parts = result if plan.header.parts == 1 else np.empty((plan.header.parts, result.size), _FLOAT)
        source, pull, sums = self._read(x, plan), self.y.dense(pull), workspace.new(thread_slots() * plan.header.c_size)
        plan.run(id(source), id(pull), id(parts), id(sums), 0)
        if sums[0] and plan.skips_padding:
            return None
        if parts is not result:
            sum_rows(parts, result.ravel())
        return result


@functools.lru_cache(_KEPT)
def images_of(shape: Shape) -> Images | None:
    return Images(shape[0], shape[1], shape[2:]) if 2 < len(shape) <= 2 + MOST_AXES and 0 not in shape else None


@functools.lru_cache(_KEPT)
def layer_of(batch: int, weight_shape: Shape, geometry: Any, threads: int) -> Layer | None:
    """None unless the kernels serve these shapes."""
    if not 0 < len(geometry.size) <= MOST_AXES or weight_shape[2:] != geometry.size:
        return None
    if 0 in (batch, *weight_shape, *geometry.inputs, *geometry.outputs) or weight_shape[0] % geometry.groups:
        return None
    spans = (
        (count - 1) * stride + (size - 1) * gap + 1 for count, size, stride, gap in zip(*geometry[1:5], strict=True)
    )
    read = math.prod(geometry.inputs) + math.prod(geometry.outputs) * math.prod(geometry.size)
    if math.prod(spans) > _MOST_PADDING * read:
        return None
    return Layer(batch, weight_shape, geometry, threads)
