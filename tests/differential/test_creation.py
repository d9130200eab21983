"""Making tensors, and asking what they are."""

import numpy as np
import pytest

from .support import integers, normal
from .test_math import cases

X, INTEGERS = normal(2, 3), integers(0, 5, 2, dtype="int32")


def described(*tensors):
    return [(list(t.shape), str(t.dtype).removeprefix("paddle."), t.stop_gradient) for t in tensors]


@cases(
    to_tensor=lambda fw: [fw.to_tensor(data) for data in (1, 1.5, True, [], [[1, 2.5]], np.float64(1), [np.ones(2)])],
    to_tensor_of_tensors=lambda fw: [fw.to_tensor([fw.ones([2], dtype)] * 2) for dtype in ("float64", "int32")],
    to_tensor_arguments=lambda fw: described(
        fw.to_tensor([1], "float16", "cpu", False), fw.as_tensor([1.0], device="cpu")
    ),
    from_numpy=lambda fw: fw.from_numpy(np.arange(6).reshape(2, 3)),
    full=lambda fw: [fw.full([2], value) for value in (3, True, "1.5", np.float64(3), fw.to_tensor(3), fw.ones([1]))],
    full_dtypes=lambda fw: [fw.full(2, 1.5, "int32"), fw.full(size=[], fill_value=2**62 + 1, dtype="int64")],
    shapes=lambda fw: [fw.ones(shape) for shape in ([], [0, 2], 2, (2, fw.to_tensor(1)), fw.to_tensor([1, 2]))],
    separate_lengths=lambda fw: [fw.zeros(2, 3), fw.ones(2, 1, dtype="bool"), fw.zeros(size=[2])],
    arange=lambda fw: [fw.arange(*args) for args in [(3,), (1, 7, 2), (3, 0), (3, 0, -1), (0, 3, 1.0), (2.5,)]],
    arange_last_value=lambda fw: [fw.arange(a, b, c) for a, b, c in [(1, 1.3, 0.1), (0, 0.6, 0.2), (0, 2.1, 0.3)]],
    arange_dtypes=lambda fw: [fw.arange(0.5, 3.5, 1, dtype) for dtype in ("int32", "int64", "float64")],
    arange_tensors=lambda fw: [fw.arange(fw.to_tensor(3, "int32")), fw.arange(0, fw.to_tensor(2.0)), fw.arange(end=2)],
    linspace=lambda fw: [fw.linspace(0, 1, num) for num in (0, 1, 4, fw.to_tensor(3))],
    linspace_dtypes=lambda fw: [fw.linspace(0.5, end=10.7, steps=4, dtype=dtype) for dtype in ("int32", "float64")],
    logspace=lambda fw: [
        fw.logspace(0, 2, 3),
        fw.logspace(0, 3, 3, 2, "int32"),
        fw.logspace(-1, 1, 1, dtype="float64"),
    ],
    eye=lambda fw: [fw.eye(2), fw.eye(2, 3, "int64"), fw.eye(n=3, m=1), fw.eye(0), fw.eye(fw.to_tensor(2))],
    draws=lambda fw: described(
        *(fw.rand([2, 3]), fw.rand(2, 1), fw.randn([], "float64"), fw.standard_normal([2]), fw.uniform([0, 2])),
        *(fw.randint(5), fw.randint(0, 5, [2], "int32"), fw.randperm(3), fw.randperm(2, "float32")),
        *(fw.normal(size=[2]), fw.normal(fw.ones([2], "float64")), fw.normal(0.0, fw.ones([2, 1]))),
        *(fw.bernoulli(fw.ones([2])), fw.multinomial(fw.ones([2, 3]), 2), fw.ones([3]).multinomial(5, True)),
    ),
    certain_draws=lambda fw: [fw.bernoulli(fw.eye(2)), fw.bernoulli(fw.eye(2), p=1.0), fw.multinomial(fw.eye(3))],
)
def test_without_inputs(compare, case):
    compare(case)


@pytest.mark.parametrize(
    "name, args",
    [pytest.param(name, ([2],), id=name) for name in ("zeros", "ones", "empty", "rand", "randn", "uniform")]
    + [pytest.param(*pair, id=pair[0]) for pair in [("full", ([2], 1)), ("eye", (2,)), ("arange", (2.0,))]]
    + [pytest.param("linspace", (0, 1, 2), id="linspace")],
)
def test_device_requires_grad_and_out(compare, name, args):
    def call(fw):
        make = getattr(fw, name)
        out = fw.ones_like(make(*args))
        make(*args, out=out)
        drawn = name in ("empty", "rand", "randn", "uniform")
        return described(make(*args, dtype="float64", device="cpu", requires_grad=True)), None if drawn else out

    compare(call)


@cases(
    like=(lambda fw, x: [fw.zeros_like(x), fw.ones_like(input=x, dtype="bool"), fw.full_like(x, 2.5)], INTEGERS),
    like_keywords=(
        lambda fw, x: described(
            *(f(x, device="cpu", requires_grad=True) for f in (fw.zeros_like, fw.empty_like, fw.rand_like)),
            *(fw.randn_like(x, "float64"), fw.randint_like(x, 5), fw.full_like(x, 1, requires_grad=True)),
        ),
        X,
    ),
    meshgrid=(lambda fw, x, y: [fw.meshgrid(x, y), fw.meshgrid([x, y, x], indexing="xy")], normal(2), normal(3)),
    meshgrid_0d=(lambda fw, x, y: fw.meshgrid(x, y), normal(), normal(3)),
    sizes=(
        lambda fw, x: [fw.shape(x), fw.shape(x[0, 0]), fw.rank(x), fw.numel(x), fw.is_empty(x), x[:0].is_empty()],
        X,
    ),
    kinds=(
        lambda fw, *xs: [[fw.is_floating_point(x), x.is_integer(), fw.is_tensor(x), x.is_complex()] for x in xs],
        *(X, INTEGERS, INTEGERS > 0),
    ),
    tolist=(lambda fw, x: [fw.tolist(x), fw.tolist(x[0]), fw.is_tensor(obj=[1])], INTEGERS),
)
def test_with_inputs(compare, case):
    compare(*case)
