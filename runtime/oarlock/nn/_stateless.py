"""Layers without parameters: each calls one function with the options that it was given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.tensor import Tensor
from ..ops import activations, elementwise, losses, shapes
from ._layer import Layer


class _Stateless(Layer):
    """Keeps the options as attributes, so that a script may change them."""

    def __init__(self, function: Callable[..., Tensor], **options: Any) -> None:
        super().__init__()
        self._function, self._option_names = function, tuple(options)
        vars(self).update(options)

    def _options(self) -> dict[str, Any]:
        attributes = vars(self)
        return {name: attributes[name] for name in self._option_names}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._options().items() if value is not None)


class _OfOneTensor(_Stateless):
    def forward(self, x: Tensor) -> Tensor:
        return self._function(x, **self._options())


class _Loss(_Stateless):
    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return self._function(input, label, **self._options())


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer's class."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(_OfOneTensor):
    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__(shapes.flatten, start_axis=start_axis, stop_axis=stop_axis)


class Dropout(_Stateless):
    """Active in training mode only. Its masks differ between ranks."""

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: Any = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__(activations.dropout, p=p, inplace=inplace, axis=axis, mode=mode, name=name)

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, training=self.training, **self._options())


class ReLU(_OfOneTensor):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.relu, name=name)


class ReLU6(_OfOneTensor):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.relu6, name=name)


class LeakyReLU(_OfOneTensor):
    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(activations.leaky_relu, negative_slope=negative_slope, name=name)


class ELU(_OfOneTensor):
    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(activations.elu, alpha=alpha, name=name)


class GELU(_OfOneTensor):
    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(activations.gelu, approximate=approximate, name=name)


class Silu(_OfOneTensor):
    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(activations.silu, name=name)


class Sigmoid(_OfOneTensor):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.sigmoid, name=name)


class LogSigmoid(_OfOneTensor):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(activations.log_sigmoid, name=name)


class Tanh(_OfOneTensor):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(elementwise.tanh, name=name)


class Softplus(_OfOneTensor):
    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(activations.softplus, beta=beta, threshold=threshold, name=name)


class Softmax(_OfOneTensor):
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(activations.softmax, axis=axis, name=name)


class LogSoftmax(_OfOneTensor):
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(activations.log_softmax, axis=axis, name=name)


class CrossEntropyLoss(_Loss):
    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            losses.cross_entropy,
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            soft_label=soft_label,
            axis=axis,
            use_softmax=use_softmax,
            label_smoothing=label_smoothing,
            name=name,
        )


class NLLLoss(_Loss):
    def __init__(
        self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(losses.nll_loss, weight=weight, ignore_index=ignore_index, reduction=reduction, name=name)


class MSELoss(_Loss):
    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(losses.mse_loss, reduction=reduction)


class L1Loss(_Loss):
    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(losses.l1_loss, reduction=reduction, name=name)


class SmoothL1Loss(_Loss):
    def __init__(
        self, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True, name: str | None = None
    ) -> None:
        super().__init__(losses.smooth_l1_loss, reduction=reduction, delta=delta, is_huber=is_huber, name=name)


class BCELoss(_Loss):
    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(losses.binary_cross_entropy, weight=weight, reduction=reduction, name=name)


class BCEWithLogitsLoss(_Loss):
    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            losses.binary_cross_entropy_with_logits,
            weight=weight,
            reduction=reduction,
            pos_weight=pos_weight,
            name=name,
        )
