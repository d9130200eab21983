"""Layers without parameters: each calls one function with the options that it was given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.tensor import Tensor
from ..ops import distances, dropout, shapes
from ..ops.keywords import keywords
from ._layer import Layer


class Stateless(Layer):
    """Keeps the options as attributes under Paddle's names for them, so that a script may read and change them.

    They are given in the order of the function's parameters, and passed by position.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__()
        self._function, self._option_names = function, tuple(options)
        for name, value in options.items():
            setattr(self, name, value)

    def _options(self) -> list[Any]:
        return [getattr(self, name) for name in self._option_names]

    def extra_repr(self) -> str:
        options = {name.lstrip("_"): getattr(self, name) for name in self._option_names}
        return described(**options)


def described(**options: Any) -> str:
    return ", ".join(f"{key}={value}" for key, value in options.items() if not (key == "name" and value is None))


def alias_of(attribute: str) -> Any:
    """A second name for an attribute."""
    return property(
        lambda layer: getattr(layer, attribute),
        lambda layer, value: setattr(layer, attribute, value),
        doc=f"The argument `{attribute.lstrip('_')}`, which may be changed.",
    )


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer's class."""

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Stateless):
    """Joins a run of axes, by default all but the first."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__(shapes.flatten, start_axis=start_axis, stop_axis=stop_axis)

    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.start_axis, self.stop_axis)

    extra_repr = Layer.extra_repr


class Unflatten(Stateless):
    """Splits one axis into several."""

    def __init__(self, axis: int, shape: Any, name: str | None = None) -> None:
        super().__init__(shapes.unflatten, axis=axis, shape=shape, name=name)

    def forward(self, input: Tensor) -> Any:
        return self._function(input, *self._options())


class Dropout(Stateless):
    """Active in training mode only. Its masks differ between ranks."""

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: Any = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__(dropout.dropout, p=p, axis=axis, mode=mode, name=name, inplace=inplace)

    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.p, self.axis, self.training, self.inplace, self.mode, self.name)


class _ChannelDropout(Stateless):
    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.p, self.training, self.data_format, self.name)


class Dropout2D(_ChannelDropout):
    """Zeroes whole channels of each image, in training mode only."""

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(dropout.dropout2d, p=p, data_format=data_format, name=name)


class Dropout3D(_ChannelDropout):
    """Zeroes whole channels of each volume, in training mode only."""

    def __init__(self, p: float = 0.5, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(dropout.dropout3d, p=p, data_format=data_format, name=name)


class CosineSimilarity(Stateless):
    """See `functional.cosine_similarity`."""

    dim = alias_of("_axis")

    @keywords(dim="axis")
    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__(distances.cosine_similarity, _axis=axis, _eps=eps)

    def forward(self, x1: Tensor, x2: Tensor) -> Any:
        return self._function(x1, x2, *self._options())


class PairwiseDistance(Stateless):
    """See `functional.pairwise_distance`."""

    eps, norm = alias_of("epsilon"), alias_of("p")

    @keywords(eps="epsilon")
    def __init__(self, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None) -> None:
        super().__init__(distances.pairwise_distance, p=p, epsilon=epsilon, keepdim=keepdim, name=name)

    @keywords(x1="x", x2="y")
    def forward(self, x: Tensor, y: Tensor) -> Any:
        return self._function(x, y, *self._options())
