"""Pooling layers. The functions of the same names say what the arguments mean."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ...core.tensor import Tensor
from ...ops import spatial
from ...ops.keywords import keywords
from .._layer import Layer
from .._stateless import alias_of
from ._layouts import with_layout

__all__ = [
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool2D",
    "AdaptiveAvgPool3D",
    "AdaptiveMaxPool1D",
    "AdaptiveMaxPool2D",
    "AdaptiveMaxPool3D",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
]


class _Pool(Layer):
    _function: ClassVar[Callable[..., Any]]
    ksize = alias_of("kernel_size")

    def __init__(self, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, name: str | None) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.name = ceil_mode, name

    def _pool(self, x: Tensor, **more: Any) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return type(self)._function(x, *window, ceil_mode=self.ceil_mode, name=self.name, **more)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class MaxPool1D(_Pool):
    """The largest value in each window of a sequence."""

    _function = spatial.max_pool1d

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.return_mask = return_mask

    def forward(self, input: Tensor) -> Any:
        return self._pool(input, return_mask=self.return_mask)


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.return_mask, self.data_format = return_mask, data_format

    def forward(self, x: Tensor) -> Any:
        return self._pool(x, return_mask=self.return_mask, data_format=self.data_format)


class MaxPool2D(_MaxPool):
    """The largest value in each window of an image."""

    _function = spatial.max_pool2d


class MaxPool3D(_MaxPool):
    """The largest value in each window of a volume."""

    _function = spatial.max_pool3d
    __init__ = with_layout(_MaxPool.__init__, "NCDHW")


class AvgPool1D(_Pool):
    """The average of each window of a sequence."""

    _function = spatial.avg_pool1d

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.exclusive = exclusive

    def forward(self, x: Tensor) -> Tensor:
        return self._pool(x, exclusive=self.exclusive)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, name)
        self.exclusive, self.divisor, self.data_format = exclusive, divisor_override, data_format

    def forward(self, x: Tensor) -> Tensor:
        return self._pool(x, exclusive=self.exclusive, divisor_override=self.divisor, data_format=self.data_format)


class AvgPool2D(_AvgPool):
    """The average of each window of an image."""

    _function = spatial.avg_pool2d


class AvgPool3D(_AvgPool):
    """The average of each window of a volume."""

    _function = spatial.avg_pool3d
    __init__ = with_layout(_AvgPool.__init__, "NCDHW")


class _AdaptivePool(Layer):
    _function: ClassVar[Callable[..., Any]]
    _output_size, _name = alias_of("output_size"), alias_of("name")

    def __init__(self, output_size: Any, name: str | None = None) -> None:
        super().__init__()
        self.output_size, self.name = output_size, name

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


class AdaptiveAvgPool1D(_AdaptivePool):
    """Averages a sequence of any length down to `output_size`."""

    def forward(self, input: Tensor) -> Tensor:
        return spatial.adaptive_avg_pool1d(input, self.output_size, self.name)


class _AdaptiveAvgPool(_AdaptivePool):
    def __init__(self, output_size: Any, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(output_size, name)
        self._data_format = data_format

    @keywords(input="x")
    def forward(self, x: Tensor) -> Tensor:
        return type(self)._function(x, self.output_size, self._data_format, self.name)


class AdaptiveAvgPool2D(_AdaptiveAvgPool):
    """Averages an image of any size down to `output_size`."""

    _function = spatial.adaptive_avg_pool2d


class AdaptiveAvgPool3D(_AdaptiveAvgPool):
    """Averages a volume of any size down to `output_size`."""

    _function = spatial.adaptive_avg_pool3d
    __init__ = with_layout(_AdaptiveAvgPool.__init__, "NCDHW")


class _AdaptiveMaxPool(_AdaptivePool):
    _return_mask = return_indices = alias_of("return_mask")

    @keywords(return_indices="return_mask")
    def __init__(self, output_size: Any, return_mask: bool = False, name: str | None = None) -> None:
        super().__init__(output_size, name)
        self.return_mask = return_mask

    @keywords(input="x")
    def forward(self, x: Tensor) -> Any:
        return type(self)._function(x, self.output_size, self.return_mask, self.name)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, return_mask={self.return_mask}"


class AdaptiveMaxPool1D(_AdaptiveMaxPool):
    """The largest values of `output_size` windows that cover a sequence."""

    _function = spatial.adaptive_max_pool1d


class AdaptiveMaxPool2D(_AdaptiveMaxPool):
    """The largest values of `output_size` windows that cover an image."""

    _function = spatial.adaptive_max_pool2d


class AdaptiveMaxPool3D(_AdaptiveMaxPool):
    """The largest values of `output_size` windows that cover a volume."""

    _function = spatial.adaptive_max_pool3d
