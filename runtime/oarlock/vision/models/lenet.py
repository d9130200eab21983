"""A small classifier for images of 28 by 28 pixels with one channel."""

from __future__ import annotations

import itertools

from ... import nn
from ...core.tensor import Tensor

__all__ = ["LeNet"]


class LeNet(nn.Layer):
    """With `num_classes` of 0 or less it has no head, and returns features of 16 by 5 by 5."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.num_classes = num_classes
        convolutions = [nn.Conv2D(1, 6, 3, padding=1), nn.Conv2D(6, 16, 5)]
        self.features = nn.Sequential(
            *(part for conv in convolutions for part in (conv, nn.ReLU(), nn.MaxPool2D(2, 2)))
        )
        if num_classes > 0:
            self.fc = nn.Sequential(*(nn.Linear(*pair) for pair in itertools.pairwise([400, 120, 84, num_classes])))

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.features(inputs)
        return self.fc(features.flatten(1)) if self.num_classes > 0 else features
