"""The kernels that read their arguments themselves: what they accept, and that they keep no references."""

import itertools
import pickle
import sys

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.kernels import dense, rectifiers

from ..support import assert_close, normal
from .support import fenced

FORMS = {
    "dense": fenced,
    "columns": lambda array: fenced(np.asfortranarray(array)),
    "gaps": lambda array: fenced(array.repeat(2, -1))[..., ::2],
    "unpickled": lambda array: pickle.loads(pickle.dumps(array)),  # Its dtype is another object.
}


def linear_and_gradients(arrays, wanted):
    x, weight, bias, dy = arrays
    read = x if wanted[1] else None, weight if wanted[0] else None
    return dense.linear(x, weight, bias), *dense.linear_gradients(wanted, [None] * 3, dy, *read)


@pytest.mark.parametrize("wanted", list(itertools.product([False, True], repeat=3))[1:])
@pytest.mark.parametrize("leading", [(), (5,), (2, 1, 3)])
def test_a_small_layer_gives_the_same_bits_in_any_form(leading, wanted):
    x, weight, bias, dy = arrays = normal(*leading, 7), normal(7, 19, seed=1), normal(19), normal(*leading, 19, seed=2)
    rows, pulls = x.reshape(-1, 7), dy.reshape(-1, 19)
    truths = x @ weight + bias, dy @ weight.T, rows.T @ pulls, pulls.sum(0)
    plain = linear_and_gradients(arrays, wanted)
    for result, truth, is_wanted in zip(plain, truths, (True, *wanted), strict=True):
        assert_close(result, truth) if is_wanted else np.testing.assert_equal(result, None)
    for form, position in itertools.product(FORMS.values(), range(4)):
        changed = [form(array) if k == position else array for k, array in enumerate(arrays)]
        np.testing.assert_equal(linear_and_gradients(changed, wanted), plain)


@pytest.mark.parametrize(
    "x, weight, bias",
    [
        (normal(2, 4), normal(3, 5), None),
        (normal(2, 3), normal(3, 5), normal(4)),
        (normal(2, 3), normal(3, 5), normal(1, 5)),
        (normal(2, 3), normal(3, 5), normal(5).astype("int32")),
        (normal(2, 3).astype("int32"), normal(3, 5), None),
        (normal(0, 3), normal(3, 5), None),
        (np.array(1, "float32"), normal(1, 5), None),
        (np.float32(1), normal(1, 5), None),
    ],
)
def test_a_layer_whose_arrays_do_not_fit_is_declined(x, weight, bias):
    assert dense.linear(x, weight, bias) is None


def test_gradients_whose_arrays_do_not_fit_are_declined():
    dy, x, weight = normal(2, 5), normal(2, 3), normal(3, 5)
    for arrays in ((dy, x[:1], weight), (dy, x, weight[:2]), (dy, x.astype("int32"), weight), (dy[:0], x[:0], weight)):
        assert dense.linear_gradients([True] * 3, [None] * 3, *arrays) is None


@pytest.mark.parametrize("shapes", [((), ()), ((2, 3), (2, 3)), ((3, 1), (1, 3)), ((3,), (1, 3)), ((1,), ())])
def test_a_small_sweep_broadcasts_operands_of_one_size(shapes):
    out, dy = (np.array(normal(*shape, seed=seed)) for seed, shape in enumerate(shapes))
    np.testing.assert_array_equal(rectifiers.relu_gradient(None, dy, out), np.where(out > 0, dy, 0), strict=True)


@pytest.mark.parametrize("rows", [0, 3, 100])
def test_arrays_may_have_as_many_axes_as_numpy_allows(rows):
    x, weight = normal(*[1] * 62, rows, 70), normal(70, 70, seed=1) / 8
    assert_close(F.relu(F.linear(ol.to_tensor(x), ol.to_tensor(weight))), np.maximum(x @ weight, 0))
    assert_close(ol.matmul(ol.to_tensor(x), ol.to_tensor(weight[None])), x @ weight)


def test_no_reference_is_lost_or_kept():
    x, weight, dy = normal(2, 3), normal(3, 5), normal(2, 5)

    def calls():
        dense.linear(x, weight), dense.linear(dy, weight), rectifiers.relu(x), rectifiers.relu(x.T)
        dense.linear_gradients([False, True], [None, None], dy, x, None)
        return dense.linear_gradients([True, False], [None, None], dy, None, weight)[0]

    fresh, result = np.empty(1), calls()
    assert sys.getrefcount(result) == sys.getrefcount(fresh)
    before = np.array([sys.getrefcount(each) for each in (x, weight, dy, x.dtype, None)])
    for _ in range(1000):
        calls()
    after = np.array([sys.getrefcount(each) for each in (x, weight, dy, x.dtype, None)])
    assert abs(after - before).max() < 100
