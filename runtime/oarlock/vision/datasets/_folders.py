"""Datasets of the files under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from ...io import Dataset
from ._download import PathLike
from ._images import load_rgb

_IMAGE_EXTENSIONS = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


class _Folder(Dataset):
    samples: list[Any]

    def __init__(
        self,
        root: PathLike,
        loader: Callable[[str], Any] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Callable[[Any], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        self.root, self.loader, self.transform = root, loader or load_rgb, transform
        self.extensions = _IMAGE_EXTENSIONS if extensions is None and is_valid_file is None else extensions
        endings = [self.extensions] if isinstance(self.extensions, str) else self.extensions
        lowered = "" if endings is None else tuple(ending.lower() for ending in endings)

        def files_under(folder: str) -> list[str]:
            walk = sorted(os.walk(folder, followlinks=True))
            paths = (os.path.join(parent, name) for parent, _, names in walk for name in sorted(names))
            return list(filter(is_valid_file, (path for path in paths if path.lower().endswith(lowered))))

        top = os.path.expanduser(root)
        if not os.path.isdir(top):
            raise FileNotFoundError(f"{type(self).__name__} needs a folder, and {top} is none.")
        self._find_samples(top, files_under)
        if not self.samples:
            raise RuntimeError(
                f"{type(self).__name__} found no samples in {top}, with extensions={self.extensions} and "
                f"is_valid_file={is_valid_file}. DatasetFolder needs a subfolder for each class; ImageFolder does not."
            )

    def _find_samples(self, top: str, files_under: Callable[[str], list[str]]) -> None:
        raise NotImplementedError

    def _load(self, path: str) -> Any:
        sample = self.loader(path)
        return sample if self.transform is None else self.transform(sample)

    def __len__(self) -> int:
        return len(self.samples)


class DatasetFolder(_Folder):
    """A sample is (image, class) for each file under `root/<class name>/`. Classes are numbered in sorted order.

    A file must have one of `extensions` and pass `is_valid_file`. Given neither, the usual images count.
    `loader` turns a path into a sample, by default an RGB image.
    """

    def _find_samples(self, top: str, files_under: Callable[[str], list[str]]) -> None:
        self.classes = sorted(name for name in os.listdir(top) if os.path.isdir(os.path.join(top, name)))
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        self.samples = [
            (path, number)
            for name, number in self.class_to_idx.items()
            for path in files_under(os.path.join(top, name))
        ]
        self.targets = [number for _, number in self.samples]

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, number = self.samples[index]
        return self._load(path), number


class ImageFolder(_Folder):
    """A sample is [image] for each file under `root`, with no label. The arguments are DatasetFolder's."""

    def _find_samples(self, top: str, files_under: Callable[[str], list[str]]) -> None:
        self.samples = files_under(top)

    def __getitem__(self, index: int) -> list[Any]:
        return [self._load(self.samples[index])]
