"""Elementwise functions, arithmetic, comparisons and the dtype of a mixed expression."""

import operator

import numpy as np
import pytest

from .support import integers, mask, normal, uniform

NAN, INF = np.nan, np.inf
X, Y, POSITIVE, INTEGERS = normal(2, 3), normal(3, seed=1), uniform(0.5, 2, 2, 3), integers(1, 9, 2, 3)
ODD = np.float32([NAN, INF, -INF, 0, 1, -1])


def f32(*values):
    return np.float32(values)


def cases(**table):
    return pytest.mark.parametrize("case", list(table.values()), ids=list(table))


ANYWHERE = "abs asinh atan ceil cos cosh deg2rad erf exp expm1 floor frac neg negative rad2deg round sign sin sinh"
DOMAINS = {
    **dict.fromkeys([*ANYWHERE.split(), "square", "tanh", "trunc"], (-3, 3)),
    **dict.fromkeys(["acosh", "log", "log10", "log1p", "log2", "reciprocal", "rsqrt", "sqrt"], (1.1, 4)),
    **dict.fromkeys(["acos", "asin", "atanh", "logit", "tan"], (0.1, 0.9)),
}


@pytest.mark.parametrize("name", DOMAINS)
def test_functions_of_one_tensor(compare, name):
    low, high = DOMAINS[name]
    arrays = uniform(low, high, 2, 3), uniform(low, high), uniform(low, high, 3, dtype="float64")
    compare(lambda fw, *xs: [[getattr(fw, name)(x), getattr(x, name)()] for x in xs], *arrays)
    compare(lambda fw, x: getattr(fw, name)(x), normal(0, 2), grad=False)


@pytest.mark.parametrize("name", DOMAINS)
def test_integers_and_odd_values_in_functions_of_one_tensor(compare, name):
    compare(lambda fw, *xs: [getattr(fw, name)(x) for x in xs], INTEGERS, ODD, grad=False)


WITH_OUT = "abs acos acosh asin atanh ceil cos cosh exp expm1 floor frac log log10 log1p log2 round rsqrt sign"


@pytest.mark.parametrize("name", WITH_OUT.split())
def test_input_and_out(compare, name):
    def call(fw, x):
        out = fw.zeros([2, 3])
        getattr(fw, name)(input=x, out=out)
        return out

    compare(call, uniform(*DOMAINS[name], 2, 3))


PAIRWISE = (
    "add atan2 div divide floor_mod fmax fmin logaddexp maximum minimum mod mul multiply pow remainder sub subtract"
)


@pytest.mark.parametrize("name", PAIRWISE.split())
def test_functions_of_two_tensors(compare, name):
    pairs = (POSITIVE, normal(2, 3, seed=2)), (uniform(1, 2), normal(seed=3))
    for pair in pairs:
        compare(lambda fw, x, y: [getattr(fw, name)(x, y), getattr(x, name)(y)], *pair)
    compare(lambda fw, x, y: getattr(fw, name)(x, y), uniform(1, 2, 2, 1, 3), normal(4, 1), grad=name != "atan2")
    compare(lambda fw, x, y: getattr(fw, name)(x, y), INTEGERS, integers(1, 4, 3))


COMPARISONS = "eq equal ge greater greater_equal greater_than gt le less less_equal less_than lt ne not_equal"


@pytest.mark.parametrize("name", [*COMPARISONS.split(), "logical_and", "logical_or", "logical_xor"])
def test_comparisons(compare, name):
    def call(fw, x, y):
        out = fw.zeros(fw.broadcast_shape(x.shape, y.shape), "bool")
        getattr(fw, name)(input=x, other=y, out=out)
        return getattr(fw, name)(x, y), out

    compare(call, integers(0, 3, 3, 4), integers(0, 3, 4))
    compare(call, mask(3, 4), mask(3, 1))
    compare(call, ODD, ODD[:, None], grad=False)


@pytest.mark.parametrize("name", ["bitwise_and", "bitwise_or", "bitwise_xor"])
def test_bitwise(compare, name):
    def call(fw, x, y):
        return getattr(fw, name)(x, y), fw.bitwise_not(x), ~y

    compare(call, integers(-9, 9, 2, 3), integers(0, 9, 3))
    compare(call, integers(0, 255, 4, dtype="uint8"), integers(0, 255, 4, seed=1, dtype="uint8"))
    compare(call, mask(6), mask(6, seed=1))


@cases(
    alpha=(lambda fw, x, y: [fw.add(x, y, alpha=2.5), fw.subtract(input=x, other=y, alpha=-2)], X, Y),
    integer_alpha=(lambda fw, x: fw.add(x, x, alpha=3), INTEGERS),
    add_n=(lambda fw, x, y: [fw.add_n([x, y, x]), fw.add_n(x), fw.add_n((y,))], X, POSITIVE),
    floor=(lambda fw, x, y: [fw.divide(x * 3, y, rounding_mode="floor"), fw.floor_divide(x * 3, other=y)], X, Y),
    trunc=(lambda fw, x, y: fw.divide(x * 3, y, rounding_mode="trunc"), X, Y),
    integer_rounding=(
        lambda fw, x, y: [fw.divide(x, y, rounding_mode=mode) for mode in ("floor", "trunc", None)] + [x % y],
        np.array([7, -7, 7, -7, 6, -6, 0]),
        np.array([2, 2, -2, -2, -3, 3, -5]),
    ),
    bytes_over_256=(lambda fw, x: x / 256, integers(0, 256, 4, dtype="uint8")),
    powers=(
        lambda fw, x: [fw.pow(x, y) for y in (0, 1, 2, 3, -1, 0.5)] + [fw.pow(input=x, exponent=4), 2**x],
        POSITIVE,
    ),
    powers_of_zero=(lambda fw, x, y: x**y, f32(0, 0, -2, 0), f32(0, 2, 2, 1)),
    scale=(lambda fw, x: [fw.scale(x), x.scale(2.5, 1), x.scale(-1, 3), x.scale(2, 1, bias_after_scale=False)], X),
    scale_by_tensor=(lambda fw, x, s: [fw.scale(x, s, 1.0), fw.scale(x, s, 1.0, False)], X, f32(1.5)),
    scale_act=(lambda fw, x: [fw.scale(x, 2, act=act) for act in ("relu", "tanh", "sigmoid", "softmax")], X),
    scale_integers=(lambda fw, x: [fw.scale(x, 2.0, 1.0), fw.scale(x.astype("int32"), 3, 1, False)], INTEGERS),
    round_halves=(
        lambda fw, x: [fw.round(x), fw.round(x, 1), x.round(decimals=-1)],
        f32(0.5, 1.5, -2.5, 1.25, 125, 135),
    ),
    logit_eps=(lambda fw, x: fw.logit(x, 0.1), f32(0, 1, 0.5, 2, -1, 0.2)),
    logit_ends=(lambda fw, x: fw.logit(x), f32(0, 1, 0.5, 2)),
    logaddexp_far=(lambda fw, x, y: fw.logaddexp(x, y), f32(1000, -1000, 1), f32(999, 0, 1)),
    maximum_ties=(lambda fw, x, y: [fw.maximum(x, y), fw.minimum(input=x, other=y)], f32(NAN, 1, 1), f32(1, NAN, 1)),
    fmax_ties=(lambda fw, x, y: [fw.fmax(x, y), fw.fmin(x, y)], f32(NAN, 1, NAN, 1), f32(1, NAN, NAN, 1)),
    nan_to_num=(lambda fw, x: [fw.nan_to_num(x, 1.0, 2.0, 3.0), fw.nan_to_num(x.detach().astype("float64"))], ODD),
    clip=(lambda fw, x: [fw.clip(x, -0.5, 0.5), x.clip(min=0), x.clip(max=0.0), x.clip(), fw.clamp(input=x, min=0)], X),
    clip_odd=(lambda fw, x: fw.clip(x, 0.0, 1.0), ODD),
    clip_tensors=(lambda fw, x, low, high: [x.clip(low, high), x[0, 0].clip(low), x.clip(0, high)], X, f32(0), f32(1)),
    clip_integers=(lambda fw, x: [x.clip(2, 5), x.clip(2.5, 5), x.clip(fw.to_tensor(2.5))], INTEGERS),
    lerp=(lambda fw, x, y, w: [fw.lerp(x, y, 0.3), fw.lerp(x, y, w), x.lerp(y, 1.5)], X, Y, uniform(0, 1, 2, 1)),
    tests=(lambda fw, x: [fw.isnan(x), fw.isinf(input=x), x.isfinite(), fw.logical_not(x)], ODD),
    isclose=(
        lambda fw, x, y: [
            [fw.isclose(x, y), fw.isclose(x, y, equal_nan=True), fw.isclose(x, y, 0.1), fw.isclose(x, y, 0.0, 1e-3)],
            [fw.allclose(x, y), fw.allclose(x, x), fw.allclose(x, x, equal_nan=True), x[3:].allclose(y[3:], atol=1.0)],
        ],
        ODD,
        f32(NAN, INF, 0, 1e-4, 1.05, -1),
    ),
    equal_all=(lambda fw, x: [fw.equal_all(x, x), fw.equal_all(x, x + 1), x.equal_all(x[0])], INTEGERS),
    shifts=(
        lambda fw, x, y: [fw.bitwise_left_shift(x, y), fw.bitwise_right_shift(x, y), x.bitwise_right_shift(y, False)],
        integers(-99, 99, 6, dtype="int32"),
        integers(0, 6, 6, dtype="int32"),
    ),
    where=(
        lambda fw, c, x, y: [fw.where(c, x, y), fw.where(c, x, 0.5), fw.where(c, input=1.0, other=y)],
        mask(2, 3),
        X,
        Y,
    ),
    where_numbers=(lambda fw, c: [fw.where(c, 1, 0), fw.where(c, 1.0, 0.0), fw.where(c, True, False)], mask(2, 3)),
    where_alone=(lambda fw, c: [fw.where(c), c.astype("float32").where(), fw.where(c[0])], mask(3, 4)),
)
def test_arguments(compare, case):
    compare(*case)


OPERATORS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "gt")}


@pytest.mark.parametrize("name", OPERATORS)
def test_a_number_changes_only_the_kind_of_a_tensor(compare, name):
    dtypes = ["int32", "int64", "float32", "float64"] + ["uint8", "float16", "bfloat16"] * (name in ("add", "mul"))

    def call(fw, x):
        pairs = [(x.astype(dtype), number) for dtype in dtypes for number in (2, 2.5)]
        return [[OPERATORS[name](*pair), OPERATORS[name](*reversed(pair))] for pair in pairs]

    compare(call, INTEGERS)


@pytest.mark.parametrize("shapes", [((2,), (2,)), ((2,), ()), ((), (2,)), ((), ())], ids=["11", "10", "01", "00"])
def test_promotion_between_tensors(compare, shapes):
    floats = [("float16", "float32"), ("bfloat16", "float32"), ("float32", "float64"), ("bfloat16", "float64")]
    mixed = [("int32", "int64"), ("int64", "float32"), ("int32", "float64"), ("bool", "float32"), ("bool", "int64")]
    pairs = floats + ([] if all(shapes) else mixed)
    if shapes[0] == shapes[1]:
        pairs.append(("float16", "bfloat16"))
    elif shapes[0]:
        pairs.remove(("float16", "float32"))  # Paddle cannot multiply float16 on the CPU.
    compare(lambda fw, x, y: [x.astype(a) * y.astype(b) for a, b in pairs], *(integers(1, 4, *s) for s in shapes))
