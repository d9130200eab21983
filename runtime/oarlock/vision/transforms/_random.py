"""Augmentations. They draw from the replica's stream, so ranks differ and the shared stream does not move."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from ...core.random import replica_stream
from ...core.tensor import Tensor
from ...ops.creation import to_tensor
from . import functional
from ._base import BaseTransform, Keys
from ._checks import backend_of, four_sides, height_and_width, interval, probability, spread

Range = float | Sequence[float]

_TRIES = 10
_TINY = 1e-9


def _happens(chance: float) -> bool:
    return replica_stream().random() < chance


def _corner(size: tuple[int, int], height: int, width: int) -> tuple[int, int]:
    """Where a box that fits starts, with every position equally likely."""
    stream = replica_stream()
    return int(stream.integers(size[0] - height + 1)), int(stream.integers(size[1] - width + 1))


def _boxes(size: tuple[int, int], scale: Sequence[float], ratio: Sequence[float]) -> Iterator[tuple[int, int]]:
    """A few pairs of sides. `scale` bounds their share of the area, and `ratio` the first over the second."""
    stream = replica_stream()
    for _ in range(_TRIES):
        area = stream.uniform(scale[0], scale[1]) * math.prod(size)
        aspect = math.exp(stream.uniform(math.log(ratio[0]), math.log(ratio[1])))
        yield round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


class RandomCrop(BaseTransform):
    """Pads, and then takes a box of `size` from anywhere. `pad_if_needed` pads an image that is too small."""

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        four_sides(0 if padding is None else padding, padding_mode)
        self.size, self.padding, self.pad_if_needed = height_and_width(size, "RandomCrop"), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    def _apply_image(self, image: Any) -> Any:
        size_of, (height, width) = backend_of(image, "RandomCrop").size, self.size
        if self.padding is not None:
            image = functional.pad(image, self.padding, self.fill, self.padding_mode)
        has = size_of(image)
        if has[0] < height or has[1] < width:
            if not self.pad_if_needed:
                raise ValueError(
                    f"RandomCrop cannot take {height} x {width} pixels of {has[0]} x {has[1]}. Pass pad_if_needed=True."
                )
            lack = max(0, width - has[1]), max(0, height - has[0])
            image = functional.pad(image, lack, self.fill, self.padding_mode)
        return functional.crop(image, *_corner(size_of(image), height, width), height, width)


class RandomResizedCrop(BaseTransform):
    """Takes a box and resizes it. `scale` bounds its share of the area, and `ratio` its width over its height."""

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.interpolation = height_and_width(size, "RandomResizedCrop"), interpolation
        self.scale, self.ratio = interval(scale, "scale", 0), interval(ratio, "ratio", _TINY)

    def _box(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        for width, height in _boxes(size, self.scale, self.ratio):
            if 0 < height <= size[0] and 0 < width <= size[1]:
                return *_corner(size, height, width), height, width
        height = max(1, min(size[0], round(size[1] / self.ratio[0])))
        width = max(1, min(size[1], round(size[0] * self.ratio[1])))
        return (size[0] - height) // 2, (size[1] - width) // 2, height, width

    def _apply_image(self, image: Any) -> Any:
        box = self._box(backend_of(image, "RandomResizedCrop").size(image))
        return functional.resize(functional.crop(image, *box), self.size, self.interpolation)


class _RandomFlip(BaseTransform):
    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = probability(prob)


class RandomHorizontalFlip(_RandomFlip):
    """Swaps left and right with a probability."""

    def _apply_image(self, image: Any) -> Any:
        return functional.hflip(image) if _happens(self.prob) else image


class RandomVerticalFlip(_RandomFlip):
    """Swaps top and bottom with a probability."""

    def _apply_image(self, image: Any) -> Any:
        return functional.vflip(image) if _happens(self.prob) else image


class RandomRotation(BaseTransform):
    """Turns counter-clockwise by an angle in the range `degrees`, or up to that number either way."""

    def __init__(
        self,
        degrees: Range,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = spread(sorted(degrees) if isinstance(degrees, Sequence) else degrees, "degrees", 0)
        self.interpolation, self.expand, self.center, self.fill = interpolation, expand, center, fill

    def _apply_image(self, image: Any) -> Any:
        angle = replica_stream().uniform(*self.degrees)
        return functional.rotate(image, angle, self.interpolation, self.expand, self.center, self.fill)


class _Adjustment(BaseTransform):
    _adjust: ClassVar[Callable[[Any, float], Any]]
    # The factor that changes nothing, the least and the greatest.
    _FACTORS: ClassVar[tuple[float, float, float]] = (1, 0, math.inf)

    def __init__(self, value: Range, keys: Keys = None) -> None:
        super().__init__(keys)
        low, high = spread(value, type(self).__name__, *self._FACTORS)
        self.value = None if low == high == self._FACTORS[0] else (low, high)

    def _apply_image(self, image: Any) -> Any:
        return image if self.value is None else type(self)._adjust(image, replica_stream().uniform(*self.value))


class BrightnessTransform(_Adjustment):
    """`adjust_brightness` by a factor within `value` of 1, or in that range."""

    _adjust = functional.adjust_brightness


class ContrastTransform(_Adjustment):
    """`adjust_contrast` by a factor within `value` of 1, or in that range."""

    _adjust = functional.adjust_contrast


class SaturationTransform(_Adjustment):
    """`adjust_saturation` by a factor within `value` of 1, or in that range."""

    _adjust = functional.adjust_saturation


class HueTransform(_Adjustment):
    """`adjust_hue` by a shift within `value` of 0, or in that range."""

    _adjust = functional.adjust_hue
    _FACTORS = (0, -0.5, 0.5)


class ColorJitter(BaseTransform):
    """The four adjustments in a random order. Each argument is the `value` of its transform."""

    def __init__(
        self,
        brightness: Range | None = 0,
        contrast: Range | None = 0,
        saturation: Range | None = 0,
        hue: Range | None = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.brightness, self.contrast, self.saturation, self.hue = brightness, contrast, saturation, hue
        self._steps()

    def _steps(self) -> list[_Adjustment]:
        kinds = BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform
        values = self.brightness, self.contrast, self.saturation, self.hue
        return [kind(value) for kind, value in zip(kinds, values, strict=True) if value is not None]

    def _apply_image(self, image: Any) -> Any:
        steps = self._steps()
        for position in replica_stream().permutation(len(steps)):
            image = steps[position](image)
        return image


class RandomErasing(BaseTransform):
    """With a probability, overwrites a box with `value`: a number, one for each channel, or "random" for noise.

    `scale` bounds the box's share of the area, and `ratio` its height over its width.
    """

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"RandomErasing's value is a number, one for each channel, or 'random', not {value!r}.")
        self.prob, self.value, self.inplace = probability(prob), value, inplace
        self.scale, self.ratio = interval(scale, "scale", 0, 1), interval(ratio, "ratio", _TINY)

    def _patch(self, image: Any, height: int, width: int, channels: int) -> Any:
        if isinstance(self.value, str):
            patch = replica_stream().standard_normal((height, width, channels))
            if not isinstance(image, Tensor):
                patch = (patch * 255).astype(np.int64) if np.asarray(image).dtype.kind in "iu" else patch * 255
        else:
            patch = np.reshape(self.value, (1, 1, -1))
            if patch.size not in (1, channels):
                raise ValueError(f"RandomErasing got the value {self.value} for an image of {channels} channel(s).")
        return to_tensor(patch.transpose(2, 0, 1), image.dtype, image.place) if isinstance(image, Tensor) else patch

    def _apply_image(self, image: Any) -> Any:
        backend = backend_of(image, "RandomErasing")
        size = backend.size(image)
        for height, width in _boxes(size, self.scale, self.ratio) if _happens(self.prob) else ():
            if height < size[0] and width < size[1]:
                patch = self._patch(image, height, width, backend.channels(image))
                return functional.erase(image, *_corner(size, height, width), height, width, patch, self.inplace)
        return image
