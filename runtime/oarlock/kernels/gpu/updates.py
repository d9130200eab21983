"""Optimizer steps: one launch for all parameters of a dtype. The settings are those of `kernels.updates`."""

from __future__ import annotations

from collections.abc import Sequence

import cupy
import numpy as np

from oarlock_comm.jit import Lazy

from ...core.place import Array
from .launch import THREADS, Source

_CHUNK = 4096

SOURCE = Source("""
// A block's share of one parameter: where its weights, its gradient and its state are.
struct Chunk { Index parameter, count; T *w, *g, *m, *v; };
#define RULE(name) KERNEL name(const Chunk* chunks, const T* settings, Index width)
#define EACH_WEIGHT \\
    const Chunk c = chunks[blockIdx.x]; \\
    const T* s = settings + c.parameter * width; \\
    EACH(i, c.count)

__device__ T with_l2(T g, T w, T l2) { return l2 ? g + l2 * w : g; }

RULE(sgd) { EACH_WEIGHT c.w[i] -= s[0] * with_l2(c.g[i], c.w[i], s[1]); }

RULE(momentum) {
    EACH_WEIGHT {
        T rate = s[0], l2 = s[1], inertia = s[2], nesterov = s[3], rescale = s[4];
        T g = with_l2(rescale * c.g[i], c.w[i], l2), velocity = c.m[i] = inertia * c.m[i] + g;
        c.w[i] -= rate * (nesterov ? g + inertia * velocity : velocity);
    }
}

RULE(adam) {
    EACH_WEIGHT {
        T rate = s[0], l2 = s[1], keep = s[2], beta1 = s[3], rest1 = s[4], beta2 = s[5], rest2 = s[6], epsilon = s[7];
        T g = with_l2(c.g[i], c.w[i], l2);
        T first = c.m[i] = beta1 * c.m[i] + rest1 * g, second = c.v[i] = beta2 * c.v[i] + rest2 * g * g;
        c.w[i] = keep * c.w[i] - rate * first / (sqrt(second) + epsilon);
    }
}
""")


class FlatRange:
    """As the host's: the layout of some parameters, whose arrays it keeps alive."""

    def __init__(self, rows: Sequence[Sequence[Array]]) -> None:
        self._rows, self._dtype = rows, rows[0][0].dtype
        tables = []
        for parameter, row in enumerate(rows):
            starts = np.arange(0, row[0].size, _CHUNK)
            table = np.zeros((len(starts), 6), np.int64)
            table[:, 0], table[:, 1] = parameter, np.minimum(row[0].size - starts, _CHUNK)
            table[:, 2 : 2 + len(row)] = starts[:, None] * self._dtype.itemsize + [array.data.ptr for array in row]
            tables.append(table)
        self._chunks = cupy.asarray(np.concatenate(tables))

    @staticmethod
    def serves(row: Sequence[Array]) -> bool:
        first = row[0]
        alike = all(array.shape == first.shape and array.dtype == first.dtype for array in row)
        return alike and first.dtype.char in "fd" and first.size > 0 and all(array.flags.c_contiguous for array in row)

    def update(self, loop: Lazy, settings: Sequence[tuple[float, ...]]) -> None:
        table = cupy.asarray(np.array(settings, self._dtype))
        SOURCE.run(loop.__name__, self._dtype, len(self._chunks), THREADS, self._chunks, table, table.shape[1])
