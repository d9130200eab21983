"""Changes to one image: a PIL image, an HW or HWC array, or a CHW or NCHW tensor. The result is of the same kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import float32, is_floating, uint8
from ...core.tensor import Tensor
from ...ops import creation
from . import _arrays, _tensors
from ._checks import backend_of, four_sides, height_and_width, one_of

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "center_crop",
    "crop",
    "erase",
    "hflip",
    "normalize",
    "pad",
    "resize",
    "rotate",
    "to_grayscale",
    "to_tensor",
    "vflip",
]


def _is_channels_first(data_format: str) -> bool:
    return one_of(data_format, ("CHW", "HWC"), "data_format") == "CHW"


def to_tensor(pic: Any, data_format: str = "CHW") -> Tensor:
    """A tensor in `data_format`. The bytes of an image or an array become float32 from 0 to 1."""
    backend, channels_first = backend_of(pic, "to_tensor"), _is_channels_first(data_format)
    if backend is _tensors:
        return (
            pic if channels_first else pic.transpose([*range(pic.ndim - 3), pic.ndim - 2, pic.ndim - 1, pic.ndim - 3])
        )
    pixels = np.atleast_3d(pic.convert("L") if backend is not _arrays and pic.mode == "1" else pic)
    if channels_first:
        pixels = pixels.transpose(2, 0, 1)
    if pixels.dtype == uint8:
        pixels = pixels.astype(float32, order="C") / 255
    return creation.to_tensor(pixels, "int32" if pixels.dtype.char == "H" else None)


def normalize(img: Any, mean: Any, std: Any, data_format: str = "CHW", to_rgb: bool = False) -> Any:
    """(img - mean) / std by channel, after reversing the channels if `to_rgb`. A PIL image becomes an HWC array."""
    is_tensor = isinstance(img, Tensor)
    if not isinstance(img, np.ndarray) and backend_of(img, "normalize") is not _tensors:
        img = np.asarray(img, float32)
    axis = -3 if _is_channels_first(data_format) else -1
    if img.ndim == 2:
        img = img[None] if axis == -3 else img[..., None]
    mean, std = (np.asarray(each, float).reshape(-1, *[1] * (-1 - axis)) for each in (mean, std))
    if img.ndim < 3 or len({img.shape[axis], len(mean), len(std)} - {1}) > 1:
        raise ValueError(
            f"normalize got {len(mean)} means and {len(std)} deviations for an image of {list(img.shape)}, laid out "
            f"as {data_format}. Pass the right data_format, or put ToTensor() or Transpose() first."
        )
    if not is_tensor:
        return ((np.flip(img, axis) if to_rgb else img) - mean.astype(float32)) / std.astype(float32)
    img = img if is_floating(img.dtype) else img.astype(float32)
    mean, std = (creation.to_tensor(each, img.dtype, img.place) for each in (mean, std))
    return ((img.flip([axis]) if to_rgb else img) - mean) / std


def resize(img: Any, size: int | Sequence[int], interpolation: str = "bilinear") -> Any:
    """To (height, width), or so that the shorter side has one given length."""
    backend = backend_of(img, "resize")
    interpolation = one_of(interpolation, backend.RESIZINGS, f"The interpolation to resize {backend.KIND}")
    (height, width), old = height_and_width(size, "resize"), backend.size(img)
    if min(old) == 0:
        raise ValueError(f"resize got an empty image of {old[0]} x {old[1]}. Check the crop before it.")
    if np.ndim(size) == 0:
        height, width = (height * length // min(old) for length in old)
    return img if (height, width) == old and np.ndim(size) == 0 else backend.resize(img, height, width, interpolation)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """A box of the image. Beyond the edges a PIL image is black, while an array or a tensor just ends."""
    backend = backend_of(img, "crop")
    if min(height, width) < 0 or (min(top, left) < 0 and backend in (_arrays, _tensors)):
        raise ValueError(f"crop got {height} x {width} pixels at ({top}, {left}). None may be negative: pad first.")
    return backend.crop(img, top, left, height, width)


def center_crop(img: Any, output_size: int | Sequence[int]) -> Any:
    """The middle of the image, with a black border if that is too small."""
    backend = backend_of(img, "center_crop")
    (height, width), (old_height, old_width) = height_and_width(output_size, "center_crop"), backend.size(img)
    top, left = round((old_height - height) / 2), round((old_width - width) / 2)
    if height <= old_height and width <= old_width:
        return backend.crop(img, top, left, height, width)
    return pad(img, (-left, -top, left + width - old_width, top + height - old_height))


def hflip(img: Any) -> Any:
    """Swap left and right."""
    return backend_of(img, "hflip").flip(img, horizontally=True)


def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    return backend_of(img, "vflip").flip(img, horizontally=False)


def _require_fill(fill: Any, backend: Any, img: Any, caller: str) -> None:
    if backend in (_arrays, _tensors) and (isinstance(fill, str) or np.size(fill) not in (1, backend.channels(img))):
        raise ValueError(
            f"{caller} fills {backend.KIND} with one number or one for each of its {backend.channels(img)} "
            f"channel(s), not {fill!r}."
        )


def pad(img: Any, padding: int | Sequence[int], fill: Any = 0, padding_mode: str = "constant") -> Any:
    """Add a border: one width, (left and right, top and bottom), or (left, top, right, bottom). Negative ones crop.

    The mode "edge" repeats the last pixel, "reflect" mirrors at it, and "symmetric" mirrors beyond it.
    """
    backend, sides = backend_of(img, "pad"), four_sides(padding, padding_mode)
    _require_fill(fill, backend, img, "pad")
    if min(sides) < 0:
        (left, top, right, bottom), (height, width) = (max(0, -side) for side in sides), backend.size(img)
        img = crop(img, top, left, height - top - bottom, width - left - right)
    return backend.pad(img, [max(0, side) for side in sides], fill, padding_mode)


def rotate(
    img: Any,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Any = 0,
) -> Any:
    """Turn counter-clockwise by `angle` degrees about the point (x, y). `expand` makes room for the corners."""
    backend = backend_of(img, "rotate")
    interpolation = one_of(interpolation, backend.ROTATIONS, f"The interpolation to rotate {backend.KIND}")
    _require_fill(fill, backend, img, "rotate")
    if center is not None and np.shape(center) != (2,):
        raise ValueError(f"rotate's center is a point (x, y), not {center!r}.")
    fill = 0 if fill is None and backend is not _tensors else fill
    return backend.rotate(img, float(angle), interpolation, expand, None if center is None else tuple(center), fill)


def to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The brightness of an RGB image, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels is 1 or 3, not {num_output_channels!r}.")
    return backend_of(img, "to_grayscale").to_grayscale(img, num_output_channels)


def _adjusted(img: Any, action: str, factor: float, least: float, most: float, needs_colour: bool) -> Any:
    backend = backend_of(img, action)
    if not least <= factor <= most:
        raise ValueError(f"{action} takes a factor from {least} to {most}, not {factor}.")
    count = backend.channels(img)
    if needs_colour and count == 1 and getattr(img, "palette", None) is None:
        return img
    if needs_colour and count != 3 and backend in (_arrays, _tensors):
        raise ValueError(f"{action} takes 1 or 3 channels, but {backend.KIND} of {list(img.shape)} has {count}.")
    return getattr(backend, action)(img, float(factor))


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """0 gives black, and 1 changes nothing. An array becomes uint8."""
    return _adjusted(img, "adjust_brightness", brightness_factor, 0, np.inf, needs_colour=False)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """0 gives an even grey, and 1 changes nothing."""
    return _adjusted(img, "adjust_contrast", contrast_factor, 0, np.inf, needs_colour=False)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """0 takes all colour away, and 1 changes nothing."""
    return _adjusted(img, "adjust_saturation", saturation_factor, 0, np.inf, needs_colour=True)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Move round the colour wheel by up to half a turn either way. An array is taken for BGR."""
    return _adjusted(img, "adjust_hue", hue_factor, -0.5, 0.5, needs_colour=True)


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Write `v` over the box of `h` x `w` pixels that starts at row `i` and column `j`."""
    return backend_of(img, "erase").erase(img, slice(i, i + h), slice(j, j + w), v, inplace)
