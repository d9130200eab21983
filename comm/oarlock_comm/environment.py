"""What the environment says of this process's job, without loading MPI."""

from __future__ import annotations

import math
import os
import sys
from typing import NamedTuple

# The variables for rank and size: MPICH and its relatives, Open MPI, Paddle's launcher, srun.
_STARTERS = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_LOCAL_RANKS = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "LOCAL_RANK", "SLURM_LOCALID")
_DEFAULT_TIMEOUT = 30 * 60.0


class Placement(NamedTuple):
    rank: int
    size: int
    # Whether a launcher started this process, even as a job of one rank.
    launched: bool


def placement() -> Placement:
    for rank, size in _STARTERS:
        if rank in os.environ and size in os.environ:
            return Placement(_whole_number(rank), _whole_number(size), True)
    return Placement(0, 1, False)


def is_started_by_open_mpi() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ and "PMI_SIZE" not in os.environ


def is_started_by_srun() -> bool:
    """An mpiexec inside an allocation also runs srun, but for its helpers, whose variables the ranks inherit."""
    by_mpiexec = "MPI_LOCALRANKID" in os.environ or "OMPI_COMM_WORLD_SIZE" in os.environ
    return "SLURM_STEP_NUM_TASKS" in os.environ and not by_mpiexec


def lacks_pmi_for_own_mpich() -> bool:
    """Whether the starter offers only PMIx, and the library is not a site's, which may well speak that."""
    return "PMIX_RANK" in os.environ and not {"PMI_FD", "PMI_PORT", "MPI4PY_LIBMPI"} & os.environ.keys()


def local_rank() -> int:
    """This rank's position among those on its host."""
    return next((_whole_number(name) for name in _LOCAL_RANKS if name in os.environ), placement().rank)


def _whole_number(name: str) -> int:
    if not os.environ[name].strip().isdecimal():
        raise ValueError(f"{name} is {os.environ[name]!r}, not a whole number. Unset it: launch sets its own.")
    return int(os.environ[name])


def ends_together() -> bool:
    """Whether this rank, whose program is over, should wait for the others: not after a failure or a stop."""
    told = os.environ.get("OARLOCK_RANK_ENDS")  # By `launch`, which also sees sys.exit() and signals.
    return told == "together" if told else getattr(sys, "last_value", None) is None


def wants_shared_memory() -> bool:
    choice = os.environ.get("OARLOCK_TRANSPORT") or "shm"
    if choice not in ("shm", "mpi"):
        raise ValueError(f"OARLOCK_TRANSPORT is {choice!r}. Set it to 'shm' or 'mpi', or unset it.")
    return choice == "shm"


def timeout() -> float:
    """How many seconds a rank waits for the others in a collective."""
    text = os.environ.get("OARLOCK_TIMEOUT")
    try:
        seconds = float(text) if text else _DEFAULT_TIMEOUT
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ValueError(f"OARLOCK_TIMEOUT is {text!r}. Set it to a positive number of seconds, or unset it.")
    return seconds
