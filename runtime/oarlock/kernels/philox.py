"""Philox 4x64 with ten rounds, inside compiled functions: the very numbers that NumPy's generator would draw."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock_comm.jit import inlined, intrinsic

from .simd import emit_spread

DRAWS_PER_COUNTER = 8
_MULTIPLIERS = 0xD2E7470EE14C6C93, 0xCA5A826395121157
_KEY_STEPS = 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B


def threshold(drop: float) -> int:
    """The least draw of 24 bits that, as a float32 from 0 to 1, is not below `drop`."""
    return math.ceil(float(np.float32(drop)) * 2**24)


@intrinsic
def _kept(_typing: Any, counter: Any, key: Any, least: Any) -> Any:
    """Given as LLVM code, since Numba has no product of 128 bits."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        i32, word, wide = ir.IntType(32), ir.IntType(64), ir.IntType(128)

        def halves(value: Any, multiplier: int) -> tuple[Any, Any]:
            product = builder.mul(builder.zext(value, wide), wide(multiplier))
            return builder.trunc(builder.lshr(product, wide(64)), word), builder.trunc(product, word)

        c, k = cgutils.unpack_tuple(builder, args[0]), cgutils.unpack_tuple(builder, args[1])
        for _ in range(10):
            (high0, low0), (high1, low1) = halves(c[0], _MULTIPLIERS[0]), halves(c[2], _MULTIPLIERS[1])
            c = [builder.xor(high1, builder.xor(c[1], k[0])), low1, builder.xor(high0, builder.xor(c[3], k[1])), low0]
            k = [builder.add(each, word(step)) for each, step in zip(k, _KEY_STEPS, strict=True)]

        words, draws = ir.VectorType(word, 4)(None), ir.VectorType(i32, DRAWS_PER_COUNTER)
        for lane, value in enumerate(c):
            words = builder.insert_element(words, value, i32(lane))
        upper = builder.lshr(builder.bitcast(words, draws), draws([8] * DRAWS_PER_COUNTER))
        kept = builder.icmp_signed(">=", upper, emit_spread(builder, builder.trunc(args[2], i32), DRAWS_PER_COUNTER))
        return builder.zext(builder.bitcast(kept, ir.IntType(8)), word)

    return types.int64(counter, key, least), generate


@inlined
def kept_bits(state: Any, index: int, least: int) -> int:
    """Bit j says whether draw 8 * index + j reaches the `threshold` `least`.

    `state` points to the generator's counter and key, as six int64. Its lowest word must not overflow.
    """
    bits: int = _kept((state[0] + index + 1, state[1], state[2], state[3]), (state[4], state[5]), least)
    return bits
