"""Transforms of HW and HWC arrays. They give what Paddle gets from OpenCV, to within its 8-bit rounding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import uint8
from ._sampling import Turn, resizing

KIND = "an array"
RESIZINGS = ROTATIONS = ("nearest", "bilinear", "bicubic", "area", "lanczos")

_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_CONTRAST_PIVOT = 74  # Paddle's stand-in for the mean of an image.
_LEVELS = np.arange(256)


def size(image: np.ndarray) -> tuple[int, int]:
    return image.shape[0], image.shape[1]


def channels(image: np.ndarray) -> int:
    return image.shape[2] if image.ndim == 3 else 1


def _floats(image: np.ndarray) -> np.ndarray:
    return image.astype(np.promote_types(image.dtype, np.float32), copy=False)


def _rounded(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    if dtype.kind in "iu":
        values = np.clip(np.floor(values + 0.5), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return (values >= 0.5 if dtype.kind == "b" else values).astype(dtype, copy=False)


def resize(image: np.ndarray, height: int, width: int, interpolation: str) -> np.ndarray:
    only_shrinks = height <= image.shape[0] and width <= image.shape[1]
    rows, row_weights = resizing(image.shape[0], height, interpolation, only_shrinks)
    columns, column_weights = resizing(image.shape[1], width, interpolation, only_shrinks)
    if interpolation == "nearest":
        return image.take(rows[0], 0).take(columns[0], 1)
    # Rows stay flat, because NumPy is slow over a last axis of three.
    depth, wide = channels(image), np.promote_types(image.dtype, np.float32)
    flat = image.reshape(len(image), -1)
    columns = (columns[..., None] * depth + np.arange(depth)).reshape(len(columns), -1)
    flat = np.einsum("tij,ti->ij", flat[rows].astype(wide, copy=False), row_weights.astype(wide))
    flat = np.einsum("itj,tj->ij", flat.take(columns, 1), column_weights.astype(wide).repeat(depth, 1))
    return _rounded(flat, image.dtype).reshape(height, width, *image.shape[2:])


def crop(image: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    return image[top : top + height, left : left + width]


def flip(image: np.ndarray, horizontally: bool) -> np.ndarray:
    axis = int(horizontally)
    return image.take(np.arange(image.shape[axis])[::-1], axis)  # Quicker than copying a reversed view.


def pad(image: np.ndarray, sides: Sequence[int], fill: Any, mode: Any) -> np.ndarray:
    left, top, right, bottom = sides
    if mode != "constant":
        return np.pad(image, [(top, bottom), (left, right), (0, 0)][: image.ndim], mode)
    height, width = size(image)
    canvas = np.empty((top + height + bottom, left + width + right, *image.shape[2:]), image.dtype)
    canvas[...] = _rounded(np.asarray(fill, float), image.dtype)
    canvas[top : top + height, left : left + width] = image
    return canvas


def rotate(
    image: np.ndarray, angle: float, interpolation: str, expand: bool, center: Sequence[float] | None, fill: Any
) -> np.ndarray:
    height, width = size(image)
    turn = Turn((width, height), angle, center)
    taps = turn.taps(turn.bounds((0, 0)) if expand else (width, height), interpolation.replace("area", "bilinear"), 0)
    flat, fill = image.reshape(height * width, -1), np.asarray(fill, float)
    if interpolation == "nearest":
        pixels, inside = next(taps)
        with_fill = np.vstack([flat, np.broadcast_to(_rounded(fill, image.dtype), flat.shape[1])])
        result = with_fill.take(np.where(inside > 0, pixels, -1), 0)
    else:
        # By planes and relative to the fill, which pixels beyond the edges then stand for.
        planes = _floats(np.ascontiguousarray(flat.T))
        offset = fill.reshape(-1, 1).astype(planes.dtype)
        planes = planes - offset
        total = sum((planes.take(pixels, 1) * weights for pixels, weights in taps), offset[..., None])
        result = np.stack(list(_rounded(total, image.dtype)), -1)
    return result.reshape(*result.shape[:2], *image.shape[2:])


def _grey(image: np.ndarray) -> np.ndarray:
    if channels(image) < 3:
        return np.atleast_3d(image)[..., :1]
    return (_floats(image[..., :3]) @ _GREY_WEIGHTS)[..., None]


def to_grayscale(image: np.ndarray, count: int) -> np.ndarray:
    return _rounded(_grey(image), image.dtype).repeat(count, 2)


def _in_range(values: np.ndarray, dtype: Any) -> np.ndarray:
    return values.clip(0, 255).astype(dtype)


def adjust_brightness(image: np.ndarray, factor: float) -> np.ndarray:
    return _in_range(_LEVELS * factor, uint8).take(image.astype(uint8, copy=False))


def adjust_contrast(image: np.ndarray, factor: float) -> np.ndarray:
    is_bytes = image.dtype == uint8
    result = _in_range(((_LEVELS if is_bytes else image) - _CONTRAST_PIVOT) * factor + _CONTRAST_PIVOT, image.dtype)
    return result.take(image) if is_bytes else result


def adjust_saturation(image: np.ndarray, factor: float) -> np.ndarray:
    grey = _grey(image)
    return _rounded((grey + (image - grey) * factor).clip(0, 255), image.dtype)


def _ratio(top: np.ndarray, bottom: np.ndarray, scale: float) -> np.ndarray:
    """scale * top / bottom, rounded as OpenCV does: by way of a reciprocal with 12 bits after the point."""
    return (top * np.rint(scale * 4096 / _LEVELS.clip(1)).astype(np.int32).take(bottom) + 2048) >> 12


def adjust_hue(image: np.ndarray, shift: float) -> np.ndarray:
    """As in Paddle, the channels are taken for blue, green and red, and hues have 256 steps."""
    blue, green, red = planes = image.astype(uint8).transpose(2, 0, 1).astype(np.int32, order="C")
    high = planes.max(0)
    spread = high - planes.min(0)
    off_red = np.where(high == green, blue - red + 2 * spread, red - green + 4 * spread)
    hue = _ratio(np.where(high == red, green - blue, off_red), spread, 256 / 6) + int(shift * 255)
    spread = (_ratio(spread, high, 255) * high).astype(np.float32) / 255
    sectors = (_LEVELS[:, None] * (6 / 255) + (1, 3, 5)) % 6
    dips = np.minimum(sectors, 4 - sectors).clip(0, 1).astype(np.float32).take(hue, 0, mode="wrap")
    return _rounded(high.astype(np.float32)[..., None] - spread[..., None] * dips, uint8).astype(image.dtype)


def erase(image: np.ndarray, rows: slice, columns: slice, value: Any, inplace: bool) -> np.ndarray:
    image = image if inplace else image.copy()
    (np.atleast_3d(image) if np.ndim(value) == 3 else image)[rows, columns] = value
    return image
