"""The two blocks that Transformers are stacked from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...core.tensor import Tensor
from .. import functional
from .._layer import Layer
from .._linear import Linear
from .._parameter import AttrLike
from .._spatial.normalization import LayerNorm
from .._stateless import Dropout
from ._attention import MultiHeadAttention
from ._checks import require_positive

Attrs = AttrLike | Sequence[AttrLike]


class _Block(Layer):
    """Attentions and then a feed-forward network, each in a residual branch with a dropout and a norm.

    `weight_attr` and `bias_attr` are one attr for all branches, or a list with one for each.
    """

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        # A stack builds its other blocks from this. Subclasses written for Paddle edit it under this name.
        self._config = {key: value for key, value in locals().items() if key not in ("self", "__class__")}
        super().__init__()
        require_positive(self, d_model=d_model, nhead=nhead, dim_feedforward=dim_feedforward)
        if activation not in functional.__all__:
            raise ValueError(
                f"{type(self).__name__}'s activation names a function of nn.functional, such as 'gelu', "
                f"not {activation!r}."
            )
        self.normalize_before, self.activation = normalize_before, getattr(functional, activation)
        attrs = list(zip(self._per_branch(weight_attr, "weight"), self._per_branch(bias_attr, "bias"), strict=True))
        rate = dropout if attn_dropout is None else attn_dropout
        for name, (weight, bias) in zip(self._attentions, attrs, strict=False):
            self.add_sublayer(name, MultiHeadAttention(d_model, nhead, rate, weight_attr=weight, bias_attr=bias))
        self.linear1 = Linear(d_model, dim_feedforward, *attrs[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, *attrs[-1])
        for number in range(1, len(attrs) + 1):
            self.add_sublayer(f"norm{number}", LayerNorm(d_model, layer_norm_eps))
        for number in range(1, len(attrs) + 1):
            self.add_sublayer(f"dropout{number}", Dropout(dropout))

    def _per_branch(self, attr: Any, role: str) -> Sequence[AttrLike]:
        branches = [*self._attentions, "the feed-forward network"]
        if not isinstance(attr, list | tuple):
            return [attr] * len(branches)
        if len(attr) != len(branches):
            raise ValueError(
                f"{type(self).__name__} got a list of {len(attr)} for {role}_attr. "
                f"Pass one attr, or one for each of: {', '.join(branches)}."
            )
        return attr

    def _branch(
        self, x: Tensor, norm: Layer, dropout: Layer, function: Callable[[Tensor], tuple[Tensor, Any]]
    ) -> tuple[Tensor, Any]:
        """`x` plus what `function` makes of it, and the cache that the function returns beside that."""
        change, cache = function(norm(x) if self.normalize_before else x)
        x = x + dropout(change)
        return x if self.normalize_before else norm(x), cache

    def _feed_forward(self, x: Tensor) -> tuple[Tensor, None]:
        return self.linear2(self.dropout(self.activation(self.linear1(x)))), None


def _attend(attention: Layer, x: Tensor, memory: Tensor, mask: Tensor | None, cache: Any) -> tuple[Tensor, Any]:
    if cache is None:
        return attention(x, memory, memory, mask), None
    return attention(x, memory, memory, mask, cache)


class TransformerEncoderLayer(_Block):
    """Self-attention, then a feed-forward network. Each is normalised after its residual sum, or before its branch.

    `attn_dropout` (of the attention weights) and `act_dropout` (after the activation) default to `dropout`.
    `weight_attr` and `bias_attr` may list one attr for the attention and one for the network.
    """

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """The result, and with a cache the pair of it and the new cache. Masks are as in MultiHeadAttention."""
        x, new_cache = self._branch(
            src, self.norm1, self.dropout1, lambda x: _attend(self.self_attn, x, x, src_mask, cache)
        )
        x, _ = self._branch(x, self.norm2, self.dropout2, self._feed_forward)
        return x if cache is None else (x, new_cache)

    def gen_cache(self, src: Tensor) -> Any:
        """An empty cache for the batch of `src`."""
        return self.self_attn.gen_cache(src, type=self.self_attn.Cache)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention over the encoder's `memory`, then a feed-forward network.

    The arguments are those of TransformerEncoderLayer, but a list of attrs has three.
    """

    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """The result, and with a cache the pair of it and the new cache. Masks are as in MultiHeadAttention."""
        own, static = (None, None) if cache is None else (cache[0], cache[1])
        x, own = self._branch(tgt, self.norm1, self.dropout1, lambda x: _attend(self.self_attn, x, x, tgt_mask, own))
        x, static = self._branch(
            x, self.norm2, self.dropout2, lambda x: _attend(self.cross_attn, x, memory, memory_mask, static)
        )
        x, _ = self._branch(x, self.norm3, self.dropout3, self._feed_forward)
        return x if cache is None else (x, (own, static))

    def gen_cache(self, memory: Tensor) -> tuple[Any, Any]:
        """An empty Cache for the self-attention, and a StaticCache of the projected `memory`."""
        own = self.self_attn.gen_cache(memory, type=self.self_attn.Cache)
        return own, self.cross_attn.gen_cache(memory, memory, type=self.cross_attn.StaticCache)
