"""Run the tests in ranks/ on real jobs."""

import pytest

from .support import run_rank_tests


@pytest.mark.parametrize("transport", ["shm", "mpi"])
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_on_ranks(ranks, transport):
    run_rank_tests(ranks, transport)
