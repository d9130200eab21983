"""These tests run on every rank of a job, of any size, which tests/test_ranks.py starts."""

import importlib
import os

import pytest

import oarlock.distributed as dist


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.mpi)


@pytest.fixture(autouse=True, scope="session")
def job():
    dist.init_parallel_env()
    if os.environ.get("STAND_IN_MPI_TAKES_IT"):
        importlib.import_module("oarlock_comm.mpi_transport").is_cuda_aware = lambda: True
