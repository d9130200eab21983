"""Run the tests in ranks/ on real jobs."""

import pytest

from .support import run_rank_tests

JOBS = [(1, "shm"), (2, "shm"), (2, "mpi"), (3, "shm"), ((2, 1), "shm"), (4, "shm"), (4, "mpi")]


@pytest.mark.parametrize("ranks, transport", JOBS, ids=str)
def test_on_ranks(ranks, transport):
    run_rank_tests(ranks, transport)
