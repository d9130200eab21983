"""Run the tests in ranks/ on real jobs."""

import pytest

from .support import IS_EXHAUSTIVE, run_rank_tests

WHOLE = [(2, "shm"), ((2, 1), "shm")]
OTHERS = [(1, "shm"), (2, "mpi"), (3, "shm"), (3, "mpi"), (4, "shm"), (4, "mpi")]
GRADIENTS = ["-k", "test_data_parallel and not widths1 or test_unused or its_share_of_the_memory"]


@pytest.mark.parametrize("ranks, transport", WHOLE + OTHERS, ids=str)
def test_on_ranks(ranks, transport):
    run_rank_tests(ranks, transport, () if IS_EXHAUSTIVE or (ranks, transport) in WHOLE else GRADIENTS)
