"""Building blocks of image models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import nn

__all__ = ["ConvNormActivation"]


class ConvNormActivation(nn.Sequential):
    """A convolution, a normalisation and an activation, of which the last two may be None.

    By default the padding keeps the image's size, and there is a bias only where no normalisation would cancel it.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Callable[..., nn.Layer] | None = nn.BatchNorm2D,
        activation_layer: Callable[..., nn.Layer] | None = nn.ReLU,
        dilation: Any = 1,
        bias: bool | None = None,
    ) -> None:
        margin = ((np.asarray(kernel_size) - 1) // 2 * dilation).tolist() if padding is None else padding
        has_bias = norm_layer is None if bias is None else bias
        super().__init__(
            nn.Conv2D(in_channels, out_channels, kernel_size, stride, margin, dilation, groups, bias_attr=has_bias),
            *([] if norm_layer is None else [norm_layer(out_channels)]),
            *([] if activation_layer is None else [activation_layer()]),
        )
