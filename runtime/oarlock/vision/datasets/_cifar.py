"""CIFAR-10 and CIFAR-100, from their archives of pickles. Nothing is unpacked to disk, and no pickled code runs."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ..._files._arrays import Source
from ..._files._unpickle import unpickle
from ._download import PathLike, locate
from ._images import LabelledImages

_SHAPE = (3, 32, 32)


def _read_batch(data: bytes) -> list[tuple[np.ndarray, int]]:
    batch = unpickle(Source(io.BytesIO(data)))
    batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
    labels = [int(label) for label in batch["labels" if "labels" in batch else "fine_labels"]]
    images = np.asarray(batch["data"]).reshape(len(labels), np.prod(_SHAPE)).astype(np.uint8)
    return list(zip(images, labels, strict=True))


class Cifar10(LabelledImages):
    """Colour photographs of 32 x 32 pixels in ten classes, each with a 0-d int64 label.

    `data_file` is the archive of the Python version. Without it, that comes from the cache, to which `download`
    may fetch it. The backend "pil" gives Pillow's images, and "cv2" gives HWC arrays of the default dtype.
    """

    data_url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    data_md5 = "c58f30108f718f92721af3b95e74349a"
    _MEMBERS: ClassVar[dict[str, str]] = {"train": "data_batch", "test": "test_batch"}

    def __init__(
        self,
        data_file: PathLike | None = None,
        mode: str = "train",
        transform: Callable[[Any], Any] | None = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        self.data_file = locate(data_file, "cifar", self.data_url, self.data_md5, download)
        with open(self.data_file, "rb") as file:
            try:
                self.data = self._read(file)
            except Exception as error:  # A bad pickle can raise nearly anything.
                raise ValueError(
                    f"{self.data_file} is not a whole {type(self).__name__} archive: {error}. "
                    f"Pass a copy of {self.data_url.rpartition('/')[2]}."
                ) from error

    def _read(self, file: io.BufferedReader) -> list[tuple[np.ndarray, int]]:
        prefix, batches = self._MEMBERS[self.mode], {}
        with tarfile.open(fileobj=file) as archive:
            for member in archive:
                is_wanted = member.isfile() and member.name.rpartition("/")[2].startswith(prefix)
                if is_wanted and (content := archive.extractfile(member)):
                    batches[member.name] = _read_batch(content.read())
        if not batches:
            raise ValueError(f"it has no member {prefix}")
        return [sample for name in sorted(batches) for sample in batches[name]]

    def __getitem__(self, index: int) -> tuple[Any, np.ndarray]:
        pixels, label = self.data[index]
        return self._presented(pixels.reshape(_SHAPE).transpose(1, 2, 0).copy()), np.array(label, np.int64)

    def __len__(self) -> int:
        return len(self.data)


class Cifar100(Cifar10):
    """As Cifar10, with a hundred classes."""

    data_url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    data_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    _MEMBERS: ClassVar[dict[str, str]] = {"train": "train", "test": "test"}
