"""Tell the three kinds of image apart, and read the arguments that several transforms share."""

from __future__ import annotations

import numbers
import sys
from typing import Any

import numpy as np

from ...core.tensor import Tensor
from . import _arrays, _tensors

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def backend_of(image: object, caller: str) -> Any:
    """The module that transforms this kind of image. All three have the same functions."""
    if isinstance(image, np.ndarray | Tensor):
        backend, ranks, layout = (
            (_tensors, (3, 4), "CHW or NCHW") if isinstance(image, Tensor) else (_arrays, (2, 3), "HW or HWC")
        )
        if image.ndim not in ranks:
            raise ValueError(f"{caller} takes {backend.KIND} laid out as {layout}, not one of {list(image.shape)}.")
        return backend
    if "PIL.Image" in sys.modules and isinstance(image, sys.modules["PIL.Image"].Image):
        from . import _pillow

        return _pillow
    raise TypeError(f"{caller} takes a PIL image, a NumPy array or a Tensor, not {type(image).__name__}.")


def one_of(choice: object, choices: tuple[str, ...], what: str) -> str:
    for known in choices:
        if isinstance(choice, str) and choice.lower() == known.lower():
            return known
    raise ValueError(f"{what} is one of {', '.join(choices)}, not {choice!r}.")


def height_and_width(size: Any, caller: str) -> tuple[int, int]:
    lengths = np.ravel(size)
    if lengths.dtype.kind not in "iuf" or len(lengths) != (2 if np.ndim(size) else 1) or not lengths.min() >= 1:
        raise ValueError(f"{caller} takes a size of at least 1, as one number or (height, width), not {size!r}.")
    return int(lengths[0]), int(lengths[-1])


def four_sides(padding: Any, mode: str) -> list[int]:
    """Left, top, right and bottom."""
    if mode not in _PADDING_MODES:
        raise ValueError(f"padding_mode is one of {', '.join(_PADDING_MODES)}, not {mode!r}.")
    sides = np.ravel(padding)
    if sides.dtype.kind not in "iu" or len(sides) not in (1, 2, 4):
        raise ValueError(
            f"padding is one whole number, (left and right, top and bottom) or (left, top, right, bottom), "
            f"not {padding!r}."
        )
    return sides.tolist() * (4 // len(sides))


def interval(value: Any, what: str, least: float = -np.inf, most: float = np.inf) -> tuple[float, float]:
    if np.shape(value) != (2,) or not least <= value[0] <= value[1] <= most:
        raise ValueError(f"{what} needs a range (low, high) with {least} <= low <= high <= {most}, not {value!r}.")
    return value[0], value[1]


def spread(value: Any, what: str, center: float, least: float = -np.inf, most: float = np.inf) -> tuple[float, float]:
    """A range, or one number for how far it reaches on both sides of `center`."""
    if isinstance(value, numbers.Real):
        if value < 0:
            raise ValueError(f"{what} needs a number of 0 or more, or a range (low, high), not {value}.")
        value = max(center - float(value), least), center + float(value)
    return interval(value, what, least, most)


def probability(value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"prob is from 0 to 1, not {value!r}.")
    return value
