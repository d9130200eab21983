"""What kind of image a dataset gives: Pillow's, or an array as OpenCV's users expect, which needs no OpenCV."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.dtypes import get_default_dtype
from ...io import Dataset
from ._download import PathLike

_backend = "pil"


def _require_backend(backend: str | None) -> str:
    if backend not in (None, "pil", "cv2"):
        raise ValueError(f"The image backend is 'pil' for Pillow's images or 'cv2' for arrays, not {backend!r}.")
    return backend or _backend


def set_image_backend(backend: str) -> None:
    """Choose what datasets give by default: "pil" for Pillow's images, or "cv2" for arrays."""
    global _backend
    _backend = _require_backend(backend)


def get_image_backend() -> str:
    """The kind of image that datasets give by default."""
    return _backend


def image_load(path: PathLike, backend: str | None = None) -> Any:
    """The image in a file. With "cv2" it is an upright array in blue, green, red order, as OpenCV's."""
    from PIL import Image, ImageOps

    if _require_backend(backend) == "pil":
        return Image.open(path)
    with Image.open(path) as image:
        return np.asarray((ImageOps.exif_transpose(image) or image).convert("RGB"))[..., ::-1].copy()


def load_rgb(path: PathLike) -> Any:
    image = image_load(path)
    if isinstance(image, np.ndarray):
        return image[..., ::-1].copy()
    with image:
        return image.convert("RGB")


class LabelledImages(Dataset):
    """Small images that are all held in memory."""

    def __init__(self, mode: str, transform: Callable[[Any], Any] | None, backend: str | None) -> None:
        if str(mode).lower() not in ("train", "test"):
            raise ValueError(f"{type(self).__name__}'s mode is 'train' or 'test', not {mode!r}.")
        self.mode, self.transform, self.backend = mode.lower(), transform, _require_backend(backend)
        self.dtype = get_default_dtype()

    def _presented(self, pixels: np.ndarray) -> Any:
        """As the backend's kind of image, and transformed. `pixels` must be a copy, for a transform to write to."""
        image: Any = pixels
        if self.backend == "pil":
            from PIL import Image

            image = Image.fromarray(pixels.astype(np.uint8, copy=False))
        if self.transform is not None:
            image = self.transform(image)
        return image if self.backend == "pil" else image.astype(self.dtype)
