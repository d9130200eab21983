import os

import pytest

import oarlock as ol
from oarlock.core.op import kernels


def pytest_addoption(parser):
    parser.addoption("--place", default="cpu", help="where new tensors go; test_gpu.py reruns suites with 'gpu'")
    parser.addoption("--record", action="store_true", help="store what Paddle gives in tests/differential/recorded")


def pytest_configure(config):
    if config.getoption("--place") != "cpu":
        os.environ.setdefault("CUDA_LAUNCH_BLOCKING", "1")  # The suites expect a bad label to raise at once.
        place = ol.set_device(config.getoption("--place"))
        if getattr(place._namespace, "IS_STAND_IN", False):
            place._kernels.clear()


def pytest_ignore_collect(collection_path, config):
    """tests/ranks runs inside the jobs that test_ranks.py starts."""
    return True if collection_path.name == "ranks" and not config.getoption("--with-mpi", False) else None


@pytest.fixture(autouse=True)
def seeded():
    ol.seed(0)


@pytest.fixture(params=["native", "reference"])
def either_kernels(request, monkeypatch):
    monkeypatch.setattr(kernels, "enabled", request.param == "native")
