"""Layers that normalise. Their parameters stay in float32 under `amp.decorate`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ...core.dtypes import DTypeLike, as_dtype, float32, is_half
from ...core.place import Place
from ...core.tensor import Tensor, require_tensor
from ...ops.keywords import keywords
from ...ops.spatial import batch_norm, group_norm, instance_norm, layer_norm
from ...ops.spatial._arguments import ANY_LAYOUT, is_channels_last
from ...ops.specs import as_ints
from .. import functional
from .._layer import Layer
from .._parameter import AttrLike, ParamAttr
from ..initializer import Constant
from ._layouts import with_layout

__all__ = [
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "BatchNorm3D",
    "GroupNorm",
    "InstanceNorm1D",
    "InstanceNorm2D",
    "InstanceNorm3D",
    "LayerNorm",
]


class _Norm(Layer):
    _keeps_float32 = True
    _ndims: ClassVar[Sequence[int]]  # The numbers of axes that `_checked` lets an input have.

    def _affine(
        self, count: int, weight_attr: AttrLike, bias_attr: AttrLike, device: Place | str | None = None
    ) -> tuple[Any, Any]:
        self._weight_attr, self._bias_attr = weight_attr, bias_attr
        return (
            self.create_parameter([count], weight_attr, default_initializer=Constant(1), device=device),
            self.create_parameter([count], bias_attr, is_bias=True, device=device),
        )

    def _checked(self, x: Tensor) -> Tensor:
        if require_tensor(x, type(self).__name__).ndim not in self._ndims:
            wanted = " or ".join(map(str, self._ndims))
            raise ValueError(f"{type(self).__name__} needs an input with {wanted} axes, but got {x._spec()}.")
        return x


class LayerNorm(_Norm):
    """Standardises over the last axes. Its weight and bias are flat, however many those are."""

    @keywords(eps="epsilon")
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Place | str | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=as_dtype(dtype))
        self._normalized_shape, self._epsilon, self._name = list(as_ints(normalized_shape)), epsilon, name
        self.weight, self.bias = self._affine(
            math.prod(self._normalized_shape),
            weight_attr if elementwise_affine else False,
            bias_attr if elementwise_affine and bias else False,
            device,
        )

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon, self._name)

    def extra_repr(self) -> str:
        return f"normalized_shape={self._normalized_shape}, epsilon={self._epsilon}"


class GroupNorm(_Norm):
    """Standardises each sample's groups of channels. A parameter whose learning rate is 0 takes no gradient."""

    @keywords(eps="epsilon")
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        device: Place | str | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=as_dtype(dtype))
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm cannot split {num_channels} channels into {num_groups} equal groups.")
        self._num_groups, self._num_channels, self._epsilon, self._name = num_groups, num_channels, epsilon, name
        self._data_format = "NHWC" if is_channels_last(data_format, ANY_LAYOUT, "GroupNorm") else "NCHW"
        self.weight, self.bias = self._affine(
            num_channels, weight_attr if affine else False, bias_attr if affine else False, device
        )
        for parameter in self.parameters():
            if parameter.optimize_attr["learning_rate"] == 0:
                parameter.stop_gradient = True

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format, self._name)

    def extra_repr(self) -> str:
        return f"num_groups={self._num_groups}, num_channels={self._num_channels}, epsilon={self._epsilon}"


class _InstanceNorm(_Norm):
    """As in Paddle, it keeps no running statistics for `momentum` to move."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        is_channels_last(data_format, ANY_LAYOUT, type(self).__name__)
        self._num_features, self._epsilon, self._momentum = num_features, epsilon, momentum
        self._data_format, self._name = data_format, name
        self.scale, self.bias = self._affine(num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        x, layout = self._checked(input), self._data_format
        return instance_norm(
            x, None, None, self.scale, self.bias, eps=self._epsilon, data_format=layout, name=self._name
        )

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class InstanceNorm1D(_InstanceNorm):
    """Standardises each channel of each sequence."""

    _ndims = (2, 3)
    __init__ = with_layout(_InstanceNorm.__init__, "NCL")


class InstanceNorm2D(_InstanceNorm):
    """Standardises each channel of each image."""

    _ndims = (4,)


class InstanceNorm3D(_InstanceNorm):
    """Standardises each channel of each volume."""

    _ndims = (5,)
    __init__ = with_layout(_InstanceNorm.__init__, "NCDHW")


class _TrackingNorm(_Norm):
    """Has running statistics, which are parameters that no optimizer trains."""

    def __init__(self, dtype: DTypeLike | None, momentum: float, epsilon: float, use_global_stats: bool | None) -> None:
        super().__init__(dtype=float32 if is_half(as_dtype(dtype)) else as_dtype(dtype))
        self._momentum, self._epsilon, self._use_global_stats = momentum, epsilon, use_global_stats

    def _statistic(self, count: int, start: float, name: str | None) -> Any:
        statistic = self.create_parameter([count], ParamAttr(name, Constant(start), trainable=False))
        statistic._is_running_statistic = True
        return statistic

    def _normalize(self, x: Tensor, data_format: str, use_global_stats: bool | None) -> Tensor:
        parameters = self._mean, self._variance, self.weight, self.bias
        return batch_norm(x, *parameters, self.training, self._momentum, self._epsilon, data_format, use_global_stats)


class _BatchNorm(_TrackingNorm):
    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(None, momentum, epsilon, use_global_stats)
        is_channels_last(data_format, ANY_LAYOUT, type(self).__name__)
        self._num_features, self._data_format, self._name = num_features, data_format, name
        self.weight, self.bias = self._affine(num_features, weight_attr, bias_attr)
        self._mean = self._statistic(num_features, 0, name and f"{name}_mean")
        self._variance = self._statistic(num_features, 1, name and f"{name}_variance")

    def forward(self, input: Tensor) -> Tensor:
        return self._normalize(self._checked(input), self._data_format, self._use_global_stats)

    def extra_repr(self) -> str:
        layout = "" if self._data_format == "NCHW" else f", data_format={self._data_format}"
        return f"num_features={self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}{layout}"


class BatchNorm1D(_BatchNorm):
    """Batch normalisation of rows or sequences. See `functional.batch_norm`."""

    _ndims = (2, 3)
    __init__ = with_layout(_BatchNorm.__init__, "NCL")


class BatchNorm2D(_BatchNorm):
    """Batch normalisation of images. See `functional.batch_norm`."""

    _ndims = (4,)


class BatchNorm3D(_BatchNorm):
    """Batch normalisation of volumes. See `functional.batch_norm`."""

    _ndims = (5,)
    __init__ = with_layout(_BatchNorm.__init__, "NCDHW")


def _activation(name: str) -> Callable[[Tensor], Tensor]:
    if name == "hard_sigmoid":  # Under its older name it has an older slope.
        return functools.partial(functional.hardsigmoid, slope=0.2)
    function = "hardswish" if name == "hard_swish" else name
    if function not in functional.__all__:
        raise ValueError(f"BatchNorm has no activation {name!r}. Name one of nn.functional, such as 'relu'.")
    return getattr(functional, function)


class BatchNorm(_TrackingNorm):
    """The older batch normalisation, for any number of axes, followed by the function that `act` names.

    With `trainable_statistics` it uses and tracks the batch's statistics in eval mode too. `in_place` is a hint
    about memory, and `do_model_average_for_mean_and_var` only marks the statistics: neither changes a result.
    """

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__(dtype, momentum, epsilon, use_global_stats)
        is_channels_last(data_layout, ANY_LAYOUT, "BatchNorm")
        if act is not None:
            _activation(act)
        self._act, self._param_attr, self._data_layout, self._in_place = act, param_attr, data_layout, in_place
        self._is_test, self._trainable_statistics, self.training = is_test, trainable_statistics, not is_test
        self.weight, self.bias = self._affine(num_channels, param_attr, bias_attr)
        self._mean = self._statistic(num_channels, 0, moving_mean_name)
        self._variance = self._statistic(num_channels, 1, moving_variance_name)
        self._mean.do_model_average = self._variance.do_model_average = do_model_average_for_mean_and_var

    def forward(self, input: Tensor) -> Tensor:
        is_frozen = self._use_global_stats or not (self.training or self._trainable_statistics)
        result = self._normalize(input, self._data_layout, is_frozen)
        return result if self._act is None else _activation(self._act)(result)
