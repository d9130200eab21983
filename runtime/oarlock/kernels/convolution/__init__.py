"""Direct float32 convolutions on channels-last memory, their transposes and their gradients.

Arguments and results have the references' axes, [batch, channels, ...], but results are views of channels-last memory.
A `layers.Layer` asks `plans` for a program, which `programs` runs. `windows`, `blocks` and `slices` do the cutting.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..channels import sums_of
from ..epilogues import Epilogue
from ..threads import thread_count
from .copies import channels_last
from .layers import Layer, fits, images_of, layer_of


def _by_weight(batch: int, weight: np.ndarray, geometry: Any) -> Layer | None:
    layer = layer_of(batch, weight.shape, geometry, thread_count())
    return layer if layer and fits(weight, layer.weight_shape) else None


def forward(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    geometry: Any,
    epilogue: Epilogue | None = None,
) -> np.ndarray | None:
    layer = _by_weight(len(x), weight, geometry)
    if layer and fits(x, layer.x.shape) and (bias is None or fits(bias, weight.shape[:1])):
        return layer.forward(x, weight, bias, epilogue)
    return None


def input_gradient(
    pull: np.ndarray, weight: np.ndarray, *, geometry: Any, epilogue: Epilogue | None = None
) -> np.ndarray | None:
    layer = _by_weight(len(pull), weight, geometry)
    return layer.input_gradient(pull, weight, epilogue) if layer and fits(pull, layer.y.shape) else None


def weight_gradient(
    pull: np.ndarray, x: np.ndarray, into: np.ndarray | None = None, *, geometry: Any
) -> np.ndarray | None:
    layer = layer_of(len(x), (pull.shape[1], x.shape[1] // geometry.groups, *geometry.size), geometry, thread_count())
    if layer and fits(x, layer.x.shape) and fits(pull, layer.y.shape):
        return layer.weight_gradient(pull, x, into)
    return None


def _bias_gradient(pull: np.ndarray) -> np.ndarray:
    pixels = channels_last(pull).reshape(1, -1, pull.shape[1])
    return sums_of(pixels, pixels, True, 1)[0, 0].astype(np.float32)


def _dense(dy: np.ndarray) -> np.ndarray | None:
    """So that it is copied at most once for all gradients."""
    images = images_of(dy.shape)
    return images.dense(dy) if images and fits(dy, images.shape) else None


def backward(
    wanted: Sequence[bool],
    into: Sequence[Any],
    dy: np.ndarray,
    x: Any,
    weight: Any,
    geometry: Any,
    *,
    epilogue: Epilogue | None = None,
) -> Any:
    """`x` is None unless the weight's gradient is wanted, and the reverse."""
    if (pull := _dense(dy)) is None:
        return None
    dweight = weight_gradient(pull, x, into[1], geometry=geometry) if wanted[1] else None
    dbias = _bias_gradient(pull) if len(wanted) > 2 and wanted[2] else None
    # Last, so that the next rule finds it in the cache.
    return input_gradient(pull, weight, geometry=geometry, epilogue=epilogue) if wanted[0] else None, dweight, dbias


def transposed_backward(
    wanted: Sequence[bool], into: Sequence[Any], dy: np.ndarray, pull: Any, weight: Any, geometry: Any
) -> Any:
    if (x := _dense(dy)) is None:
        return None
    dweight = weight_gradient(pull, x, into[1], geometry=geometry) if wanted[1] else None
    return forward(x, weight, geometry=geometry) if wanted[0] else None, dweight
