"""Elementwise kernels: those that need erf, which CuPy's arrays lack, and dropout."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from ...core.place import Array
from ...core.random import replica_stream
from .launch import THREADS, Source, blocks_for, packed, serves

SOURCE = Source("""
// The normal distribution function, or its tanh form, and the slope of that.
__device__ T gate(T x, Index approximate, T* slope) {
    const T root = 0.7978845608028654, cubic = 0.044715;
    if (!approximate) {
        *slope = T(0.5) * root * exp(T(-0.5) * x * x);
        return T(0.5) * erf(x * T(0.7071067811865476)) + T(0.5);
    }
    T curve = tanh(root * x * (1 + cubic * x * x));
    *slope = T(0.5) * root * (1 - curve * curve) * (1 + 3 * cubic * x * x);
    return T(0.5) * curve + T(0.5);
}

KERNEL error_function(T* y, Index count, const T* x) { EACH_IN_GRID(i, count) y[i] = erf(x[i]); }

KERNEL gelu(T* y, Index count, const T* x, Index approximate) {
    T slope;
    EACH_IN_GRID(i, count) y[i] = x[i] * gate(x[i], approximate, &slope);
}

KERNEL gelu_gradient(T* dx, Index count, const T* dy, const T* x, Index approximate) {
    EACH_IN_GRID(i, count) {
        T slope, near = x[i] < -40 ? -40 : x[i] > 40 ? 40 : x[i];  // It is flat beyond, and inf * 0 is NaN.
        T share = gate(near, approximate, &slope);
        dx[i] = dy[i] * (share + near * slope);
    }
}

KERNEL relu_gradient(T* dx, Index count, const T* dy, const T* y) {
    EACH_IN_GRID(i, count) dx[i] = y[i] > 0 ? dy[i] : 0;
}

// Philox 4x64 with ten rounds. Each counter gives eight draws of 24 bits, in NumPy's order.
KERNEL keep_mask(unsigned char* bits, Index count, double drop, const unsigned long long* state) {
    typedef unsigned long long Word;
    EACH_IN_GRID(block, count) {
        Word c[4] = {state[0] + block + 1, state[1], state[2], state[3]}, k0 = state[4], k1 = state[5];
        for (int round = 0; round < 10; round++) {
            const Word a = 0xD2E7470EE14C6C93ULL, b = 0xCA5A826395121157ULL;
            Word first = __umul64hi(b, c[2]) ^ c[1] ^ k0, third = __umul64hi(a, c[0]) ^ c[3] ^ k1;
            c[1] = b * c[2], c[3] = a * c[0], c[0] = first, c[2] = third;
            k0 += 0x9E3779B97F4A7C15ULL, k1 += 0xBB67AE8584CAA73BULL;
        }
        unsigned kept = 0;
        for (int draw = 0; draw < 8; draw++)
            kept |= (((unsigned)(c[draw / 2] >> draw % 2 * 32) >> 8) / 16777216.0f >= (float)drop) << draw;
        bits[block] = kept;
    }
}

KERNEL dropout(T* y, Index count, const T* x, const unsigned char* bits, double scale) {
    EACH_IN_GRID(i, count) y[i] = (bits[i / 8] >> i % 8 & 1) ? x[i] * (T)scale : 0;
}
""")


def _map(name: str, arrays: tuple[Array, ...], *rest: Any) -> Array | None:
    if not serves(*arrays):
        return None
    result = cupy.empty(arrays[0].shape, arrays[0].dtype)
    SOURCE.run(name, result.dtype, blocks_for(result.size), THREADS, result, result.size, *map(packed, arrays), *rest)
    return result


def erf(x: Array) -> Array | None:
    return _map("error_function", (x,))


def gelu(x: Array, *, approximate: bool) -> Array | None:
    return _map("gelu", (x,), int(approximate))


def gelu_gradient(_into: Array | None, dy: Array, x: Array, approximate: bool) -> Array | None:
    return _map("gelu_gradient", (dy, x), int(approximate))


def relu_gradient(_into: Array | None, dy: Array, out: Array) -> Array | None:
    return _map("relu_gradient", (dy, out))


def keep_mask(*, count: int, drop: float, **_: Any) -> Array | None:
    """The very bits that the host would draw, so that a seed means the same on both places."""
    if not count:
        return None
    bits, generator = cupy.empty((count,), "uint8"), replica_stream().bit_generator
    state = generator.state["state"]
    words = cupy.asarray(np.concatenate([state["counter"], state["key"]]))
    SOURCE.run("keep_mask", np.dtype("f"), blocks_for(count), THREADS, bits, count, float(drop), words)
    generator.advance(count)  # type: ignore[attr-defined]
    return bits


def dropout(x: Array, bits: Array, *, shape: tuple[int, ...], scale: float) -> Array | None:
    return _map("dropout", (x,), packed(bits), float(scale)) if x.shape == shape else None
