import gc

import pytest

import oarlock as ol
from oarlock.core.mode import kernels
from oarlock.device import _gpu


def pytest_addoption(parser):
    parser.addoption("--place", default="cpu", help="where new tensors go; test_gpu.py reruns suites with 'gpu'")
    parser.addoption("--record", action="store_true", help="store what Paddle gives in tests/differential/recorded")


def pytest_configure(config):
    if config.getoption("--place") != "cpu":
        place = ol.set_device(config.getoption("--place"))
        _gpu._session.checks_at_once = True  # The suites expect a bad label to raise at once.
        if hasattr(place._namespace, "IS_STAND_IN"):  # It runs no CUDA.
            _gpu._session.kernels = {name: place._kernels[name] for name in ("linear", "matmul")}


def pytest_collection_finish():
    gc.freeze()  # Each full collection would walk the thousands of tests.


def pytest_ignore_collect(collection_path, config):
    """tests/ranks runs inside the jobs that test_ranks.py starts."""
    return True if collection_path.name == "ranks" and not config.getoption("--with-mpi", False) else None


@pytest.fixture(autouse=True)
def seeded():
    ol.seed(0)


@pytest.fixture(params=["native", "reference"])
def either_kernels(request, monkeypatch):
    monkeypatch.setattr(kernels, "enabled", request.param == "native")
