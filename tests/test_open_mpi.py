"""A site's Open MPI. `make test-openmpi` installs one, and sets OPEN_MPI to its prefix."""

import glob
import os
import signal
import sys

import pytest

from .jobs import CLUSTER_RANK, Job, fake_hosts, trained_ranks
from .support import LAUNCH, ROOT, run, write_script
from .test_hosts import NETWORK, can_make_a_network

PREFIX = os.environ.get("OPEN_MPI")
SITE = {"MPI4PY_LIBMPI": f"{PREFIX}/lib/libmpi{'.40.dylib' if sys.platform == 'darwin' else '.so.40'}"}
PLAIN = [f"{PREFIX}/bin/mpiexec", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
PLAIN += ["--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
# Open MPI tells hosts apart by their names.
AGENT = """#!/bin/sh
[ $1 = 10.77.0.1 ] && shift && exec sh -c "$*"
shift; cd /
exec env -i PATH="$PATH" HOME="$HOME" TEST_JOB="$TEST_JOB" nsenter -n -t $FAR unshare -u sh -c "hostname far; $*"
"""
# What `srun --mpi=pmix` leaves a rank with.
AS_SRUN = """
export SLURM_PROCID=$OMPI_COMM_WORLD_RANK SLURM_LOCALID=$OMPI_COMM_WORLD_RANK SLURM_STEP_NUM_TASKS=2
unset $(env | grep -o '^OMPI_COMM_WORLD_[A-Z_]*'); exec "$@"
"""

pytestmark = pytest.mark.skipif(not PREFIX, reason="run by make test-openmpi")


def shared_files():
    return {*glob.glob("/dev/shm/sm_segment*"), *glob.glob("/dev/shm/open-mpi-*")}


@pytest.mark.parametrize(
    "starter",
    [
        [LAUNCH, "--nproc", 2],
        [*PLAIN, "-n", 2, sys.executable],
        [*PLAIN, "-n", 2, "sh", "-c", AS_SRUN, "sh", sys.executable],
    ],
    ids=["launch", "mpiexec", "srun"],
)
def test_training(starter):
    job = run(*starter, CLUSTER_RANK, env=SITE)
    facts = trained_ranks(job.stdout + job.stderr, 2)
    assert job.returncode == 0 and facts["library"] == ["Open MPI"] * 2 and facts["local"] == [0, 1]


@pytest.mark.parametrize(
    "hosts, local", [("10.77.0.1:2,10.77.0.2:1", [0, 1, 0]), ("10.77.0.2:1,10.77.0.1:2", [0, 0, 1])]
)
def test_launch_on_two_hosts(tmp_path, hosts, local):
    if not can_make_a_network():
        pytest.skip("needs user namespaces and iproute2")
    (tmp_path / "agent").write_text(AGENT)
    (tmp_path / "agent").chmod(0o755)
    command, note = [LAUNCH, *fake_hosts(tmp_path, hosts), CLUSTER_RANK], "; touch x `touch y` '\"\n*"
    with Job(tmp_path, "-rn", "sh", "-c", NETWORK, "sh", *command, program="unshare", env=SITE | {"NOTE": note}) as job:
        assert job.finish() == 0, job.output
    facts = trained_ranks(job.output, 3)
    assert facts["transport"] == ["shm+mpi"] * 3 and facts["local"] == local and facts["note"] == [note] * 3


def test_arguments_and_input_arrive(tmp_path):
    words = [":", "--mca", "a", "b", "'\" $x", ""]
    script = write_script(tmp_path, "import sys; print(sys.argv[1:], sys.stdin.read())", "")
    assert run(LAUNCH, "--nproc", 1, script, *words, env=SITE, input="typed").stdout == f"[rank 0] {words} typed\n"


@pytest.mark.parametrize(
    "fault, code", [("1 / 0", 1), ("os.kill(os.getpid(), signal.SIGKILL)", 137), ("os._exit(0)", 1)]
)
def test_a_failure_is_named_and_leaves_nothing(tmp_path, fault, code):
    script = write_script(tmp_path, f"dist.init_parallel_env(); rank and {fault}; dist.barrier()")
    before = shared_files()
    with Job(tmp_path, "--nproc", 2, script, env=SITE) as job:
        assert job.finish() == code
    assert "rank 1 " in job.summary.splitlines()[0] and shared_files() <= before, job.output


def test_a_stop_leaves_time_to_save(tmp_path):
    body = """
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1.5), print("saved"), sys.exit(0)))
        dist.init_parallel_env()
        print("ready")
        time.sleep(100)
    """
    with Job(tmp_path, "--nproc", 2, write_script(tmp_path, body), env=SITE) as job:
        job.wait_for("ready", 2)
        job.launcher.send_signal(signal.SIGTERM)
        assert job.finish() == 0 and job.output.count("saved") == 2, job.output


@pytest.mark.parametrize("transport", ["shm", "mpi"], ids="over {}".format)  # pytest-mpi skips the bare id "mpi".
def test_on_ranks(transport):
    tests = ["-m", "mpi4py", "-m", "pytest", "-xq", "--color=no", "--with-mpi", "-p", "no:cacheprovider", "tests/ranks"]
    job = run(
        *PLAIN, "-n", 3, sys.executable, *tests, env=SITE | {"OARLOCK_TRANSPORT": transport}, cwd=ROOT, timeout=280
    )
    assert job.returncode == 0 and job.stdout.count(" passed") == 3, job.stdout[-8000:] + job.stderr[-2000:]
