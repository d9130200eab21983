"""Join the job that started this process, and leave it when the program ends.

MPI is finalised only after all ranks have ended well. A rank that fails just exits, which makes mpiexec end
the others: finalising would wait for them for ever.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from . import environment
from .channel import Channel, note_fork
from .transport import Alone

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_OWNER = "OARLOCK_RANK_PID"


class Job(NamedTuple):
    world: Channel
    ranks_on_host: int


def alone() -> Channel:
    return Channel(Alone(), [0], 0)


def claim_rank_for(process: int) -> bool:
    """Whether this rank's place in the job is that process's. The first claim holds, also for children."""
    return os.environ.setdefault(_OWNER, str(process)) == str(process)


def join_job() -> Job:
    """Connect to the other ranks. Call it once, and only where the environment shows more than one."""
    expected, timeout = environment.placement(), environment.timeout()
    shared = environment.wants_shared_memory()
    if not claim_rank_for(os.getpid()):
        raise RuntimeError(
            f"This process is a child of rank {expected.rank}, whose place in the job it has inherited. To train "
            "or evaluate in a subprocess, start that with `launch`, e.g. launch --nproc 1 script.py"
        )
    ours_to_finalise = "mpi4py.MPI" not in sys.modules
    mpi = _load_mpi()
    comm: Intracomm = mpi.COMM_WORLD
    if comm.size != expected.size:
        raise RuntimeError(
            f"This process was started as one of {expected.size} ranks, but its MPI library sees {comm.size}. "
            "Start it with `launch`, or with the mpiexec that belongs to that library."
        )
    from .mpi_transport import MpiTransport

    comm = comm.Dup()
    host = comm.Split_type(mpi.COMM_TYPE_SHARED)
    ranks_on_host, shared = host.size, comm.allreduce(shared, mpi.LAND)
    host.Free()
    _unlink_mpich_memory()
    if shared:
        from .shm_transport import upgrade
    choose = upgrade if shared else lambda plain: plain
    world = Channel(choose(MpiTransport(comm, timeout, choose)), range(comm.size), comm.rank)
    os.register_at_fork(after_in_child=note_fork)
    atexit.register(_leave, world, mpi, ours_to_finalise)
    return Job(world, ranks_on_host)


def _load_mpi() -> Any:
    try:
        import mpi4py

        mpi4py.rc.finalize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            "Several ranks need an MPI library, and none could be loaded. Run `pip install mpich`, "
            "or set MPI4PY_LIBMPI to the full path of your site's libmpi."
        ) from error
    return MPI


def _unlink_mpich_memory() -> None:
    """All ranks have mapped these files by now, and MPICH leaves them behind if the job is killed."""
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        for path in {line.split()[-1] for line in maps if "/dev/shm/mpich_shm_" in line}:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _leave(world: Channel, mpi: Any, ours_to_finalise: bool) -> None:
    if mpi.Is_finalized():
        return
    if environment.ends_together() and world.is_usable:
        world.leave()
        if ours_to_finalise:
            mpi.Finalize()
    elif not ours_to_finalise:
        import mpi4py.run

        mpi4py.run.set_abort_status(1)
