"""The UCI handwritten digits, which ship with the package."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ...io import Dataset

_TABLE = os.path.join(os.path.dirname(__file__), "digits.csv.gz")
_FULL_INK = 16


class Digits(Dataset):
    """1,797 handwritten digits of 8 x 8 pixels. Every fifth row is in "test", and the rest in "train".

    A sample is 64 float32 pixels from 0 to 1, passed through `transform`, and an int64 label.

    The data is from "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), UCI
    Machine Learning Repository, under the Creative Commons Attribution 4.0 licence.
    """

    def __init__(self, mode: str = "train", transform: Callable[[np.ndarray], Any] | None = None) -> None:
        if mode not in ("train", "test"):
            raise ValueError(f"Digits' mode is 'train' or 'test', not {mode!r}.")
        table = np.loadtxt(_TABLE, np.int64, delimiter=",")
        rows = table[(np.arange(len(table)) % 5 == 4) == (mode == "test")]
        self.mode, self.transform = mode, transform
        self.images, self.labels = (rows[:, :-1] / _FULL_INK).astype(np.float32), rows[:, -1].copy()

    def __getitem__(self, index: int) -> tuple[Any, np.int64]:
        image = self.images[index].copy()
        return image if self.transform is None else self.transform(image), self.labels[index]

    def __len__(self) -> int:
        return len(self.labels)
