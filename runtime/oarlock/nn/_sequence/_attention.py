"""The multi-head attention layer, and the caches for decoding one step at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...core.dtypes import DType, float32, is_floating, wider
from ...core.tensor import Tensor, require_tensor
from ...ops.attention import attend, swap_heads_and_steps
from ...ops.casting import astype
from ...ops.creation import constant
from ...ops.joining import concat
from ...ops.shapes import flatten, with_shape
from .._layer import Layer
from .._linear import Linear
from .._parameter import AttrLike
from ._checks import require_positive, require_probability


def additive_mask(mask: Tensor | None, dtype: DType) -> Tensor | None:
    """A mask as floats to add to the scores. Of bools and integers, 1 becomes 0 and 0 becomes -1e9."""
    if mask is None:
        return None
    if not is_floating(require_tensor(mask, "An attention mask").dtype):
        mask = (astype(mask, wider(dtype, float32)) - 1) * 1e9
    return astype(mask, dtype)


class MultiHeadAttention(Layer):
    """Projects queries, keys and values of [batch, steps, features], attends in each head, and projects the result."""

    class Cache(NamedTuple):
        """The projected keys and values so far, as [batch, heads, steps, head_dim]. Each call returns a longer one."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that are projected once, and then used in place of `key` and `value`."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__()
        require_positive(self, embed_dim=embed_dim, num_heads=num_heads)
        require_probability(self, dropout or 0)
        if embed_dim % num_heads:
            raise ValueError(
                f"{num_heads} attention heads cannot share {embed_dim} features. Use a count that divides them."
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(width, embed_dim, weight_attr, bias_attr) for width in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def _in_heads(self, projection: Layer, x: Tensor, role: str) -> Tensor:
        caller = type(self).__name__
        if require_tensor(x, f"{caller}'s {role}").ndim != 3:
            raise ValueError(f"{caller} needs a {role} of [batch, steps, features], not {x._spec()}.")
        return swap_heads_and_steps(with_shape(projection(x), [*x.shape[:2], self.num_heads, self.head_dim]))

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The projected keys and values, as [batch, heads, steps, head_dim]."""
        return self._in_heads(self.k_proj, key, "key"), self._in_heads(self.v_proj, value, "value")

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """A StaticCache of the projected `key` and `value`, or a Cache.

        A Cache holds `key` and `value` as they are. Without `value` it is empty, for the batch of `key`.
        """
        if type is MultiHeadAttention.StaticCache or type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return self.Cache(key, value)
        shape = (len(require_tensor(key, "gen_cache")), self.num_heads, 0, self.head_dim)
        return self.Cache(constant(shape, 0, key.dtype, key.place), constant(shape, 0, key.dtype, key.place))

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> tuple[Any, ...]:
        """The three in heads, and the new cache if one is given. Subclasses written for Paddle call this."""
        queries = self._in_heads(self.q_proj, query, "query")
        if cache is None:
            return queries, *self.compute_kv(key, value)
        if isinstance(cache, self.Cache):
            pairs = zip(cache, self.compute_kv(key, value), strict=True)
            # Under auto_cast the projections have 16 bits, and a fresh cache has the inputs' dtype.
            cache = self.Cache(*(concat([astype(old, new.dtype), new], 2) for old, new in pairs))
        elif not isinstance(cache, self.StaticCache):
            raise TypeError(
                f"A cache is a Cache or a StaticCache, not {type(cache).__name__}. Make one with gen_cache."
            )
        return queries, cache.k, cache.v, cache

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """The result, followed in a tuple by the weights with `need_weights`, and by the new cache if one is given.

        `key` and `value` each default to `query`. The mask broadcasts to [batch, heads, queries, keys]. Floats are
        added to the scores, and bools or integers are 1 where attention is allowed.
        """
        key, value = query if key is None else key, query if value is None else value
        queries, keys, values, *new_cache = self._prepare_qkv(query, key, value, cache)
        heads, weights = attend(
            type(self).__name__,
            queries,
            keys,
            values,
            additive_mask(attn_mask, wider(queries.dtype, float32)),
            dropout_p=self.dropout if self.dropout and self.training else 0.0,
            need_weights=self.need_weights,
        )
        result = self.out_proj(flatten(swap_heads_and_steps(heads), 2))
        extras = new_cache if weights is None else [weights, *new_cache]
        return (result, *extras) if extras else result
