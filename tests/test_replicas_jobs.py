"""Replicas end with the bits of one plain process, however the job is laid out."""

import json
import re
import sys

import pytest

from oarlock_launch import mpiexec

from .support import IS_EXHAUSTIVE, ROOT, plain_starter, run

SCRIPT = ROOT / "tests" / "replicas_rank.py"
# The ranks on each host, and the transport asked for.
SAMPLED = [((1, 1), "shm")]
OTHERS = [((2,), "shm"), ((2,), "mpi"), ((3,), "shm"), ((4,), "mpi"), ((2, 1), "shm"), ((2, 2), "shm"), ((1, 3), "mpi")]


def report(hosts, transport, *options):
    """What all ranks have said."""
    starter = plain_starter(*hosts) if hosts else []
    env = (mpiexec.environment(sum(hosts), None) if hosts else {}) | {"OARLOCK_TRANSPORT": transport}
    env |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OARLOCK_TIMEOUT": "120"}
    job = run(*starter, sys.executable, SCRIPT, *options, env=env, timeout=200)
    lines = re.findall(r'{"digests".*?"transport": ".*?"}', job.stdout)
    assert job.returncode == 0 and len(lines) == max(sum(hosts), 1) and len(set(lines)) == 1, job.stdout + job.stderr
    assert not hosts or "Warning" not in job.stderr
    return json.loads(lines[0])


@pytest.fixture(scope="module")
def truth():
    alone = report((), "shm")
    assert alone["transport"] == ""  # MPI was never loaded.
    digests = alone["digests"]
    assert digests["sharded"] == digests["plain"] != digests["four"]
    return digests


@pytest.mark.parametrize("hosts, transport", SAMPLED + OTHERS * IS_EXHAUSTIVE, ids=str)
def test_any_ranks_give_the_same_bits(truth, hosts, transport):
    said = report(hosts, transport, "--workers", hosts[0] % 2)
    assert said["digests"] == truth
    assert said["transport"] == ("shm+mpi" if transport == "shm" and len(hosts) > 1 else transport)


@pytest.mark.parametrize("first, then", [(2, 0), *[(0, 1), (1, 1)] * IS_EXHAUSTIVE])
def test_a_run_stopped_on_four_ranks_resumes_on_three(truth, tmp_path, first, then):
    assert report((4,), "shm", "--save", tmp_path, "--workers", first)["digests"] == truth
    resumed = report((3,), "mpi", "--resume", tmp_path, "--workers", then)
    assert resumed["digests"] == truth and resumed["resumed"] == truth["plain"]
