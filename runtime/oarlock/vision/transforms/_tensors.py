"""Transforms of CHW and NCHW tensors, in ops, so that gradients flow. Floats run from 0 to 1, and bytes to 255."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import float32, is_floating
from ...core.tensor import Tensor
from ...nn import functional as F
from ...ops.casting import widened
from ...ops.creation import to_tensor
from ...ops.joining import stack
from ._sampling import Turn

KIND = "a tensor"
RESIZINGS = ("nearest", "bilinear", "bicubic", "area")
ROTATIONS = ("nearest", "bilinear")

_GREY_WEIGHTS = (0.2989, 0.587, 0.114)


def size(image: Tensor) -> tuple[int, int]:
    return image.shape[-2], image.shape[-1]


def channels(image: Tensor) -> int:
    return image.shape[-3]


def _floats(image: Tensor) -> Tensor:
    return widened(image) if is_floating(image.dtype) else image.astype(float32)


def _restored(values: Tensor, image: Tensor) -> Tensor:
    """In the dtype of `image`."""
    if image.dtype.kind in "iu":
        values = values.round().clip(float(np.iinfo(image.dtype).min), float(np.iinfo(image.dtype).max))
    return values.astype(image.dtype)


def _by_channel(values: Any, like: Tensor) -> Tensor:
    return to_tensor(np.reshape(values, (-1, 1, 1)), like.dtype, like.place)


def resize(image: Tensor, height: int, width: int, interpolation: str) -> Tensor:
    batch = _floats(image).reshape([-1, *image.shape[-3:]])
    resized = F.interpolate(batch, [height, width], mode=interpolation)
    return _restored(resized, image).reshape([*image.shape[:-2], height, width])


def crop(image: Tensor, top: int, left: int, height: int, width: int) -> Tensor:
    return image[..., top : top + height, left : left + width]


def flip(image: Tensor, horizontally: bool) -> Tensor:
    return image.flip([-1 if horizontally else -2])


def _picked(image: Tensor, pixels: np.ndarray) -> Tensor:
    """The pixels with these flat numbers, in their shape."""
    flat = image.flatten(-2).index_select(to_tensor(pixels.ravel(), place=image.place), -1)
    return flat.reshape([*image.shape[:-2], *pixels.shape])


def pad(image: Tensor, sides: Sequence[int], fill: Any, mode: Any) -> Tensor:
    left, top, right, bottom = sides
    numbers, widths = np.arange(np.prod(size(image))).reshape(size(image)), [(top, bottom), (left, right)]
    if mode != "constant":
        return _picked(image, np.pad(numbers, widths, mode))
    inside = to_tensor(np.pad(numbers >= 0, widths), place=image.place)
    return inside.where(_picked(image, np.pad(numbers, widths)), _by_channel(fill, image))


def rotate(
    image: Tensor, angle: float, interpolation: str, expand: bool, center: Sequence[float] | None, fill: Any
) -> Tensor:
    height, width = size(image)
    turn, values = Turn((width, height), angle, center), _floats(image)
    result: Any = 0.0
    inside: Any = 0.0
    bounds = turn.bounds((width / 2, height / 2)) if expand else (width, height)
    for pixels, weights in turn.taps(bounds, interpolation, inset=0.5):
        share = to_tensor(weights, values.dtype, image.place)
        result, inside = result + _picked(values, pixels) * share, inside + share
    if fill is not None:  # As in Paddle, pixels on the rim are weighted a second time.
        result = result * inside + _by_channel(fill, values) * (1 - inside)
    return _restored(result, image)


def _grey(values: Tensor) -> Tensor:
    if channels(values) < 3:
        return values[..., :1, :, :]
    return (values[..., :3, :, :] * _by_channel(_GREY_WEIGHTS, values)).sum(-3, keepdim=True)


def to_grayscale(image: Tensor, count: int) -> Tensor:
    return _restored(_grey(_floats(image)), image).expand([*image.shape[:-3], count, *size(image)])


def _blended(image: Tensor, base: Tensor | float, factor: float) -> Tensor:
    white = 1.0 if is_floating(image.dtype) else 255.0
    return _restored(((_floats(image) - base) * factor + base).clip(0.0, white), image)


def adjust_brightness(image: Tensor, factor: float) -> Tensor:
    return _blended(image, 0.0, factor)


def adjust_contrast(image: Tensor, factor: float) -> Tensor:
    return _blended(image, _grey(_floats(image)).mean([-2, -1], keepdim=True), factor)


def adjust_saturation(image: Tensor, factor: float) -> Tensor:
    return _blended(image, _grey(_floats(image)), factor)


def adjust_hue(image: Tensor, shift: float) -> Tensor:
    values = _floats(image)
    red, green, blue = values.unbind(-3)
    high = values.max(-3)
    spread = high - values.min(-3)
    rise = (high == red).where(green - blue, (high == green).where(blue - red + 2 * spread, red - green + 4 * spread))
    hue = rise / (spread + (spread == 0).astype(spread.dtype)) + 6 * shift
    sectors = ((hue + offset) % 6 for offset in (5, 3, 1))
    planes = [high - spread * sector.minimum(4 - sector).clip(0.0, 1.0) for sector in sectors]
    return _restored(stack(planes, -3), image)


def erase(image: Tensor, rows: slice, columns: slice, value: Any, inplace: bool) -> Tensor:
    result = image if inplace else image.clone()
    result[..., rows, columns] = value.astype(image.dtype) if isinstance(value, Tensor | np.ndarray) else value
    return result
