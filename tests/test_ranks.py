"""Run the tests in ranks/ on real jobs."""

import itertools

import pytest

from .support import run_rank_tests


@pytest.mark.parametrize("ranks, transport", [(1, "shm"), *itertools.product([2, 3, 4], ["shm", "mpi"])])
def test_on_ranks(ranks, transport):
    run_rank_tests(ranks, transport)
