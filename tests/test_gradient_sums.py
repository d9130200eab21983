"""The walk adds one gradient into another only when nothing else can see that one."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.core import slots
from oarlock.core.memory import empty
from oarlock.core.ownership import is_sole_holder
from oarlock.core.tensor import wrap

from .support import assert_close, leaf, normal


@pytest.mark.parametrize("make", [lambda: np.ones(3), lambda: empty((64, 64), "float32").T])
def test_a_fresh_array_has_a_sole_holder_until_something_else_leads_to_it(make):
    holder = [wrap(make())]
    assert is_sole_holder(holder, 0)
    for lead in (lambda t: t, lambda t: t._data, lambda t: t._data[1:], lambda t: memoryview(t._data)):
        other = lead(holder[0])
        assert not is_sole_holder(holder, 0)
        del other
    assert is_sole_holder(holder, 0)


@pytest.mark.parametrize("make", [lambda: np.broadcast_to(np.ones(1), 3), lambda: np.frombuffer(bytearray(8))])
def test_broadcast_or_foreign_memory_has_none(make):
    assert not is_sole_holder([wrap(make())], 0)


def test_a_residual_chain_needs_no_new_array_for_its_sums(monkeypatch):
    x = h = leaf(normal(4))
    for _ in range(3):
        h = h + h.sin()
    total = (h * 2).sum()
    (expected,) = ol.grad(total, x, create_graph=True)
    monkeypatch.setattr(slots, "add", None)
    total.backward()
    assert_close(x.grad, expected)


def test_a_gradient_that_is_shared_is_left_alone():
    x, y = leaf(normal(2, 2)), leaf(normal(4))
    a, b = x * 1, y * 1
    early = (a * 3).sum()
    both = (a + b.reshape([2, 2])) * 5  # Its gradient reaches `a`, and as a view `b`, before that of `early` does.
    for_a, for_sum = ol.grad(both.sum() + early, [a, both])
    (both.sum() + early).backward()
    assert x.grad.tolist() == for_a.tolist() == [[8, 8]] * 2 and y.grad.tolist() == [5] * 4
    assert for_sum.tolist() == [[1, 1]] * 2
