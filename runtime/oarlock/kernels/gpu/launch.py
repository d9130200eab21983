"""Compiling CUDA source on first use, for float or double, and starting it."""

from __future__ import annotations

import functools
from typing import Any

import cupy
import numpy as np

from ...core.place import Array

_PRELUDE = """
typedef long long Index;
#define KERNEL extern "C" __global__ void
#define INF ((T)__int_as_float(0x7f800000))
#define EACH(i, count) for (Index i = threadIdx.x; i < (count); i += blockDim.x)
#define EACH_IN_GRID(i, count) \\
    for (Index i = (Index)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (Index)gridDim.x * blockDim.x)

struct Sum { template <class V> __device__ V operator()(V a, V b) { return a + b; } };
struct Max { template <class V> __device__ V operator()(V a, V b) { return a > b ? a : b; } };

// Every thread of the block gets the result, and in the same bits on each run.
template <class V, class Combine> __device__ V across_block(V value, Combine combine) {
    __shared__ V of_warp[32];
    for (int distance = 16; distance; distance /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < blockDim.x / 32; warp++) value = combine(value, of_warp[warp]);
    return value;
}
"""
THREADS = 256
_MOST_BLOCKS = 1 << 16


def serves(*arrays: Array) -> bool:
    """Whether they are all float32 or all float64, and none is empty."""
    return arrays[0].dtype.char in "fd" and all(array.dtype == arrays[0].dtype and array.size for array in arrays)


def packed(array: Array) -> Array:
    return array if array.flags.c_contiguous else array.copy()


def threads_for(length: int) -> int:
    """Whole warps, for a block that works through `length` elements."""
    return min(THREADS, -(-length // 128) * 32)


def blocks_for(count: int) -> int:
    return min(_MOST_BLOCKS, -(-count // THREADS))


class Source:
    """Kernels in which `T` is the element type. Python's ints arrive as `Index`, and its floats as `double`."""

    def __init__(self, code: str) -> None:
        self._code = code
        self._kernel = functools.cache(self._compile)

    def code_for(self, char: str) -> str:
        return f"typedef {'double' if char == 'd' else 'float'} T;{_PRELUDE}{self._code}"

    def _compile(self, name: str, char: str) -> Any:
        return cupy.RawKernel(self.code_for(char), name)

    def run(self, name: str, dtype: np.dtype[Any], blocks: int | tuple[int, int], threads: int, *args: Any) -> None:
        self._kernel(name, dtype.char)(blocks if isinstance(blocks, tuple) else (blocks,), (threads,), args)
