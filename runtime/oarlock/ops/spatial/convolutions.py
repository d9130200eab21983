"""Convolutions and their transposes.

`padding` is "SAME", "VALID", one width, one for each axis, before and after for each axis in turn, or a pair
for every axis of the input.
"""

from __future__ import annotations

from typing import Any

from oarlock_comm.callers import warn

from ...core.graph import Shape
from ...core.mode import mode
from ...core.tensor import Tensor, require_tensor
from ..casting import astype, named, require_one_dtype
from ..keywords import keywords
from ..shapes import with_shape
from ._arguments import (
    Margins,
    as_margins,
    channels_first,
    in_layout,
    per_axis,
    require_floats,
    same_margins,
    window_counts,
)
from ._convolving import Geometry, convolution, convolution_input_gradient

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]

_MOST_GEOMETRIES = 1024
_geometries: dict[Any, Geometry] = {}


def _check_weight(x: Tensor, weight: Tensor, groups: int, is_transposed: bool, caller: str) -> None:
    shape, channels = require_tensor(weight, caller).shape, x.shape[1]
    (groups,) = per_axis(groups, 1, "groups", caller)
    if len(shape) == x.ndim and all(shape[2:]):
        expected = shape[0] if is_transposed else shape[1] * groups
        if channels == expected and shape[0] % groups == 0:
            return
    layout = "in_channels, out_channels / groups" if is_transposed else "out_channels, in_channels / groups"
    raise ValueError(
        f"{caller} got {channels} input channels and groups={groups}, which do not fit the weight {weight._spec()}. "
        f"A weight is [{layout}, *kernel_size], and groups must divide both counts. Check data_format too."
    )


def _as_bias(bias: Tensor, filters: int, caller: str) -> Tensor:
    if bias.size != filters:
        raise ValueError(f"{caller} needs a bias for each of its {filters} output channels, not {bias._spec()}.")
    return bias if bias.ndim == 1 else with_shape(bias, (filters,))


def _window(
    x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, data_format: str, caller: str
) -> tuple[Shape, Shape, Shape, Margins]:
    """The stride, the dilation, the dilated kernel's extent, and the margins."""
    rank, size = x.ndim - 2, weight._data.shape[2:]
    stride, dilation = per_axis(stride, rank, "stride", caller), per_axis(dilation, rank, "dilation", caller)
    margins = as_margins(padding, rank, data_format, caller)
    if margins is None:
        if max(dilation) > 1:  # Weights trained in Paddle have learnt the undilated windows.
            warn(f"As in Paddle, {caller} does not dilate with padding='SAME'. Give the padding as numbers.")
        margins, dilation = same_margins(x._data.shape[2:], size, stride), (1,) * rank
    return stride, dilation, tuple((k - 1) * gap + 1 for k, gap in zip(size, dilation, strict=True)), margins


def _geometry(
    x: Tensor, weight: Tensor, window: tuple[Any, Any, Any], groups: int, layout: str, caller: str
) -> Geometry:
    """It is remembered where the arguments are plain integers, as reading them costs as much as a small layer."""
    settings = [tuple(value) if type(value) is list else value for value in (*window, groups)]
    kinds = {type(item) for value in settings for item in (value if type(value) is tuple else (value,))}
    is_plain = kinds == {int} and mode.recorder is None
    key = (x._data.shape, require_tensor(weight, caller)._data.shape, *settings) if is_plain else None
    if key in _geometries:
        return _geometries[key]
    _check_weight(x, weight, groups, False, caller)
    stride, dilation, extent, margins = _window(x, weight, *window, layout, caller)
    outputs, before = window_counts(x, extent, stride, margins, caller), tuple(pair[0] for pair in margins)
    geometry = Geometry(x._data.shape[2:], outputs, weight._data.shape[2:], stride, dilation, before, int(groups))
    if key is not None and len(_geometries) < _MOST_GEOMETRIES:
        _geometries[key] = geometry
    return geometry


def _convolve(
    rank: int, x: Tensor, weight: Tensor, bias: Tensor | None, window: tuple[Any, Any, Any], groups: int, layout: str
) -> Tensor:
    caller = f"conv{rank}d"
    x = channels_first(require_floats(x, caller), rank, layout, caller)
    geometry = _geometry(x, weight, window, groups, layout, caller)
    require_one_dtype(caller, x, weight, bias)
    inputs = (x, weight) if bias is None else (x, weight, _as_bias(bias, len(weight), caller))
    return in_layout(convolution(*inputs, geometry=geometry), layout)


def _transposed_lengths(least: Shape, choices: Shape, output_padding: Any, output_size: Any, caller: str) -> Shape:
    """Several lengths convolve to the same one. The arguments choose among them."""
    extra = per_axis(output_padding, len(least), "output_padding", caller, 0)
    lengths = tuple(length + more for length, more in zip(least, extra, strict=True))
    if output_size is not None:
        if any(extra):
            raise ValueError(f"{caller} got both output_padding and output_size. Pass one.")
        lengths = per_axis(output_size, len(least), "output_size", caller)
    most = [length + count - 1 for length, count in zip(least, choices, strict=True)]
    if not all(max(low, 0) <= length <= high for low, length, high in zip(least, lengths, most, strict=True)):
        raise ValueError(
            f"{caller} can give lengths from {list(least)} to {most}, if positive, but not {list(lengths)}. "
            "Check output_size, that output_padding is below the stride, and that the padding leaves something."
        )
    return lengths


def _convolve_transposed(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: tuple[Any, Any, Any],
    groups: int,
    output: tuple[Any, Any],
    layout: str,
) -> Tensor:
    caller = f"conv{rank}d_transpose"
    x = channels_first(require_floats(x, caller), rank, layout, caller)
    _check_weight(x, weight, groups, True, caller)
    require_one_dtype(caller, x, weight, bias)
    stride, dilation, extent, margins = _window(x, weight, *window, layout, caller)
    given, before = x._data.shape[2:], tuple(pair[0] for pair in margins)
    least = tuple((n - 1) * s + k - sum(pair) for n, s, k, pair in zip(given, stride, extent, margins, strict=True))
    lengths = _transposed_lengths(least, tuple(map(max, stride, dilation)), *output, caller)
    geometry = Geometry(lengths, given, weight._data.shape[2:], stride, dilation, before, int(groups))
    result = convolution_input_gradient(x, weight, geometry=geometry)
    if bias is not None:
        offsets = astype(_as_bias(bias, result.shape[1], caller), result.dtype)
        result = result + with_shape(offsets, (len(offsets), *[1] * rank))
    return in_layout(result, layout)


@keywords(input="x")
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Correlate with a weight of shape [out_channels, in_channels / groups, length]."""
    return named(_convolve(1, x, weight, bias, (stride, padding, dilation), groups, data_format), name)


@keywords(input="x")
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Correlate with a weight of shape [out_channels, in_channels / groups, height, width]."""
    return named(_convolve(2, x, weight, bias, (stride, padding, dilation), groups, data_format), name)


@keywords(input="x")
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Correlate with a weight of shape [out_channels, in_channels / groups, depth, height, width]."""
    return named(_convolve(3, x, weight, bias, (stride, padding, dilation), groups, data_format), name)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv1d`, for a weight of shape [in_channels, out_channels / groups, length]."""
    window, output = (stride, padding, dilation), (output_padding, output_size)
    return named(_convolve_transposed(1, x, weight, bias, window, groups, output, data_format), name)


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv2d`, for a weight of shape [in_channels, out_channels / groups, height, width]."""
    window, output = (stride, padding, dilation), (output_padding, output_size)
    return named(_convolve_transposed(2, x, weight, bias, window, groups, output, data_format), name)


def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv3d`, for a weight of shape [in_channels, out_channels / groups, depth, height, width]."""
    window, output = (stride, padding, dilation), (output_padding, output_size)
    return named(_convolve_transposed(3, x, weight, bias, window, groups, output, data_format), name)
