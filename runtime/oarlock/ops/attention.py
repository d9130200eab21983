"""Attention, and the masks of sequences."""

from __future__ import annotations

from typing import Any

from ..core.dtypes import DTypeLike, as_dtype, bool_, float32, is_floating, is_half
from ..core.lengths import is_always, is_open
from ..core.mode import mode
from ..core.op import REGISTRY
from ..core.tensor import Tensor, require_tensor
from . import reductions
from .attention_weights import Attending, as_bias, attend_in_blocks, gather_values, unless_blind, weigh
from .casting import astype, named, require_one_dtype, widened
from .creation import as_scalar, positions
from .dropout import dropout
from .fusing import can_fuse
from .layouts import as_result
from .shapes import squeeze, transpose, unsqueeze

__all__ = ["scaled_dot_product_attention", "sequence_mask"]

# So few queries would leave most of a block empty, and their scores take less memory than the keys do.
_FEW_QUERIES, _FEW_KEYS = 4, 64


def sequence_mask(
    x: Tensor, maxlen: int | Tensor | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """For each length in `x`, that many ones and then zeros, along a new last axis.

    Without `maxlen` that axis is as long as the greatest length, so the result's shape depends on the values.
    """
    lengths = widened(require_tensor(x, "sequence_mask"))
    count: Any = -1 if maxlen is None else as_scalar(maxlen)
    count = count if is_open(count) else int(count)
    if count < 0:
        count = max(int(reductions.max(lengths)), 0) if lengths.size else 0
    steps = positions(count, x.place)
    if is_floating(lengths.dtype):
        steps = astype(steps, lengths.dtype)
    return named(astype(steps < unsqueeze(lengths, -1), as_dtype(dtype)), name)


def swap_heads_and_steps(x: Tensor) -> Tensor:
    return transpose(x, [0, 2, 1, 3])


def _broadcasts(first: list[int], second: list[int]) -> bool:
    return all(
        is_always(a, 1) or is_always(b, 1) or a == b for a, b in zip(reversed(first), reversed(second), strict=False)
    )


def _check_attention(caller: str, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> None:
    require_one_dtype(caller, query, key, value)
    if not is_floating(query.dtype):
        raise TypeError(f"{caller} needs floats, not {query.dtype}. Cast the inputs, e.g. with astype('float32').")
    (batch, heads, queries, width), (key_batch, key_heads, keys, key_width) = query.shape, key.shape
    if width != key_width:
        raise ValueError(
            f"{caller} got heads of {width} features in the query and {key_width} in the key. Make them equal."
        )
    if keys != value.shape[2]:
        raise ValueError(f"{caller} got {keys} keys and {value.shape[2]} values. Pass one value for each key.")
    if key_heads != value.shape[1] or (heads % key_heads if key_heads else heads):
        raise ValueError(
            f"{caller} got {heads} query heads, {key_heads} key heads and {value.shape[1]} value heads. "
            "The last two must be equal, and divide the first."
        )
    batches = [length for length in (batch, key_batch, value.shape[0]) if not is_always(length, 1)]
    if batches[1:] != batches[:-1]:
        raise ValueError(
            f"{caller} got batches of {batch} queries, {key_batch} keys and {value.shape[0]} values. "
            "Each must have the same length, or 1."
        )
    scores = [key_batch if is_always(batch, 1) else batch, heads, queries, keys]
    if bias is not None and (bias.ndim > 4 or not _broadcasts(bias.shape, scores)):
        raise ValueError(
            f"{caller} got a mask of {bias._spec()}, which does not broadcast to {scores}, that is "
            "[batch, heads, queries, keys]. Give a mask of padded keys the shape [batch, 1, 1, keys]."
        )


def attend(
    caller: str,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    *,
    causal: bool = False,
    scale: float | Tensor | None = None,
    dropout_p: float = 0.0,
    need_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """All attention runs through here. Tensors are [batch, heads, steps, features], and `bias` is added to the scores.

    Returns the result, and the weights after dropout if they are needed. A query whose bias is -inf for every key
    gets zeros. Scores and weights are kept in at least float32.
    """
    _check_attention(caller, query, key, value, bias)
    _, _, queries, width = query.shape
    if isinstance(scale, Tensor):  # It may be learned.
        query, scale = query * astype(scale, query.dtype), 1.0
    how = Attending(bool(causal), float(max(width, 1) ** -0.5 if scale is None else scale), float(dropout_p))
    is_decoding = not is_open(queries, key.shape[2]) and queries <= _FEW_QUERIES and key.shape[2] > _FEW_KEYS
    if can_fuse(query) and not (need_weights or is_decoding):
        if mode.autocast is not None:  # As the factors of any product, but not the bias: -1e9 would become -inf.
            query, key, value = mode.autocast(REGISTRY["matmul"], (query, key, value))
        if bias is not None and not is_half(bias.dtype):
            bias = astype(bias, float32)
        return attend_in_blocks(query, key, value, bias, how), None

    def rounded(x: Tensor) -> Tensor:
        return astype(x, query.dtype) if is_half(query.dtype) else x

    weights, blind = weigh(query, key, bias, how)
    weights = dropout(weights, dropout_p)
    result = rounded(gather_values(weights, blind, value))
    return result, rounded(unless_blind(blind, weights)) if need_weights else None


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """softmax(query @ key.T * scale + attn_mask) @ value, on tensors of [batch, steps, heads, features].

    The batch axis may be left out. A bool mask is true where attention is allowed, and `is_causal` further hides
    from query i the keys after i. A query that may see no key gets zeros. With `enable_gqa`, neighbouring query
    heads may share one head of the key and the value. `scale` is 1 / sqrt(features) unless given.

    A mask hides weights, not NaN or infinity: one in a hidden key or value spreads as the formula says, so pad with
    finite numbers. On the CPU, memory grows linearly with the steps. The whole matrix of scores is held only for
    float64, for second derivatives, for a mask's gradient, and for inputs that are not finite or in the thousands.
    """
    caller = "scaled_dot_product_attention"
    inputs = [require_tensor(x, caller) for x in (query, key, value)]
    if {x.ndim for x in inputs} not in ({3}, {4}):
        raise ValueError(
            f"{caller} got the shapes {query.shape}, {key.shape} and {value.shape}. "
            "All must be [batch, steps, heads, features], or all [steps, heads, features]."
        )
    if backend is not None:
        raise ValueError(f"{caller} got backend={backend!r}, but sequences are never split across ranks. Leave it out.")
    if not enable_gqa and query.shape[-2] != key.shape[-2]:
        raise ValueError(
            f"{caller} got {query.shape[-2]} query heads and {key.shape[-2]} key heads. To share, pass enable_gqa=True."
        )
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"{caller}'s dropout_p is a probability from 0 to 1, not {dropout_p}.")
    if attn_mask is not None and not is_floating(require_tensor(attn_mask, caller).dtype):
        if attn_mask.dtype != bool_:
            raise TypeError(f"{caller} takes a mask of bools or floats, not {attn_mask._spec()}. Use astype('bool').")
        attn_mask = as_bias(attn_mask, query.dtype if is_floating(query.dtype) else as_dtype(None))

    is_batch = query.ndim == 4
    query, key, value = (swap_heads_and_steps(x if is_batch else unsqueeze(x, 0)) for x in inputs)
    result, _ = attend(
        caller, query, key, value, attn_mask, causal=is_causal, scale=scale, dropout_p=dropout_p if training else 0.0
    )
    result = as_result(swap_heads_and_steps(result))
    return named(result if is_batch else squeeze(result, 0), name)
