"""Run the tests in ranks/ on real jobs, with pytest-mpi under plain mpiexec."""

import re
import sys

import pytest

from oarlock_launch import mpiexec

from .support import ROOT, run


@pytest.mark.parametrize("transport", ["shm", "mpi"])
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_on_ranks(ranks, transport):
    # Under `-m mpi4py` and `-x`, the first rank to fail ends the job.
    pytest_command = ["-m", "mpi4py", "-m", "pytest", "-xq", "--with-mpi", "-p", "no:cacheprovider", "tests/ranks"]
    settings = mpiexec.environment(ranks, None) | {"OARLOCK_TRANSPORT": transport, "OARLOCK_TIMEOUT": "120"}
    starter = mpiexec.local_starter(mpiexec.find(), ranks)
    job = run(*starter, sys.executable, *pytest_command, env=settings, cwd=ROOT, timeout=280)
    assert job.returncode == 0, job.stdout[-8000:] + job.stderr[-2000:]
    assert len(re.findall(r"\d\d+ passed", job.stdout)) == ranks
