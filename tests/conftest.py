import pytest

import oarlock as ol
from oarlock.core.op import kernels


def pytest_ignore_collect(collection_path, config):
    """tests/ranks runs inside the jobs that test_ranks.py starts."""
    return True if collection_path.name == "ranks" and not config.getoption("--with-mpi") else None


@pytest.fixture(autouse=True)
def seeded():
    ol.seed(0)


@pytest.fixture(params=["native", "reference"])
def either_kernels(request, monkeypatch):
    monkeypatch.setattr(kernels, "enabled", request.param == "native")
