"""Convolution layers. `functional.conv2d` and its relatives say what the arguments mean."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

from ...core.dtypes import DTypeLike
from ...core.place import Place
from ...core.tensor import Tensor
from ...ops import spatial
from ...ops.keywords import keywords
from ...ops.spatial._arguments import LAYOUTS, as_margins, is_channels_last, per_axis
from .._layer import Layer
from .._parameter import AttrLike, Fill
from ..initializer import Normal
from ._layouts import with_layout

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]


class _ConvNd(Layer):
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]
    _padding_mode = "zeros"
    output_padding: Any = 0

    def _describe(self, channels: tuple[int, int], groups: int, data_format: str, padding: Any, **window: Any) -> None:
        caller, rank = type(self).__name__, self._rank
        self._in_channels, self._out_channels, self._groups = per_axis([*channels, groups], 3, "channels", caller, 0)
        if not self._groups or self._in_channels % self._groups or self._out_channels % self._groups:
            raise ValueError(f"{caller} needs groups that divide both counts of channels {channels}, not {groups}.")
        # Paddle's layers take any rank's name for a layout.
        is_last = is_channels_last(data_format, [name for pair in LAYOUTS.values() for name in pair], caller)
        self._data_format, self._channel_dim = LAYOUTS[rank][is_last], rank + 1 if is_last else 1
        as_margins(padding, rank, self._data_format, caller)
        self._padding = padding
        self._kernel_size, self._stride, self._dilation = (
            list(per_axis(window[key], rank, key, caller)) for key in ("kernel_size", "stride", "dilation")
        )

    def _create_parameters(
        self,
        rows: int,
        columns: int,
        weight_attr: AttrLike,
        bias_attr: AttrLike,
        fill: Fill | None,
        device: Place | str | None,
    ) -> None:
        if weight_attr is False:
            raise ValueError(f"{type(self).__name__} needs a weight. To freeze it, pass ParamAttr(trainable=False).")
        self._param_attr, self._bias_attr = weight_attr, bias_attr
        shape = [rows, columns // self._groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=fill, device=device)
        self.bias = self.create_parameter([self._out_channels], bias_attr, is_bias=True, device=device)

    def _apply_function(self, x: Tensor, padding: Any, **more: Any) -> Tensor:
        return type(self)._function(
            x,
            self.weight,
            self.bias,
            self._stride,
            padding,
            dilation=self._dilation,
            groups=self._groups,
            data_format=self._data_format,
            **more,
        )

    def extra_repr(self) -> str:
        ones = [1] * self._rank
        settings = [
            ("kernel_size", self._kernel_size, None),
            ("stride", self._stride, ones),
            ("padding", self._padding, 0),
            ("padding_mode", self._padding_mode, "zeros"),
            ("output_padding", self.output_padding, 0),
            ("dilation", self._dilation, ones),
            ("groups", self._groups, 1),
            ("data_format", self._data_format, None),
        ]
        shown = "".join(f", {key}={value}" for key, value, usual in settings if value != usual)
        return f"{self._in_channels}, {self._out_channels}{shown}"


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Place | str | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(dtype=dtype)
        window = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
        self._describe((in_channels, out_channels), groups, data_format, padding, **window)
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"There is no padding_mode {padding_mode!r}. Use one of: {', '.join(_PADDING_MODES)}.")
        if padding_mode != "zeros" and isinstance(padding, str):
            raise ValueError(f"padding_mode={padding_mode!r} needs the padding as numbers, not as {padding!r}.")
        self._padding_mode = padding_mode
        # Paddle counts all input channels here, whatever `groups` is.
        fill = Normal(0, math.sqrt(2 / max(self._in_channels * math.prod(self._kernel_size), 1)))
        bias_attr = bias_attr if bias else False
        self._create_parameters(self._out_channels, self._in_channels, weight_attr, bias_attr, fill, device)

    @keywords(input="x")
    def forward(self, x: Tensor) -> Tensor:
        if self._padding_mode == "zeros":
            return self._apply_function(x, self._padding)
        margins = as_margins(self._padding, self._rank, self._data_format, type(self).__name__) or ()
        widths = [width for pair in reversed(margins) for width in pair]
        return self._apply_function(spatial.pad(x, widths, self._padding_mode, data_format=self._data_format), 0)


class Conv1D(_Conv):
    """Convolves sequences. `bias_attr=False` drops the bias."""

    _rank, _function = 1, spatial.conv1d
    __init__ = with_layout(_Conv.__init__, "NCL")


class Conv2D(_Conv):
    """Convolves images. `bias_attr=False` drops the bias."""

    _rank, _function = 2, spatial.conv2d


class Conv3D(_Conv):
    """Convolves volumes. `bias_attr=False` drops the bias."""

    _rank, _function = 3, spatial.conv3d
    __init__ = with_layout(_Conv.__init__, "NCDHW")


class _ConvTranspose(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        window = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
        self._describe((in_channels, out_channels), groups, data_format, padding, **window)
        self.output_padding = output_padding
        self._create_parameters(self._in_channels, self._out_channels, weight_attr, bias_attr, None, None)

    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        """`output_size` takes the place of `output_padding`."""
        extra = self.output_padding if output_size is None else 0
        return self._apply_function(x, self._padding, output_padding=extra, output_size=output_size)


class Conv1DTranspose(_ConvTranspose):
    """The adjoint of `Conv1D`. As in Paddle, it alone takes `groups` before `dilation`."""

    _rank, _function = 1, spatial.conv1d_transpose

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        window = kernel_size, stride, padding, output_padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, weight_attr, bias_attr, data_format)


class Conv2DTranspose(_ConvTranspose):
    """The adjoint of `Conv2D`, which enlarges images by the stride."""

    _rank, _function = 2, spatial.conv2d_transpose


class Conv3DTranspose(_ConvTranspose):
    """The adjoint of `Conv3D`."""

    _rank, _function = 3, spatial.conv3d_transpose
    __init__ = with_layout(_ConvTranspose.__init__, "NCDHW")
