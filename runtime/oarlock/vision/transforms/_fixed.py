"""The transforms that do the same each time. Each applies the function of its name."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.tensor import Tensor
from . import functional
from ._base import BaseTransform, Keys
from ._checks import backend_of, four_sides, height_and_width


class ToTensor(BaseTransform):
    """Makes a tensor in `data_format`. Bytes become float32 from 0 to 1."""

    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, image: Any) -> Tensor:
        return functional.to_tensor(image, self.data_format)


class Normalize(BaseTransform):
    """(image - mean) / std by channel. As in Paddle, a number stands for three channels: pass [mean] for one."""

    def __init__(
        self, mean: Any = 0.0, std: Any = 1.0, data_format: str = "CHW", to_rgb: bool = False, keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.mean, self.std = ([each] * 3 if isinstance(each, numbers.Real) else each for each in (mean, std))
        self.data_format, self.to_rgb = data_format, to_rgb

    def _apply_image(self, image: Any) -> Any:
        return functional.normalize(image, self.mean, self.std, self.data_format, self.to_rgb)


class Transpose(BaseTransform):
    """Reorders the axes, by default from HWC to CHW. A PIL image becomes an array, and HW counts as HWC."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, image: Any) -> Any:
        if not isinstance(image, Tensor | np.ndarray):
            backend_of(image, "Transpose")
        return (image if isinstance(image, Tensor) else np.atleast_3d(image)).transpose(self.order)


class Resize(BaseTransform):
    """Resizes to (height, width), or so that the shorter side has one given length."""

    def __init__(self, size: int | Sequence[int], interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        height_and_width(size, "Resize")
        self.size, self.interpolation = size, interpolation

    def _apply_image(self, image: Any) -> Any:
        return functional.resize(image, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    """Takes the middle of the image."""

    def __init__(self, size: int | Sequence[int], keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = height_and_width(size, "CenterCrop")

    def _apply_image(self, image: Any) -> Any:
        return functional.center_crop(image, self.size)


class Pad(BaseTransform):
    """Adds a border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""

    def __init__(
        self, padding: int | Sequence[int], fill: Any = 0, padding_mode: str = "constant", keys: Keys = None
    ) -> None:
        super().__init__(keys)
        four_sides(padding, padding_mode)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _apply_image(self, image: Any) -> Any:
        return functional.pad(image, self.padding, self.fill, self.padding_mode)


class Grayscale(BaseTransform):
    """Keeps the brightness of an RGB image, in one channel or in three equal ones."""

    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, image: Any) -> Any:
        return functional.to_grayscale(image, self.num_output_channels)
