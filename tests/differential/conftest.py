import warnings

import pytest

import oarlock

from .support import assert_same, outcome


@pytest.fixture(scope="session")
def paddle():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("paddle", reason="needs paddlepaddle: run `make test-paddle`")


@pytest.fixture
def compare(paddle):
    """`compare(function, *arrays)` checks that `function(fw, *tensors)` does the same on both frameworks."""

    def check(function, *arrays, grad=True, tol=1e-5):
        assert_same(outcome(oarlock, function, arrays, grad), outcome(paddle, function, arrays, grad), tol)

    return check
