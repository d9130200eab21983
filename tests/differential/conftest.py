import itertools
import sys
import warnings

import pytest

import oarlock

from ..support import default_place
from .recording import Recording
from .support import assert_same, outcome


@pytest.fixture(scope="session")
def paddle_if_installed():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            import paddle
        except ModuleNotFoundError:
            return None
    return paddle


@pytest.fixture(scope="session")
def paddle(paddle_if_installed):
    return paddle_if_installed or pytest.skip("needs Paddle: run `make test-paddle`")


@pytest.fixture(scope="module")
def recording(request):
    recording = Recording(request.path.stem)
    yield recording
    if request.config.getoption("--record"):
        recording.write()


@pytest.fixture
def compare(request, paddle_if_installed, recording):
    """`compare(function, *arrays)` checks that `function(fw, *tensors)` does the same on both frameworks.

    Without Paddle, its recorded results stand in for it. On a real GPU, oarlock on the CPU does.
    """
    calls = itertools.count()

    def check(function, *arrays, grad=True, tol=1e-5):
        ours = outcome(oarlock, function, arrays, grad)
        if oarlock.get_device() != "cpu" and not hasattr(sys.modules["cupy"], "IS_STAND_IN"):
            oarlock.seed(0)
            with default_place("cpu"):
                assert_same(ours, outcome(oarlock, function, arrays, grad), tol)
        elif paddle_if_installed is None:
            recording.check(request.node.name, next(calls), ours, tol)
        else:
            theirs = outcome(paddle_if_installed, function, arrays, grad)
            recording.add(request.node.name, theirs)
            assert_same(ours, theirs, tol)

    return check
