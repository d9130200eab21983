"""Reductions, statistics and scans."""

import numpy as np
import pytest

from .support import integers, mask, normal
from .test_math import INF, NAN, cases, f32

X, INTEGERS = normal(2, 3, 4), integers(-3, 4, 2, 3, dtype="int32")
RESPELLED = "all amax amin any argmax argmin cumsum diff logsumexp mean prod sum var"
OF_INTEGERS = "amax argmin count_nonzero cumprod cumsum diff max median nansum prod sum"
REDUCTIONS = "all amax amin any count_nonzero logsumexp max mean min nanmean nansum prod std sum var"


@pytest.mark.parametrize("name", REDUCTIONS.split())
def test_axes_and_keepdim(compare, name):
    def call(fw, x):
        axes = (None, 1, -1, [0, 2], (-1, 1), [], [0, 1, 2])
        axes = [axis for axis in axes if axis != [] or name not in ("nanmean", "count_nonzero")]
        return [getattr(fw, name)(x, axis, keepdim=keepdim) for axis in axes for keepdim in (False, True)]

    compare(call, mask(2, 3, 4) if name in ("all", "any") else X)


@pytest.mark.parametrize("name", [*REDUCTIONS.split(), "argmax", "argmin", "median", "cumsum", "cumprod"])
def test_0d_and_empty(compare, name):
    compare(lambda fw, x: getattr(x, name)(), normal(), grad=name not in ("std", "var"))
    compare(lambda fw, x: getattr(x, name)(1), normal(0, 3), grad=False)
    if not name.endswith(("max", "min")):
        compare(lambda fw, x: getattr(x, name)(0), normal(0, 3), grad=False)


@pytest.mark.parametrize("name", RESPELLED.split())
def test_second_spellings(compare, name):
    def call(fw, x):
        result = getattr(fw, name)(input=x, dim=1)
        out = fw.zeros_like(result)
        getattr(fw, name)(x, axis=1, out=out)
        return result, out

    compare(call, X, grad=False)


@pytest.mark.parametrize("name", OF_INTEGERS.split())
def test_integers(compare, name):
    compare(lambda fw, x: getattr(fw, name)(x), INTEGERS)


@cases(
    sum_dtype=(lambda fw, x: [x.sum(1, "float64"), x.sum(1, True), fw.sum(x, 0, True, dtype="float64")], X),
    sum_keepdim_then_dtype=(lambda fw, x: fw.sum(x, 0, True, "float64"), X),
    sum_narrow=(lambda fw, x: [x.sum(dtype="int32"), (x > 0).sum(0), x.cumsum(1, "int32")], INTEGERS),
    mean_dtype=(lambda fw, x: [x.mean(dtype="float64"), fw.mean(x, 1, dtype="float32")], INTEGERS),
    prod_dtype=(lambda fw, x: [x.prod(1, dtype="float64"), fw.nansum(x, 1, "float64", True)], X),
    ties=(lambda fw, x: [x.max(), x.amax(), x.min(), x.amin(), x.argmax(), x.argmin()], f32(1, 3, 3, 1, 2)),
    positions=(lambda fw, x: [x.argmax(1), x.argmin(-1, True), x.argmax(keepdim=True), x.argmin(0, dtype="int32")], X),
    position_keepdims=(lambda fw, x: [fw.argmax(x, dim=0, keepdims=True), fw.argmax(x, fw.to_tensor(1))], X),
    var=(lambda fw, x: [x.var(1, False), x.var(correction=2), x.var(2, correction=0.5), x.std(1, False, True)], X),
    logsumexp_far=(lambda fw, x: fw.logsumexp(x), np.array([1000, 999, -INF])),
    nan=(lambda fw, x: [fw.nansum(x), fw.nanmean(x), fw.count_nonzero(x)], f32(NAN, 1, 0, 4)),
    median=(lambda fw, x: [x.median(), x.median(1), x.median(-1, True), x.median(keepdim=True)], X),
    median_min=(lambda fw, x: [x.median(mode="min"), x.median(2, mode="min"), x.median(1, True, "min")], X),
    median_aliases=(lambda fw, x: [fw.median(x, dim=2), fw.median(input=x), fw.median(x, dim=2, mode="avg")], X),
    median_ties=(lambda fw, x: [x.median(), x.median(mode="min")], f32(1, 2, 2, 2, 3)),
    median_nan=(lambda fw, x: [x.median(), x.median(0, mode="min")], f32(2, NAN, 1, 3)),
    median_integers=(lambda fw, x: [x.median(0), x.median(1, mode="min")], np.array([[1, 5, 2], [4, 0, 9]])),
    cumsum=(lambda fw, x: [x.cumsum(), x.cumsum(1), x.cumsum(-1, "float64"), x[0, 0, 0].cumsum(0)], X),
    cumprod=(lambda fw, x: [x.cumprod(), x.cumprod(1), fw.cumprod(input=x, dim=-1, dtype="float64")], X),
    cumprod_zeros=(lambda fw, x: x.cumprod(0), f32(2, 0, 3, 0, 4)),
    diff=(lambda fw, x: [x.diff(), x.diff(2), x.diff(axis=0), x.diff(2, 1, x[:, :1], x), x.diff(append=x)], X),
    diff_booleans=(lambda fw, x: [x.diff(), x.diff(2, 0)], mask(3, 4)),
)
def test_arguments(compare, case):
    compare(*case)
