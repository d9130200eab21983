"""Tensor's in-place forms, operators and small members, beside Paddle's."""

import numpy as np
import pytest

from .support import dtype_name, integers, mask, normal, uniform

X, Y, BITS = uniform(0.1, 0.9, 3, 3), uniform(0.5, 2, 3, 3, seed=1), integers(1, 9, 3, 3)

UNARY = """abs acos asin asinh atan atanh ceil cos cosh erf exp expm1 floor frac log log10 log1p log2 logit nan_to_num
    neg reciprocal round rsqrt sigmoid sin sinh sqrt square tan tanh tril triu trunc t flatten"""
BINARY = """add subtract multiply divide sub mul div remainder mod equal not_equal less_than less_equal greater_than
    greater_equal logical_and logical_or logical_xor"""


def changed(fw, name, x, *args):
    y = x.clone()
    assert (getattr(y, name) if hasattr(y, name) else lambda: getattr(fw, name)(y))(*args) is y
    return y


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_in_place(compare, name):
    compare(lambda fw, x: changed(fw, f"{name}_", x), X)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_in_place(compare, name):
    compare(lambda fw, x, y: changed(fw, f"{name}_", x, y), X, Y, grad=name in ("add", "subtract", "sub"))


@pytest.mark.parametrize("name", ["bitwise_and", "bitwise_or", "bitwise_xor", "floor_divide", "divide"])
def test_integers_in_place(compare, name):
    compare(lambda fw, x, y: changed(fw, f"{name}_", x, y), BITS, BITS.T.copy())


WITH_ARGUMENTS = {
    "addmm_": lambda fw: (fw.ones([3, 2]), fw.ones([2, 3]), 0.5, 2.0),
    "cast_": lambda fw: ("float64",),
    "clip_": lambda fw: (0.3, 0.6),
    "cumsum_": lambda fw: (1,),
    "fill_": lambda fw: (2,),
    "fill_diagonal_": lambda fw: (5.0, 1),
    "index_add_": lambda fw: (fw.to_tensor([0, 0]), 0, fw.ones([2, 3])),
    "lerp_": lambda fw: (fw.ones([3, 3]), 0.25),
    "masked_fill_": lambda fw: (fw.to_tensor(mask(3, 3)), 4.0),
    "pow_": lambda fw: (2.0,),
    "put_along_axis_": lambda fw: (fw.to_tensor([[1]]), 4.0, 0),
    "reshape_": lambda fw: ([-1, 1],),
    "scale_": lambda fw: (2.0, 1.0),
    "scatter_": lambda fw: (fw.to_tensor([1]), fw.ones([1, 3])),
    "transpose_": lambda fw: ([1, 0],),
    "unsqueeze_": lambda fw: ([0, 2],),
    "zero_": lambda fw: (),
}


@pytest.mark.parametrize("name", WITH_ARGUMENTS)
def test_in_place_with_arguments(compare, name):
    compare(lambda fw, x: changed(fw, name, x, *WITH_ARGUMENTS[name](fw)), X)


def augmented(fw, x):
    y = alias = x * 1
    y += 1
    y *= x
    z = y.clone()
    z[0] -= x[1]
    return y, alias, z


def facts(x):
    shape = x.shape
    return [
        [x.size, x.size(), x.size(1), x.size(dim=-1), shape.numel(), shape[1:].numel(), (1,) + shape[:1] + (7,)],
        [shape == (2, 3), shape != (2, 3), shape == [2, 3], shape[1:] == (3,), [0] + shape],
        [x.ndimension(), x.element_size(), x.itemsize, x.stride(), x.t().strides, x.stride(0)],
        [x.is_contiguous(), x.t().is_contiguous(), x.t().contiguous().is_contiguous()],
    ]


CASES = {
    "functions": (lambda fw, x: [fw.tanh_(x.clone()), fw.squeeze_(x[None].clone(), 0), fw.t_(x.clone())], X),
    "changed-kind": (
        lambda fw, x: [
            x.clone().cumsum_(),
            x.clone().cast_("int32"),
            x.clone().bitwise_not_(),
            x.clone().logical_not_(),
        ],
        BITS,
    ),
    "where_": (lambda fw, x, y: fw.where_(x > 0.5, x * 1, y), X, Y),
    "fill_diagonal_": (
        lambda fw: (
            [fw.zeros([7, 2]).fill_diagonal_(1, k, wrap) for k in (0, 1, -1) for wrap in (False, True)]
            + [fw.zeros([2, 2, 2]).fill_diagonal_(1), fw.zeros([2, 4]).fill_diagonal_(1, 1)]
        ),
    ),
    "copy_": (lambda fw, x: [fw.zeros([3, 3]).copy_(x), fw.zeros([2]).copy_(x, False)], X),
    "copy_-leaf": (lambda fw, x, y: x.copy_(y, True) * 2, X, Y),
    "flags": (lambda fw, x: [(x * 2).detach_().stop_gradient, x.detach().requires_grad_().stop_gradient], X),
    "augmented": (augmented, X),
    "reflected": (lambda fw, x, n: [+x, 2 - x, 2 / x, 2**x, 7 // n, 7 % n, 6 & n, 6 | n, 6 ^ n], X, BITS),
    "shifts": (lambda fw, n: [n << 2, -n >> 1, 1 << n, 999 >> n, n << n], BITS),
    "aliases": (
        lambda fw, x, y: [x.eq(y), x.ne(y), x.lt(y), x.ge(y), x.sub(y), x.mul(y), x.div(y), x.clamp(0.5)],
        X,
        Y,
    ),
    "shape": (lambda fw, x: [fw.shape(x), x.ravel().reshape(fw.shape(x)), fw.Size([1, 2]).numel()], X),
    "facts": (lambda fw, x: facts(x), normal(2, 3)),
    "converters": (
        lambda fw, x: [
            dtype_name(getattr(x, name)())
            for name in ("float", "double", "half", "bfloat16", "long", "int", "bool", "short", "byte", "char", "int16")
        ],
        X,
    ),
    "type_as": (
        lambda fw, x: [x.type_as(fw.ones([1], "float64")), x.softmax(), x[None].softmax(), x.softmax(dim=0)],
        X,
    ),
    "new": (
        lambda fw, x: [x.new_zeros(2, 3), x.new_ones([2], dtype="int32"), x.new_full([1], 2), x.new_empty([4]).shape],
        np.zeros(1),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_paddle(compare, case):
    compare(*CASES[case])
