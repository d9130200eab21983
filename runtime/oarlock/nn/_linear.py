"""The fully connected layer."""

from __future__ import annotations

from ..core.tensor import Tensor
from ..ops.products import linear
from ._layer import Layer
from ._parameter import AttrLike


class Linear(Layer):
    """`x @ weight + bias`, with a weight of shape [in_features, out_features]. `bias_attr=False` drops the bias."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self.name = name

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, self.name)

    def extra_repr(self) -> str:
        rows, columns = self.weight.shape
        return f"in_features={rows}, out_features={columns}, dtype={self.weight.dtype}"
