"""The vector functions against float64, in units in the last place of float32."""

import math

import numpy as np
import pytest

from oarlock.kernels import elementary
from oarlock.kernels.native import start_of
from oarlock.kernels.simd import lanes, load, store
from oarlock_comm.jit import compiled

SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -1.0, 1e-45, -1e-45, 88.72283, 88.72284, -103.97, 3.4e38]
EVERYWHERE = np.concatenate(
    [
        np.arange(0, 1 << 32, 20011).astype("uint32").view("float32"),
        np.linspace(-110, 110, 100_001, dtype="float32"),
        np.linspace(-4, 4, 100_001, dtype="float32"),
        np.array(SPECIAL, "float32"),
    ]
)


def applied(function, x):
    @compiled()
    def loop(x, y):
        p, q = start_of(x), start_of(y)
        for i in range(0, x.size, lanes(p)):
            store(q + i, function(load(p + i, x.size - i)), x.size - i)

    y = np.empty_like(x)
    loop(x, y)
    return y


def worst_error(actual, exact):
    """Zeros must have the right sign, and what is not finite must be the same."""
    rounded = exact.astype("float32")
    finite, zero = np.isfinite(rounded), exact == 0
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(exact[zero]))
    return np.max(np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite])))


@pytest.mark.parametrize(
    ("name", "exact", "bound"),
    [
        ("exp", np.exp, 1.5),
        ("expm1", np.expm1, 2.5),
        ("log", np.log, 1.5),
        ("tanh", np.tanh, 3),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 3),
        ("erf", np.vectorize(math.erf), 2),
    ],
)
def test_a_function_is_accurate_over_the_whole_range(name, exact, bound):
    with np.errstate(all="ignore"):
        assert worst_error(applied(getattr(elementary, name), EVERYWHERE), exact(EVERYWHERE.astype("float64"))) < bound


def test_the_cheap_exponential_is_accurate_until_it_would_be_denormal():
    x = EVERYWHERE[~(EVERYWHERE > 0)]
    with np.errstate(all="ignore"):
        exact = np.where(x < np.float32(-87.33), 0, np.exp(x.astype("float64")))
        assert worst_error(applied(elementary.exp_of_nonpositive, x), exact) < 1.5
