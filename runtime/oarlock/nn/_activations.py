"""Activations as layers. `functional` describes each."""

from __future__ import annotations

from typing import Any

from ..core.tensor import Tensor
from ..ops import activations, elementwise, rectifiers
from ..ops.keywords import keywords
from ..ops.rectifiers import SELU_ALPHA, SELU_SCALE
from ._layer import Layer
from ._parameter import AttrLike
from ._stateless import Stateless, alias_of, described
from .initializer import Constant


class _Activation(Stateless):
    def forward(self, x: Tensor) -> Any:
        return self._function(x, *self._options())


class ReLU(_Activation):
    """max(x, 0)."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.relu, _name=name)

    def forward(self, x: Tensor) -> Any:
        return activations.relu(x, self._name)


class PReLU(Layer):
    """A leaky ReLU that learns its slope: one, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_parameters, self._init, self._data_format, self._name = num_parameters, init, data_format, name
        self._weight = self.create_parameter([num_parameters], weight_attr, default_initializer=Constant(init))

    def forward(self, x: Tensor) -> Tensor:
        return rectifiers.prelu(x, self._weight, self._data_format, self._name)

    def extra_repr(self) -> str:
        slopes = described(num_parameters=self._num_parameters, data_format=self._data_format, init=self._init)
        return f"{slopes}, {described(dtype=self._dtype, name=self._name)}"


class _TakingInput(_Activation):
    @keywords(input="x")
    def forward(self, x: Tensor) -> Any:
        return super().forward(x)


class GLU(_TakingInput):
    """Halves `axis`, and multiplies the first half by the sigmoid of the second."""

    dim = alias_of("_axis")

    @keywords(dim="axis")
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(activations.glu, _axis=axis, _name=name)


class Hardshrink(_TakingInput):
    """`x`, and 0 where it is nearer to 0 than the threshold."""

    lambd = alias_of("_threshold")

    @keywords(lambd="threshold")
    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(rectifiers.hardshrink, _threshold=threshold, _name=name)


class Softshrink(_TakingInput):
    """`x`, moved towards 0 by the threshold, but not past it."""

    lambd = alias_of("_threshold")

    @keywords(lambd="threshold")
    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(rectifiers.softshrink, _threshold=threshold, _name=name)


class Tanhshrink(_Activation):
    """x - tanh(x)."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.tanhshrink, _name=name)


class ThresholdedReLU(_Activation):
    """`x` above the threshold, and `value` elsewhere."""

    def __init__(self, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> None:
        super().__init__(rectifiers.thresholded_relu, _threshold=threshold, _value=value, _name=name)


class Hardsigmoid(Stateless):
    """x / 6 + 0.5, limited to the range from 0 to 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(rectifiers.hardsigmoid, name=name)

    def forward(self, x: Tensor) -> Any:
        return self._function(x, name=self.name)


class _AlongAxis(Stateless):
    def forward(self, x: Tensor) -> Any:
        return self._function(x, self._axis, None, self._name)


class Softmax(_AlongAxis):
    """exp(x), scaled to sum to 1 along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(activations.softmax, _axis=axis, _name=name)


class LogSoftmax(_AlongAxis):
    """The logarithm of `Softmax`, without overflow."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(activations.log_softmax, _axis=axis, _name=name)


class ReLU6(_Activation):
    """`x`, limited to the range from 0 to 6."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(rectifiers.relu6, _name=name)


class LeakyReLU(_Activation):
    """`x`, times the slope where it is negative."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(rectifiers.leaky_relu, _negative_slope=negative_slope, _name=name)


class ELU(_Activation):
    """`x` above 0, and alpha * (exp(x) - 1) elsewhere."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(rectifiers.elu, _alpha=alpha, _name=name)


class SELU(_Activation):
    """`ELU`, times `scale`."""

    def __init__(self, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA, name: str | None = None) -> None:
        super().__init__(rectifiers.selu, _scale=scale, _alpha=alpha, _name=name)


class CELU(_Activation):
    """`x` above 0, and alpha * (exp(x / alpha) - 1) elsewhere."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(rectifiers.celu, _alpha=alpha, _name=name)


class Hardtanh(_Activation):
    """`x`, limited to the range from `min` to `max`."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(rectifiers.hardtanh, _min=min, _max=max, _name=name)


class Hardswish(_Activation):
    """x * relu6(x + 3) / 6."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(rectifiers.hardswish, _name=name)


class GELU(_Activation):
    """x times the normal distribution function, or with `approximate` its tanh form."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(activations.gelu, _approximate=approximate, _name=name)


class Silu(_Activation):
    """x * sigmoid(x)."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__(activations.silu, _inplace=inplace, _name=name)


class Swish(_Activation):
    """x * sigmoid(x), as `Silu`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.swish, _name=name)


class Mish(_Activation):
    """x * tanh(softplus(x))."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.mish, _name=name)


class Sigmoid(_Activation):
    """1 / (1 + exp(-x))."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.sigmoid, name=name)


class LogSigmoid(_Activation):
    """log(sigmoid(x)), without overflow."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.log_sigmoid, _name=name)


class Tanh(_Activation):
    """The hyperbolic tangent."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(elementwise.tanh, _name=rectifiers.as_name(name))


class Softplus(_Activation):
    """log(1 + exp(beta * x)) / beta, and `x` itself where beta * x passes the threshold."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(activations.softplus, _beta=beta, _threshold=threshold, _name=name)


class Softsign(_Activation):
    """x / (1 + abs(x))."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.softsign, _name=name)
