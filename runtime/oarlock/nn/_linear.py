"""Layers around one table of weights: Linear, Bilinear and Embedding."""

from __future__ import annotations

from typing import Any

from ..autograd import no_grad
from ..core.dtypes import DTypeLike
from ..core.place import Place
from ..core.tensor import Tensor, require_tensor
from ..ops.distances import bilinear
from ..ops.embedding import embedding, padding_row
from ..ops.in_place import setitem
from ..ops.keywords import keywords
from ..ops.products import linear
from ._layer import Layer
from ._members import Member
from ._parameter import AttrLike, Parameter
from ._stateless import alias_of, described


class Linear(Layer):
    """`x @ weight + bias`, with a weight of shape [in_features, out_features]. `bias_attr=False` drops the bias."""

    weight: Any = Member("_parameters")
    bias: Any = Member("_parameters")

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
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, self.name)

    def extra_repr(self) -> str:
        rows, columns = self.weight.shape
        return described(in_features=rows, out_features=columns, dtype=self.weight.dtype, name=self.name)


class Bilinear(Layer):
    """A bilinear form of two inputs for each output, with a weight of shape [out_features, in1, in2]."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)
        self._name = name

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return bilinear(x1, x2, self.weight, self.bias, self._name)

    def extra_repr(self) -> str:
        outputs, first, second = self.weight.shape
        return described(
            in1_features=first, in2_features=second, out_features=outputs, dtype=self.weight.dtype, name=self._name
        )


class Embedding(Layer):
    """A learned vector for each id. See `functional.embedding`. `_weight` is a table to use, and `_freeze` fixes it."""

    padding_idx = alias_of("_padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Place | str | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        shape = [num_embeddings, embedding_dim]
        if min(shape) <= 0:
            raise ValueError(f"Embedding needs a positive num_embeddings and embedding_dim, not {shape}.")
        padding = padding_row(padding_idx, num_embeddings)
        self._num_embeddings, self._embedding_dim, self._padding_idx = num_embeddings, embedding_dim, padding_idx
        self._max_norm, self._norm_type, self._name = max_norm, norm_type, name
        self._sparse, self._scale_grad_by_freq, self._weight_attr = sparse, scale_grad_by_freq, weight_attr
        if _weight is None:
            self.weight = self.create_parameter(shape, weight_attr, device=device)
        elif require_tensor(_weight, "Embedding").shape == shape:
            self.weight = _weight if isinstance(_weight, Parameter) else Parameter(_weight)
        else:
            raise ValueError(f"Embedding needs a _weight of shape {shape}, not {_weight._spec()}.")
        if _freeze or _weight is not None:
            self.weight.stop_gradient = _freeze
        if padding is not None:
            with no_grad():
                setitem(self.weight, padding, 0)

    @keywords(input="x")
    def forward(self, x: Tensor) -> Tensor:
        options = (self._padding_idx, self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq)
        return embedding(x, self.weight, *options, self._name)

    def extra_repr(self) -> str:
        padding = "" if self._padding_idx is None else f"padding_idx={self._padding_idx}, "
        rest = described(sparse=self._sparse, scale_grad_by_freq=self._scale_grad_by_freq, name=self._name)
        return f"{self._num_embeddings}, {self._embedding_dim}, {padding}{rest}"
