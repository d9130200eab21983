"""The functions that are written out for each plan."""

import traceback

import numpy as np
import pytest

import oarlock as ol
from oarlock.core import op_code
from oarlock.core.tensor import Tensor

from .support import leaf, normal


@pytest.mark.parametrize("count", [1, 2, 6, 7, 40])
@pytest.mark.parametrize("every", [1, 3])
def test_each_wanted_input_of_a_long_list_gets_its_own_gradient(count, every):
    parts, pull = [leaf(normal(2, seed=k)) for k in range(count)], normal(count, 2)
    for k, part in enumerate(parts):
        part.stop_gradient = k % every != 0
    ol.concat(parts).backward(ol.to_tensor(pull.ravel()))
    for k, part in enumerate(parts):
        np.testing.assert_equal(None if part.grad is None else part.grad.numpy(), None if k % every else pull[k])


def test_a_growing_list_needs_no_more_code():
    def run(count):
        ol.concat([leaf([1.0]) for _ in range(count)]).sum().backward()
        return op_code._code_of.cache_info().misses

    assert len({run(count) for count in range(10, 30)}) == 1


def test_a_traceback_shows_the_written_line(monkeypatch):
    x = leaf([1.0])
    monkeypatch.setattr(Tensor, "_alias", None)
    with pytest.raises(TypeError) as caught:
        x.exp()
    assert "output._alias()" in "".join(traceback.format_tb(caught.tb))
