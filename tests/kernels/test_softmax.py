"""The softmax kernels against their references."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.kernels import softmax

from ..support import normal
from .support import check_against_reference

FUNCTIONS = pytest.mark.parametrize("function", [F.softmax, F.log_softmax])


@FUNCTIONS
@pytest.mark.parametrize("shape", [(1, 1, 1), (300, 3, 10), (5, 16, 32), (2, 17, 1031)])
def test_every_axis_in_every_layout(function, shape):
    x = normal(*shape) * 3
    for axis in range(3):
        for array in (x, x.transpose(2, 0, 1)):
            check_against_reference(lambda z, axis=axis: function(z, axis), array, tolerance=5e-5)
        check_against_reference(lambda z, axis=axis: function(z[::-1, ::2], axis), x, tolerance=5e-5)


@FUNCTIONS
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_and_infinity_spoil_only_their_own_row(function, axis):
    x = normal(8, 37)
    x[0, 3], x[1, 36], x[2, 0], x[3, 20], x[4], x[5, 1:] = np.nan, np.nan, np.inf, -np.inf, -np.inf, -1e30
    check_against_reference(lambda z: function(z, axis), x if axis else x.T.copy())


def test_a_long_row_keeps_the_small_terms_of_its_sum():
    x = np.full((1, 200_000), -17.5, "float32")
    x[0, 0] = 0
    exact = 1 / np.exp(x.astype("float64")).sum()
    assert F.softmax(ol.to_tensor(x)).numpy()[0, 0] == pytest.approx(exact, rel=1e-6)


def test_channels_last_memory_is_served_and_kept():
    x = normal(2, 5, 6, 7).transpose(0, 3, 1, 2)
    out = softmax.softmax(x, axis=1)
    assert out.strides == x.strides == softmax.softmax_gradient(None, x.copy(), out, 1).strides
