"""Zeroing values at random. The masks differ between ranks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.dtypes import uint8
from ..core.graph import Shape, Spec
from ..core.op import Effect, Kind, op
from ..core.place import Array, Namespace, Place
from ..core.random import replica_stream
from ..core.samples import Draw, Sample, floats
from ..core.tensor import Tensor, require_tensor
from ..kernels import dropout as kernels
from .casting import as_floating, clone, named
from .creation import as_scalar
from .in_place import setitem
from .keywords import keywords
from .specs import as_axes


@op(
    infer=lambda *, count, **_: Spec((count,), uint8),
    kind=Kind.OPAQUE,
    effects=Effect.RANDOM,
    samples=[Sample(count=5, drop=0.5)],
    kernel=kernels.keep_mask,
)
def _keep_mask(xp: Namespace, *, count: int, drop: float, place: Place | None = None) -> Array:
    """`count` bytes, lowest bit first. Each takes a whole counter of the stream, so any thread can work out its own."""
    stream = replica_stream()
    counters: Any = stream.bit_generator
    counters.advance(0)
    return xp.asarray(np.packbits(stream.random(8 * count, np.float32) >= drop, bitorder="little"))


@op(
    infer=lambda x, _bits, **_: x,
    kind=Kind.OPAQUE,
    samples=[Sample(floats(3, 4), Draw((2,), "uint8", 0, 256), shape=shape, scale=1.5) for shape in ((3, 4), (1, 4))],
    kernel=kernels.dropout,
)
def _dropout(xp: Namespace, x: Array, bits: Array, *, shape: Shape, scale: float) -> Array:
    """`x` times `scale`, and 0 where its bit is. The bits fill `shape`, which broadcasts to that of `x`."""
    keep = (bits[:, None] & xp.asarray(1 << np.arange(8, dtype=uint8))).ravel()[: math.prod(shape)]
    return xp.where(keep.reshape(shape) != 0, x * scale, 0)


@_dropout.gradient("x")
def _(dy: Tensor, bits: Tensor, shape: Shape, scale: float) -> Tensor:
    kept: Tensor = _dropout(dy, bits, shape=shape, scale=scale)
    return kept


@keywords(input="x")
def dropout(
    x: Tensor,
    p: float | Tensor = 0.5,
    axis: Any = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero values with probability `p`, by a mask that varies along `axis` only."""
    drop = as_scalar(p)
    if not 0 <= drop <= 1:
        raise ValueError(f"dropout's p is a probability from 0 to 1, not {drop}.")
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise ValueError(f"dropout's mode is 'upscale_in_train' or 'downscale_in_infer', not {mode!r}.")
    upscale = mode == "upscale_in_train"
    axes = as_axes(axis, require_tensor(x, "dropout").ndim)
    if drop == 0 or (upscale and not training):
        return x if name is None else named(clone(x), name)
    if training:
        shape = tuple(length if each in axes else 1 for each, length in enumerate(x.shape))
        bits = _keep_mask(count=-(-math.prod(shape) // 8), drop=drop, place=x.place)
        scale = (1 / (1 - drop) if drop < 1 else 0.0) if upscale else 1.0  # A Program tells the mode by it.
        result = _dropout(as_floating(x), bits, shape=shape, scale=scale)
    else:
        result = x * (1 - drop)
    if inplace:
        setitem(x, ..., result)
    return named(x if inplace else result, name)


def _drop_channels(x: Tensor, p: float, training: bool, data_format: str, image: str, name: str | None) -> Tensor:
    caller, first, last = f"dropout{len(image)}d", f"NC{image}", f"N{image}C"
    if data_format not in (first, last):
        raise ValueError(f"{caller}'s data_format is {first!r} or {last!r}, not {data_format!r}.")
    if require_tensor(x, caller).ndim != len(first):
        raise ValueError(f"{caller} needs the {len(first)} axes {data_format}, not {x._spec()}. Use dropout's axis.")
    return named(dropout(x, p, (0, data_format.index("C")), training), name)


def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Zero whole channels of each image."""
    return _drop_channels(x, p, training, data_format, "HW", name)


def dropout3d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """Zero whole channels of each volume."""
    return _drop_channels(x, p, training, data_format, "DHW", name)
