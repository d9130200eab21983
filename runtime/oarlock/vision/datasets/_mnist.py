"""MNIST and its look-alikes, from their IDX files."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ._download import PathLike, locate
from ._images import LabelledImages

_UNSIGNED_BYTES = 0x800  # An IDX file starts with this plus its number of axes.


def _read_idx(path: str, axes: int, content: str) -> np.ndarray:
    with open(path, "rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            magic, *shape = struct.unpack(f">{axes + 1}I", file.read(4 * axes + 4))
            if magic != _UNSIGNED_BYTES + axes:
                raise ValueError(f"it starts with {magic:#010x}")
            values, size = bytearray(), math.prod(shape)
            while len(values) <= size and (chunk := file.read(1 << 20)):  # The header alone allocates nothing.
                values += chunk
            if len(values) != size:
                raise ValueError(f"its length does not fit its shape {shape}")
        except (EOFError, OSError, ValueError, struct.error, zlib.error) as error:
            raise ValueError(f"{path} is not a whole IDX file of {content}: {error}. Check the path.") from None
    return np.frombuffer(values, np.uint8).reshape(shape)


class MNIST(LabelledImages):
    """Handwritten digits of 28 x 28 grey pixels from 0 to 255, each with an int64 label of shape [1].

    Files that are not given come from the cache, to which `download` may fetch them. The backend "pil" gives
    Pillow's images, and "cv2" gives arrays of the default dtype.
    """

    NAME = "mnist"
    URL_PREFIX = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    TRAIN_IMAGE_URL, TRAIN_IMAGE_MD5 = URL_PREFIX + "train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"
    TRAIN_LABEL_URL, TRAIN_LABEL_MD5 = URL_PREFIX + "train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"
    TEST_IMAGE_URL, TEST_IMAGE_MD5 = URL_PREFIX + "t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"
    TEST_LABEL_URL, TEST_LABEL_MD5 = URL_PREFIX + "t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"

    def __init__(
        self,
        image_path: PathLike | None = None,
        label_path: PathLike | None = None,
        mode: str = "train",
        transform: Callable[[Any], Any] | None = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        if self.mode == "train":
            sources = (self.TRAIN_IMAGE_URL, self.TRAIN_IMAGE_MD5), (self.TRAIN_LABEL_URL, self.TRAIN_LABEL_MD5)
        else:
            sources = (self.TEST_IMAGE_URL, self.TEST_IMAGE_MD5), (self.TEST_LABEL_URL, self.TEST_LABEL_MD5)
        self.image_path = locate(image_path, self.NAME, *sources[0], download)
        self.label_path = locate(label_path, self.NAME, *sources[1], download)
        images, labels = _read_idx(self.image_path, 3, "images"), _read_idx(self.label_path, 1, "labels")
        if len(images) != len(labels):
            raise ValueError(
                f"{self.image_path} has {len(images)} images, but {self.label_path} has {len(labels)} labels. "
                "Pass two files of one split."
            )
        self._shape = images.shape[1:]
        # Scripts read these two as Paddle has them: flat rows of floats, and labels of shape [1].
        self.images = images.reshape(len(images), math.prod(self._shape)).astype(np.float32)
        self.labels = labels.astype(np.int64)[:, None]

    def __getitem__(self, index: int) -> tuple[Any, np.ndarray]:
        return self._presented(self.images[index].reshape(self._shape).copy()), self.labels[index].astype(np.int64)

    def __len__(self) -> int:
        return len(self.labels)


class FashionMNIST(MNIST):
    """Ten kinds of clothing, in MNIST's format and with its arguments."""

    NAME = "fashion-mnist"
    URL_PREFIX = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
    TRAIN_IMAGE_URL, TRAIN_IMAGE_MD5 = URL_PREFIX + "train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"
    TRAIN_LABEL_URL, TRAIN_LABEL_MD5 = URL_PREFIX + "train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"
    TEST_IMAGE_URL, TEST_IMAGE_MD5 = URL_PREFIX + "t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"
    TEST_LABEL_URL, TEST_LABEL_MD5 = URL_PREFIX + "t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"
