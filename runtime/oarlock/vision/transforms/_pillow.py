"""Transforms of Pillow's images. It is imported when the first of those comes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from . import _arrays

KIND = "a PIL image"
RESIZINGS = ("nearest", "bilinear", "bicubic", "box", "lanczos", "hamming")
ROTATIONS = ("nearest", "bilinear", "bicubic")


def size(image: Image.Image) -> tuple[int, int]:
    return image.height, image.width


def channels(image: Image.Image) -> int:
    return len(image.getbands())


def _like(image: Image.Image, pixels: np.ndarray) -> Image.Image:
    """An image of `pixels`, in the mode and with the palette of another."""
    if image.mode == "1":
        return Image.fromarray(pixels)
    result = Image.frombytes(image.mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())
    if image.palette is not None:
        result.putpalette(image.getpalette() or [])
    return result


def _colour(fill: Any, image: Image.Image, bands: int) -> Any:
    """Pillow would take a number for a packed colour, and 255 for red."""
    if isinstance(fill, str):
        return fill
    levels = np.broadcast_to(fill, max(bands, np.size(fill))).astype(float if image.mode == "F" else int).tolist()
    return levels[0] if len(levels) == 1 else tuple(levels)


def resize(image: Image.Image, height: int, width: int, interpolation: str) -> Image.Image:
    return image.resize((width, height), Image.Resampling[interpolation.upper()])


def crop(image: Image.Image, top: int, left: int, height: int, width: int) -> Image.Image:
    return image.crop((left, top, left + width, top + height))


def flip(image: Image.Image, horizontally: bool) -> Image.Image:
    return ImageOps.mirror(image) if horizontally else ImageOps.flip(image)


def pad(image: Image.Image, sides: Sequence[int], fill: Any, mode: str) -> Image.Image:
    if mode == "constant":
        return ImageOps.expand(image, tuple(sides), _colour(fill, image, channels(image)))
    return _like(image, _arrays.pad(np.asarray(image), sides, fill, mode))


def rotate(image: Image.Image, angle: float, interpolation: str, expand: bool, center: Any, fill: Any) -> Image.Image:
    colour = _colour(fill, image, min(channels(image), 3))  # As in Paddle, a number leaves the corners opaque.
    return image.rotate(angle, Image.Resampling[interpolation.upper()], expand, center, fillcolor=colour)


def to_grayscale(image: Image.Image, count: int) -> Image.Image:
    grey = image.convert("L")
    return grey if count == 1 else grey.convert("RGB")


def adjust_brightness(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(factor)


def adjust_contrast(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Contrast(image).enhance(factor)


def adjust_saturation(image: Image.Image, factor: float) -> Image.Image:
    return ImageEnhance.Color(image).enhance(factor)


def adjust_hue(image: Image.Image, shift: float) -> Image.Image:
    hue, *rest = image.convert("RGB").convert("HSV").split()
    hue = hue.point(np.roll(np.arange(256), -int(shift * 255)).tolist())
    result = Image.merge("HSV", (hue, *rest)).convert("RGB").convert(image.mode)
    if "A" in image.getbands():
        result.putalpha(image.getchannel("A"))
    return result


def erase(image: Image.Image, rows: slice, columns: slice, value: Any, inplace: bool) -> Image.Image:
    result = _like(image, _arrays.erase(np.array(image), rows, columns, value, inplace=True))
    if inplace:
        image.paste(result)
    return image if inplace else result
