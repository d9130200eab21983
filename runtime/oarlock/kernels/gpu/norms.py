"""Batch, layer, group, instance and RMS normalisation, in two launches.

The elements that share statistics are a group, which is cut into parts so that a few large groups still fill the
GPU. The first launch sums over each part, and the second adds up a group's parts and writes the result.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import cupy

from ...core.place import Array
from .launch import Source, packed, serves, threads_for

_PART = 8192
_MOST_PARTS = 64
_VALUES, _INPUT_GRADIENT, _WEIGHT_TERMS = range(3)

SOURCE = Source("""
// At most two axes number the groups, and two the elements of one. Each has a stride in x and one in the weight.
struct Axes { Index count, inner, x_outer, x_inner, weight_outer, weight_inner; };
struct At { Index x, weight; };

__device__ At locate(const Axes& axes, Index i) {
    Index outer = axes.count == axes.inner ? 0 : i / axes.inner, inner = i - outer * axes.inner;
    return {outer * axes.x_outer + inner * axes.x_inner, outer * axes.weight_outer + inner * axes.weight_inner};
}

#define EACH_OF_PART(i) \\
    for (Index i = (Index)blockIdx.y * blockDim.x + threadIdx.x; i < members.count; i += gridDim.y * blockDim.x)

// Offsets from the group's first element are summed, so that a large mean does not swamp the variance.
KERNEL sum_parts(double* sums, const Axes* axes, Index centred, const T* x, const T* pull, const T* weight) {
    const Axes members = axes[1];
    At group = locate(axes[0], blockIdx.x);
    double origin = centred ? x[group.x] : 0, total[4] = {};
    EACH_OF_PART(i) {
        At at = locate(members, i);
        double offset = x[group.x + at.x] - origin;
        total[0] += offset, total[1] += offset * offset;
        if (pull) {
            double weighted = pull[group.x + at.x] * weight[group.weight + at.weight];
            total[2] += weighted, total[3] += weighted * offset;
        }
    }
    for (int k = 0; k < 4; k++) {
        double sum = across_block(total[k], Sum());
        if (threadIdx.x == 0) sums[((Index)blockIdx.x * gridDim.y + blockIdx.y) * 4 + k] = sum;
    }
}

struct Moments { double mean, variance, pull, covariance; };

__device__ Moments add_parts(const double* sums, Index group, Index parts, Index count, Index centred, T first) {
    double total[4] = {};
    for (Index k = 0; k < parts * 4; k += 4)
        for (int j = 0; j < 4; j++) total[j] += sums[group * parts * 4 + k + j];
    double offset = centred ? total[0] / count : 0, variance = total[1] / count - offset * offset;
    return {centred ? first + offset : 0, variance < 0 ? 0 : variance, centred ? total[2] / count : 0,
            (total[3] - offset * total[2]) / count};
}

KERNEL write(T* y, const double* sums, const Axes* axes, Index centred, const T* x, const T* pull, const T* weight,
             const T* bias, double epsilon, Index wanted) {
    const Axes members = axes[1];
    At group = locate(axes[0], blockIdx.x);
    Moments moments = add_parts(sums, blockIdx.x, gridDim.y, members.count, centred, x[group.x]);
    T mean = moments.mean, factor = rsqrt(moments.variance + epsilon);
    T mean_pull = moments.pull, along = moments.covariance * factor;
    EACH_OF_PART(i) {
        At at = locate(members, i);
        Index here = group.x + at.x, w = group.weight + at.weight;
        T standard = (x[here] - mean) * factor;
        if (wanted == 0) y[here] = standard * weight[w] + (bias ? bias[w] : 0);
        else if (wanted == 1) y[here] = (pull[here] * weight[w] - mean_pull - standard * along) * factor;
        else y[here] = standard * pull[here];
    }
}

KERNEL move_running(T* means, T* variances, const double* sums, const Axes* axes, Index parts, const T* x,
                    const T* old_means, const T* old_variances, double momentum) {
    EACH(g, axes[0].count) {
        Moments moments = add_parts(sums, g, parts, axes[1].count, 1, x[locate(axes[0], g).x]);
        means[g] = old_means[g] * momentum + moments.mean * (1 - momentum);
        variances[g] = old_variances[g] * momentum + moments.variance * (1 - momentum);
    }
}
""")
_NONE = 0  # A null pointer.


@functools.lru_cache(256)
def _layout(view: tuple[int, ...], reduced: tuple[int, ...], weighted: tuple[int, ...]) -> tuple[Array, int, int]:
    """The two `Axes` on the GPU, the number of groups, and the number of elements in each."""
    rows = []
    for axes in ([axis for axis in range(len(view)) if axis not in reduced], list(reduced)):
        lengths = [1, 1, *(view[axis] for axis in axes)]
        in_x = [0, 0, *(math.prod(view[axis + 1 :]) for axis in axes)]
        in_weight = [0, 0, *((a in weighted) * math.prod(view[k] for k in weighted if k > a) for a in axes)]
        rows.append([math.prod(lengths), lengths[-1], *in_x[-2:], *in_weight[-2:]])
    return cupy.array(rows, "int64"), rows[0][0], rows[1][0]


def _sum_parts(x: Array, groups: Any, pull: Array = _NONE, weight: Array = _NONE) -> tuple[Array, Array, int]:
    axes, count, members = _layout(groups.view, groups.axes, groups.weight_axes)
    sums, threads = cupy.empty((count, min(-(-members // _PART), _MOST_PARTS), 4)), threads_for(members)
    SOURCE.run("sum_parts", x.dtype, sums.shape[:2], threads, sums, axes, int(groups.centred), x, pull, weight)
    return sums, axes, threads


def _write(wanted: int, groups: Any, x: Array, pull: Array, weight: Array, bias: Array = None) -> Array | None:
    given = [x, pull, weight, bias]
    if not serves(*(array for array in given if array is not None)):
        return None
    x, pull, weight, bias = (_NONE if array is None else packed(array) for array in given)
    sums, axes, threads = _sum_parts(x, groups, pull, weight) if wanted == _INPUT_GRADIENT else _sum_parts(x, groups)
    result = cupy.empty(x.shape, x.dtype)
    arguments = result, sums, axes, int(groups.centred), x, pull, weight, bias, groups.epsilon, wanted
    SOURCE.run("write", x.dtype, sums.shape[:2], threads, *arguments)
    return result


def standardize(x: Array, weight: Array, bias: Array | None = None, *, groups: Any) -> Array | None:
    return _write(_VALUES, groups, x, None, weight, bias)


def input_gradient(pull: Array, x: Array, weight: Array, *, groups: Any) -> Array | None:
    return _write(_INPUT_GRADIENT, groups, x, pull, weight)


def weight_gradient(pull: Array, x: Array, *, groups: Any) -> Array | None:
    terms = _write(_WEIGHT_TERMS, groups, x, pull, None)
    return None if terms is None else terms.reshape(groups.view).sum(groups.shared_axes).ravel()


def running_moments(x: Array, mean: Array, variance: Array, *, groups: Any, momentum: float) -> list[Array] | None:
    if not serves(x, mean, variance) or groups.shared_axes != groups.axes:
        return None
    sums, axes, _ = _sum_parts(x := packed(x), groups)
    moved = [cupy.empty(mean.shape, x.dtype), cupy.empty(variance.shape, x.dtype)]
    arguments = *moved, sums, axes, sums.shape[1], x, packed(mean), packed(variance), momentum
    SOURCE.run("move_running", x.dtype, 1, threads_for(mean.size), *arguments)
    return moved
