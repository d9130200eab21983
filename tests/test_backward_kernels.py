"""A kernel for all of an op's gradients, and the by-products that the forward kernel leaves it."""

import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock.core.op import Effect, Kind, Op, Precision
from oarlock.distributed.fleet.utils import recompute
from oarlock.ops.specs import like_input

from .support import assert_close, leaf, reference_kernels

X, WEIGHT = np.float32([0.5, -1]), np.float32([2, 3])


class ScaledExp:
    """`exp(x) * weight`, with kernels that note what they are given."""

    def __init__(self):
        self.made, self.calls = [], []

        def scaled_exp(xp, x, weight):
            return xp.exp(x) * weight

        self.op = Op(
            scaled_exp, lambda x, _: like_input(x), Kind.OPAQUE, (), Effect.NONE, Precision.KEEP, *self.kernels()
        )
        self.op.gradient("x")(lambda dy, x, weight: dy * x.exp() * weight)
        self.op.gradient("weight")(lambda dy, x: dy * x.exp())

    def kernels(self):
        def forward(x, weight, by_products=None):
            exp = np.exp(x)
            if by_products is not None:
                by_products["exp"] = exp
                self.made.append(weakref.ref(exp))
            return exp * weight

        def backward(wanted, into, dy, weight, out, by_products):
            self.calls.append({"wanted": wanted, "into": into, "weight": weight, "dtype": dy.dtype})
            return dy * out if wanted[0] else None, np.multiply(dy, by_products["exp"], out=into[1])

        return forward, backward


@pytest.fixture
def scaled():
    return ScaledExp()


def assert_gradients(x, weight, factor=1, tolerance=1e-5):
    assert_close(x.grad.astype("float32"), factor * np.exp(X) * WEIGHT, tolerance)
    assert_close(weight.grad.astype("float32"), factor * np.exp(X), tolerance)


def test_one_call_gives_all_gradients_and_by_products_go_with_the_node(scaled):
    x, weight = leaf(X), leaf(WEIGHT)
    y = scaled.op(x, weight)
    assert scaled.made[0]() is not None
    y.backward()
    assert_gradients(x, weight)
    assert len(scaled.calls) == 1 and scaled.made[0]() is None


def test_no_by_products_are_made_without_a_gradient(scaled):
    scaled.op(ol.to_tensor(X), ol.to_tensor(WEIGHT))
    with ol.no_grad():
        scaled.op(leaf(X), leaf(WEIGHT))
    assert not scaled.made


def test_the_kernel_learns_what_is_wanted_and_where_it_belongs(scaled):
    weight = leaf(WEIGHT)
    for _ in range(2):
        weight.clear_grad()
        scaled.op(ol.to_tensor(X), weight).backward()
    call = scaled.calls[1]
    assert call["wanted"] == [False, True] and call["weight"] is None
    assert call["into"][0] is None and call["into"][1] is weight.grad._data
    assert_close(weight.grad, np.exp(X))


def test_the_rules_run_without_by_products(scaled):
    x, weight = leaf(X), leaf(WEIGHT)
    with reference_kernels():
        y = scaled.op(x, weight)
    y.backward()
    assert_gradients(x, weight)
    assert not scaled.calls


@pytest.mark.parametrize("run", [lambda block: block(), recompute])
def test_the_rules_run_when_the_output_that_only_the_kernel_reads_has_changed(scaled, run):
    x, weight = leaf(X), leaf(WEIGHT)
    run(lambda: scaled.op(x, weight).scale_(3)).backward()
    assert_gradients(x, weight, factor=3)
    assert not scaled.calls


def test_the_rules_give_higher_derivatives(scaled):
    x = leaf(X)
    (slope,) = ol.grad(scaled.op(x, leaf(WEIGHT)), x, create_graph=True)
    assert not scaled.calls
    assert_close(ol.grad(slope, x)[0], np.exp(X) * WEIGHT)


def test_recompute_drops_by_products_and_makes_them_again(scaled):
    x, weight = leaf(X), leaf(WEIGHT)
    y = recompute(scaled.op, x, weight)
    assert scaled.made[0]() is None
    y.backward()
    assert_gradients(x, weight)
    assert len(scaled.calls) == 1 and scaled.made[1]() is None


def test_the_kernel_sees_no_16_bit_floats(scaled):
    x, weight = leaf(X, "float16"), leaf(WEIGHT, "float16")
    scaled.op(x, weight).backward()
    assert scaled.calls[0]["dtype"] == scaled.calls[0]["weight"].dtype == np.float32
    assert_gradients(x, weight, tolerance=1e-2)
