"""Dropout's mask, one bit for each value in row-major order, and its use on float32."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.graph import Shape
from ..core.random import replica_stream
from . import memory, philox
from .native import data_of
from .simd import lanes, load, load_like, spread, store, where
from .sweeps import gradient
from .threads import parallel

_BLOCK = 1 << 10
_LANE_BITS = 1 << np.arange(16, dtype=np.int32)


@parallel
def _draw(start: int, stop: int, _thread: int, least: int, state: int, out: int) -> None:
    words, bits = data_of(state, 0), data_of(out, np.uint8(0))
    held = words[0], words[1], words[2], words[3], words[4], words[5]  # A store of a byte could change any memory.
    for index in range(start, stop):
        bits[index] = philox.kept_bits(held, index, least)


def keep_mask(*, count: int, drop: float, **_: Any) -> np.ndarray | None:
    generator: Any = replica_stream().bit_generator
    state = generator.state["state"]
    if not count or int(state["counter"][0]) + count >= 1 << 64:
        return None
    words, bits = np.concatenate([state["counter"], state["key"]]), np.empty(count, np.uint8)
    _draw(count, count * 64, philox.threshold(drop), id(words), id(bits))
    generator.advance(count)
    return bits


@parallel
def _mask(
    start: int, stop: int, _thread: int, size: int, scale: float, lane_bits: int, source: int, mask: int, out: int
) -> None:
    x, bits, y = data_of(source, np.float32(0)), data_of(mask, np.uint8(0)), data_of(out, np.float32(0))
    own = load_like(data_of(lane_bits, np.int32(0)), spread(0, x))
    for i in range(start * _BLOCK, min(stop * _BLOCK, size), lanes(x)):
        word = (bits[i >> 3] | bits[min(i + lanes(x) - 1, size - 1) >> 3] << 8) >> (i & 7)
        store(y + i, where((own & word) != 0, load(x + i, size - i) * scale, 0), size - i)


@gradient()
def _mask_by_floats(x: Any, keep: Any, scale: float) -> Any:
    return where(keep > 0, x * scale, 0)


def dropout(x: np.ndarray, bits: np.ndarray, *, shape: Shape, scale: float) -> np.ndarray | None:
    if x.dtype != np.float32 or not x.size or bits.dtype != np.uint8 or bits.size * 8 < (count := math.prod(shape)):
        return None
    if x.shape != shape or not x.flags.c_contiguous:
        keep = np.unpackbits(bits, count=count, bitorder="little").reshape(shape)
        return _mask_by_floats(None, keep.astype(np.float32), x, scale)
    x, bits, y = x.ravel(), bits.ravel(), memory.empty(shape, np.float32)
    _mask(-(-count // _BLOCK), count, count, float(scale), id(_LANE_BITS), id(x), id(bits), id(y))
    return y
