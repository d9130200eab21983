"""Layers that pad, resize or rearrange. The functions that they call say what the arguments mean."""

from __future__ import annotations

from typing import Any, ClassVar

from ...core.tensor import Tensor
from ...ops import spatial
from ...ops.keywords import keywords
from .._layer import Layer
from ._layouts import with_layout

__all__ = [
    "ChannelShuffle",
    "Pad1D",
    "Pad2D",
    "Pad3D",
    "PixelShuffle",
    "PixelUnshuffle",
    "Unfold",
    "Upsample",
    "UpsamplingBilinear2D",
    "UpsamplingNearest2D",
    "ZeroPad2D",
]


class _Pad(Layer):
    _rank: ClassVar[int]

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.padding = padding if isinstance(padding, Tensor | list | tuple) else [padding] * (2 * self._rank)
        self._mode, self.value, self._data_format, self._name = mode, value, data_format, name

    @keywords(input="x")
    def forward(self, x: Tensor) -> Tensor:
        return spatial.pad(x, self.padding, self._mode, self.value, self._data_format, name=self._name)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, mode={self._mode}, value={self.value}, data_format={self._data_format}"


class Pad1D(_Pad):
    """Pads sequences by one width, or by [left, right]."""

    _rank = 1
    __init__ = with_layout(_Pad.__init__, "NCL")


class Pad2D(_Pad):
    """Pads images by one width, or by [left, right, top, bottom]."""

    _rank = 2


class Pad3D(_Pad):
    """Pads volumes by one width, or by [left, right, top, bottom, front, back]."""

    _rank = 3
    __init__ = with_layout(_Pad.__init__, "NCDHW")


class ZeroPad2D(Pad2D):
    """`Pad2D` with zeros."""

    def __init__(self, padding: Any, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, data_format=data_format, name=name)


class Upsample(Layer):
    """Resizes with `functional.interpolate`, to a larger size or a smaller one."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode.lower()
        self.align_corners, self.align_mode, self.data_format = align_corners, align_mode, data_format
        self.recompute_scale_factor, self.name = recompute_scale_factor, name

    def forward(self, x: Tensor) -> Tensor:
        grid = self.size, self.scale_factor, self.mode, self.align_corners, self.align_mode
        return spatial.interpolate(x, *grid, self.data_format, self.recompute_scale_factor, False, self.name)

    def extra_repr(self) -> str:
        target = f"size={self.size}" if self.scale_factor is None else f"scale_factor={self.scale_factor}"
        alignment = f"align_corners={self.align_corners}, align_mode={self.align_mode}"
        return f"{target}, mode={self.mode}, {alignment}, data_format={self.data_format}"


class UpsamplingNearest2D(Upsample):
    """`Upsample` of images by repeating pixels."""

    def __init__(
        self, size: Any = None, scale_factor: Any = None, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(size, scale_factor, data_format=data_format, name=name)


class UpsamplingBilinear2D(Upsample):
    """`Upsample` of images, bilinear and with the corners aligned."""

    def __init__(
        self, size: Any = None, scale_factor: Any = None, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True, data_format=data_format, name=name)


class _Shuffle(Layer):
    def __init__(self, data_format: str, name: str | None) -> None:
        super().__init__()
        self._data_format, self._name = data_format, name


class PixelShuffle(_Shuffle):
    """Trades channels for a larger image."""

    def __init__(self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(data_format, name)
        self._upscale_factor = upscale_factor

    def forward(self, x: Tensor) -> Tensor:
        return spatial.pixel_shuffle(x, self._upscale_factor, self._data_format, self._name)

    def extra_repr(self) -> str:
        return f"upscale_factor={self._upscale_factor}"


class PixelUnshuffle(_Shuffle):
    """The inverse of `PixelShuffle`."""

    def __init__(self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(data_format, name)
        self._downscale_factor = downscale_factor

    def forward(self, x: Tensor) -> Tensor:
        return spatial.pixel_unshuffle(x, self._downscale_factor, self._data_format, self._name)

    def extra_repr(self) -> str:
        return f"downscale_factor={self._downscale_factor}"


class ChannelShuffle(_Shuffle):
    """Interleaves the channels of equal groups."""

    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(data_format, name)
        self._groups = groups

    def forward(self, x: Tensor) -> Tensor:
        return spatial.channel_shuffle(x, self._groups, self._data_format, self._name)

    def extra_repr(self) -> str:
        return f"groups={self._groups}"


class Unfold(Layer):
    """Turns each window of an image into a column. Mind the order: `functional.unfold` takes the strides first."""

    def __init__(
        self, kernel_sizes: Any, dilations: Any = 1, paddings: Any = 0, strides: Any = 1, name: str | None = None
    ) -> None:
        super().__init__()
        self.kernel_sizes, self.dilations, self.paddings, self.strides = kernel_sizes, dilations, paddings, strides
        self.name = name

    def forward(self, input: Tensor) -> Tensor:
        return spatial.unfold(input, self.kernel_sizes, self.strides, self.paddings, self.dilations, self.name)

    def extra_repr(self) -> str:
        window = f"kernel_size={self.kernel_sizes}, dilation={self.dilations}"
        return f"{window}, padding={self.paddings}, stride={self.strides}"
