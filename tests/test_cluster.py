"""Other starters and other MPIs, and who reduces with whom between hosts."""

import itertools
import math
import os
import sys
from fractions import Fraction

import pytest

from oarlock_comm import environment, teams
from oarlock_launch import cores, mpiexec

from .jobs import CLUSTER_RANK, trained_ranks
from .support import LAUNCH, plain_starter, run, write_script

# What `srun --mpi=pmi2` leaves a rank with. MPICH's mpiexec stands in for Slurm's end of that protocol.
AS_SRUN = """
export SLURM_PROCID=$PMI_RANK SLURM_LOCALID=$MPI_LOCALRANKID SLURM_STEP_NUM_TASKS=$PMI_SIZE
unset MPI_LOCALRANKID MPI_LOCALNRANKS; exec "$@"
"""
SRUN = {"SLURM_PROCID": "1", "SLURM_LOCALID": "0", "SLURM_STEP_NUM_TASKS": "2"}


@pytest.mark.parametrize("hosts", [[[0], [1]], [[0, 2], [1, 3]], [[0, 1, 2], [3, 4], [5]], [[0], [*range(1, 65)]]])
def test_the_ranks_of_each_host_divide_an_array_evenly_and_agree_on_their_peers(hosts):
    lanes = {rank: teams.lanes_of(rank, hosts) for host in hosts for rank in host}
    for host in hosts:
        for seat, rank in enumerate(host):
            own = lanes[rank]
            assert (own[0].start, own[-1].end) == (Fraction(seat, len(host)), Fraction(seat + 1, len(host)))
            assert all(a.end == b.start for a, b in itertools.pairwise(own))
            assert all(lane in lanes[peer] and len(lane.peers) == len(hosts) for lane in own for peer in lane.peers)


def test_teams_are_small_and_cover_all_peers():
    assert [teams.team_sizes(peers) for peers in (2, 8, 12, 22, 128)] == [[2], [8], [6, 2], [2, 11], [8, 8, 2]]
    assert all(math.prod(teams.team_sizes(peers)) == peers for peers in range(1, 200))


def test_training_under_srun_on_two_hosts():
    starter = [*plain_starter(1, 2), "sh", "-c", AS_SRUN, "sh", sys.executable]
    job = run(*starter, CLUSTER_RANK, env=mpiexec.environment(3, None))
    facts = trained_ranks(job.stdout + job.stderr, 3)
    assert job.returncode == 0 and facts["local"] == [0, 0, 1] and facts["transport"] == ["shm+mpi"] * 3


@pytest.mark.parametrize("offer, cause", [({}, "its MPI library sees 1"), ({"PMIX_RANK": "1"}, "with PMIx")])
def test_srun_with_the_wrong_protocol_is_told_the_right_one(tmp_path, offer, cause):
    script = write_script(tmp_path, "dist.init_parallel_env()")
    job = run(sys.executable, script, env=mpiexec.environment(1, None) | SRUN | offer)
    assert job.returncode == 1 and cause in job.stderr and "srun --mpi=pmi2" in job.stderr


@pytest.mark.parametrize(
    "variables, rank, size",
    [
        (SRUN, 1, 2),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, 0, 1),  # The batch script itself.
        (SRUN | {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8"}, 5, 8),  # mpiexec in an allocation.
    ],
)
def test_the_place_in_a_slurm_job(monkeypatch, variables, rank, size):
    monkeypatch.setattr(os, "environ", variables)
    assert environment.placement()[:2] == (rank, size)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity") or cores.usable_cores() < 2, reason="binds to two cores")
def test_ranks_that_are_bound_to_their_own_cores_do_not_share_them_again(tmp_path):
    body = """
        import oarlock.collectives.world as world
        world.share_cores = lambda ranks: os.write(1, b"%d " % ranks)
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
        dist.init_parallel_env()
    """
    job = run(*plain_starter(2), sys.executable, write_script(tmp_path, body), env=mpiexec.environment(2, None))
    assert job.stdout.split() == ["1", "1"], job.stderr


def fake_mpi(prefix, banner):
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin" / "mpiexec").write_text(f"#!/bin/sh\necho '{banner}'\n")
    (prefix / "bin" / "mpiexec").chmod(0o755)
    return str(prefix / "bin" / "mpiexec")


def test_a_sites_library_is_started_by_its_own_mpiexec(tmp_path, monkeypatch):
    ours, hydra = mpiexec.find(), fake_mpi(tmp_path / "a", "HYDRA build details:")
    open_mpi = fake_mpi(tmp_path / "b", "mpiexec (OpenRTE) 4.1.4")
    monkeypatch.setenv("PATH", os.pathsep.join(map(os.path.dirname, [ours, hydra, open_mpi])))
    assert mpiexec.find() == ours
    for library, program in [("b/lib/libmpi.so", open_mpi), ("libmpi.so.40", open_mpi), ("c/x/libmpi.so.12", hydra)]:
        monkeypatch.setenv("MPI4PY_LIBMPI", str(tmp_path / library) if "/" in library else library)
        assert mpiexec.find() == program
    job = run(LAUNCH, "--doctor", env={"MPI4PY_LIBMPI": "libmpi.so.40", "PATH": os.path.dirname(ours)})
    assert job.returncode == 2 and "no mpiexec was found for libmpi.so.40" in job.stderr
