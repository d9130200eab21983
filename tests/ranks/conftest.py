"""These tests run on every rank of a job, of any size, which tests/test_ranks.py starts."""

import pytest

import oarlock.distributed as dist


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.mpi)


@pytest.fixture(autouse=True, scope="session")
def job():
    dist.init_parallel_env()
