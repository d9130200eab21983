"""Which pixels each pixel of a resized or turned image is made of, and by what weights.

These are OpenCV's rules, which Paddle applies to arrays. Pixel i lies at coordinate i.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

# Pixel numbers and their weights, with one row for each term of the sum.
Taps = tuple[np.ndarray, np.ndarray]


def _cubic(distance: np.ndarray) -> np.ndarray:
    near = (1.25 * distance - 2.25) * distance**2 + 1
    return np.where(distance <= 1, near, -0.75 * (distance - 1) * (distance - 2) ** 2)


# For each way to interpolate: how far it reaches, and the weight of a pixel at a distance.
_KERNELS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "bilinear": (1, lambda distance: 1 - distance),
    "bicubic": (2, _cubic),
    "lanczos": (4, lambda distance: np.sinc(distance) * np.sinc(distance / 4)),
}


def _around(points: np.ndarray, interpolation: str) -> Taps:
    if interpolation == "nearest":
        return np.floor(points + 0.5).astype(np.int32)[None], np.ones((1, *points.shape), points.dtype)
    reach, kernel = _KERNELS[interpolation]
    pixels = np.add.outer(np.arange(1 - reach, reach + 1, dtype=points.dtype), np.floor(points))
    weights = kernel(np.abs(pixels - points))
    return pixels.astype(np.int32), weights / weights.sum(0)


def _covered(source: int, target: int) -> Taps:
    """Each pixel counts by how much of it the new one covers."""
    edges = np.arange(target + 1) * source / target
    pixels = np.add.outer(np.arange(math.ceil(source / target) + 1), edges[:-1].astype(np.intp))
    overlap = (np.minimum(pixels + 1, edges[1:]) - np.maximum(pixels, edges[:-1])).clip(0)
    return pixels, overlap / overlap.sum(0)


@functools.lru_cache(maxsize=512)
def resizing(source: int, target: int, interpolation: str, only_shrinks: bool) -> Taps:
    """Along one axis. `only_shrinks` says that no axis grows."""
    step = 1 / (target / source)  # Rounded as OpenCV's is, which decides ties.
    starts = np.arange(target) * step
    if interpolation == "nearest":
        pixels, weights = _around(np.floor(starts), "nearest")
    elif interpolation != "area":
        pixels, weights = _around(starts + (step - 1) / 2, interpolation)
    elif only_shrinks:
        pixels, weights = _covered(source, target)
    else:
        first = np.floor(starts)
        beyond = np.arange(1, target + 1) - (first + 1) * (target / source)
        pixels, weights = _around(first + beyond.clip(0) % 1, "bilinear")
    return pixels.clip(0, source - 1), weights


class Turn:
    """A counter-clockwise rotation of a picture that spans (0, 0) to `size`. Points are (x, y)."""

    def __init__(self, size: tuple[int, int], angle: float, center: Sequence[float] | None) -> None:
        cos, sin = (round(function(math.radians(angle)), 15) for function in (math.cos, math.sin))
        self._back = np.array([[cos, -sin], [sin, cos]])
        self._size = np.array(size)
        self._center = self._size / 2 if center is None else np.array(center, float)

    def _undone(self, points: np.ndarray) -> np.ndarray:
        return (points - self._center) @ self._back.T + self._center

    def bounds(self, origin: Sequence[float]) -> tuple[int, int]:
        """The size that holds the whole turned picture, in whole pixels counted from `origin`."""
        corners = (self._undone(self._size * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])) - origin).round(9)
        width, height = np.ceil(corners.max(0)) - np.floor(corners.min(0))
        return int(width), int(height)

    def taps(self, size: tuple[int, int], interpolation: str, inset: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For a result of `size`, each term's flat pixel numbers and weights. Beyond the picture, weights are 0.

        `inset` is where a pixel's value lies, from its corner.
        """
        start = self._undone(inset - (size - self._size) / 2) - inset
        axes = []
        for first, (across, down), length in zip(start, self._back, self._size, strict=True):
            points = np.add.outer(first + down * np.arange(size[1]), across * np.arange(size[0]), dtype=np.float32)
            pixels, weights = _around(points, interpolation)
            inside = pixels.clip(0, int(length) - 1)
            axes.append(list(zip(inside, weights * (inside == pixels), strict=True)))
        for rows, row_weights in axes[1]:
            for columns, column_weights in axes[0]:
                yield rows * int(self._size[0]) + columns, row_weights * column_weights
