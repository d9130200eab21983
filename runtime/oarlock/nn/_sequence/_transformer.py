"""Stacks of Transformer blocks, and the model of an encoder and a decoder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...core.dtypes import as_dtype
from ...core.lengths import is_open
from ...core.place import as_place
from ...core.tensor import Tensor, require_tensor
from ...ops.attention_weights import causal_bias
from ...ops.creation import as_scalar
from .._containers import LayerList
from .._layer import Layer
from .._spatial.normalization import LayerNorm
from ._attention import additive_mask
from ._blocks import Attrs, TransformerDecoderLayer, TransformerEncoderLayer
from ._checks import require_positive


class _BlockStack(Layer):
    def __init__(self, first: Layer, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        if num_layers > 1 and not hasattr(first, "_config"):
            raise TypeError(
                f"{type(self).__name__} cannot build more layers like this {type(first).__name__}. "
                f"Subclass {type(self).__name__}Layer, or keep the constructor's arguments in a dict named _config."
            )
        self.layers = LayerList(type(first)(**first._config) if depth else first for depth in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, *memory: Tensor, cache: Sequence[Any] | None, **masks: Tensor | None) -> Any:
        caller = type(self).__name__
        if cache is not None and len(cache) != len(self.layers):
            raise ValueError(
                f"{caller} got {len(cache)} caches for {len(self.layers)} layers. Make them with gen_cache."
            )
        masks = {name: additive_mask(mask, require_tensor(x, caller).dtype) for name, mask in masks.items()}
        new_caches = []
        for depth, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *memory, **masks)
            else:
                x, new_cache = layer(x, *memory, **masks, cache=cache[depth])
                new_caches.append(new_cache)
        if self.norm is not None:
            x = self.norm(x)
        return x if cache is None else (x, new_caches)


class TransformerEncoder(_BlockStack):
    """`encoder_layer`, then more like it that are each initialised afresh, then `norm`."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Sequence[Any] | None = None) -> Any:
        """The result, and with a list of caches the pair of it and the new list."""
        return self._run(src, cache=cache, src_mask=src_mask)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """Each layer's empty cache."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_BlockStack):
    """`decoder_layer`, then more like it that are each initialised afresh, then `norm`."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Sequence[Any] | None = None,
    ) -> Any:
        """The result, and with a list of caches the pair of it and the new list."""
        return self._run(tgt, memory, cache=cache, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Each layer's pair of caches, or with `do_zip` all Caches and then all StaticCaches."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches, strict=True)) if do_zip else caches


def _for_both_sides(attr: Any, role: str) -> tuple[Attrs, Attrs]:
    """The encoder's attrs and the decoder's."""
    if not isinstance(attr, list | tuple):
        return attr, attr
    if not 1 <= len(attr) <= 3:
        raise ValueError(f"Transformer got a list of {len(attr)} for {role}. Pass 1, 2 or 3 attrs.")
    return [attr[0], attr[-1]], [attr[0], attr[1 if len(attr) == 3 else 0], attr[-1]]


class Transformer(Layer):
    """An encoder and a decoder, each with a final LayerNorm. Embeddings and positions are the caller's.

    A list for `weight_attr` or `bias_attr` gives the attr of all branches, of the attentions and the feed-forward
    networks, or of self-attention, attention over the memory, and the networks.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        require_positive(self, d_model=d_model, nhead=nhead, dim_feedforward=dim_feedforward)
        self.d_model, self.nhead = d_model, nhead
        shared = (d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout, normalize_before)
        weights, biases = _for_both_sides(weight_attr, "weight_attr"), _for_both_sides(bias_attr, "bias_attr")
        encoder, decoder = custom_encoder, custom_decoder
        if encoder is None:
            first: Layer = TransformerEncoderLayer(*shared, weights[0], biases[0])
            encoder = TransformerEncoder(first, num_encoder_layers, LayerNorm(d_model))
        if decoder is None:
            first = TransformerDecoderLayer(*shared, weights[1], biases[1])
            decoder = TransformerDecoder(first, num_decoder_layers, LayerNorm(d_model))
        self.encoder, self.decoder = encoder, decoder

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        """Inputs are [batch, steps, d_model], and masks are as in MultiHeadAttention."""
        dtype = require_tensor(src, "Transformer").dtype
        memory = self.encoder(src, src_mask=additive_mask(src_mask, dtype))
        return self.decoder(
            tgt, memory, tgt_mask=additive_mask(tgt_mask, dtype), memory_mask=additive_mask(memory_mask, dtype)
        )

    def generate_square_subsequent_mask(self, length: int | Tensor) -> Tensor:
        """The `tgt_mask` that hides from each step those after it: -inf above the diagonal, and 0 elsewhere."""
        steps: Any = as_scalar(length)
        steps = steps if is_open(steps) else int(steps)
        return causal_bias(steps, steps, as_dtype(None), as_place(None))
