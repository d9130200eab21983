"""Join the job that started this process, and leave it when the program ends.

MPI is finalised only after all ranks have ended well. A rank that fails just exits, which ends the others:
finalising would wait for them for ever.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import math
import os
import signal
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from . import environment, guard
from .channel import Channel, note_fork
from .progress import Progress
from .transport import Alone

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from .watch import Supervisor, Watch

_OWNER = "OARLOCK_RANK_PID"
_START_SECONDS = 10.0  # MPI may take this long, however short the timeout.
_LONGEST_DEADLINE = 1e9


class Job(NamedTuple):
    world: Channel
    ranks_on_cores: int  # Those that may run on this rank's cores, itself included.


def alone() -> Channel:
    return Channel(Alone(), Progress([0], math.inf), 0)


def claim_rank_for(process: int) -> bool:
    """Whether this rank's place in the job is that process's. The first claim holds, also for children."""
    return os.environ.setdefault(_OWNER, str(process)) == str(process)


def join_job(supervisor: Supervisor | None) -> Job:
    """Connect to the other ranks. Call it once, and only where the environment shows more than one."""
    expected, timeout = environment.placement(), environment.timeout()
    shared = environment.wants_shared_memory()
    if not claim_rank_for(os.getpid()):
        raise RuntimeError(
            f"This process is a child of rank {expected.rank}, whose place in the job it has inherited. To train "
            "or evaluate in a subprocess, start that with `launch`, e.g. launch --nproc 1 script.py"
        )
    mpi, ours_to_finalise = _load_mpi()
    from .mpi_transport import MpiTransport
    from .shm_transport import upgrade

    if supervisor is not None:
        supervisor.ask("joining")
    progress = Progress(range(expected.size), timeout)
    progress.enlist()
    with _deadline(timeout if supervisor is None else math.inf):
        comm = _wait_for_all_ranks_to_start(mpi, expected)
        ranks_on_cores, shared = _count_on_own_cores(mpi, comm), comm.allreduce(shared, mpi.LAND)
        _unlink_mpich_memory()
        watch = _start_watch(comm, progress, supervisor)
        choose = upgrade if shared else lambda plain: plain
        world = Channel(choose(MpiTransport(comm, progress, choose)), progress, comm.rank)
    os.register_at_fork(after_in_child=note_fork)
    atexit.register(_leave, world, watch, supervisor, mpi, ours_to_finalise)
    if supervisor is not None:
        supervisor.tell("joined")
    return Job(world, ranks_on_cores)


def _load_mpi() -> tuple[Any, bool]:
    """The module, not yet started unless the script has done that, and whether it is ours to finalise."""
    is_ours = "mpi4py.MPI" not in sys.modules
    try:
        import mpi4py

        mpi4py.rc.initialize = mpi4py.rc.finalize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            "Several ranks need an MPI library, and none could be loaded. Run `pip install mpich`, "
            "or set MPI4PY_LIBMPI to the full path of your site's libmpi."
        ) from error
    return MPI, is_ours or not MPI.Is_initialized()


def _wait_for_all_ranks_to_start(mpi: Any, expected: environment.Placement) -> Intracomm:
    library = mpi.get_vendor()[0]
    cure = "Start it with `launch`, or with the mpiexec that belongs to that library, which MPI4PY_LIBMPI chooses."
    if environment.is_started_by_srun():
        cure = f"Start it with `srun --mpi={'pmix' if library == 'Open MPI' else 'pmi2'}`, which that library speaks."
    if not mpi.Is_initialized():
        if library == "MPICH" and environment.is_started_by_open_mpi():  # It would abort, and not say why.
            raise RuntimeError(f"Open MPI's mpiexec started this process, but its MPI library is MPICH. {cure}")
        if library == "MPICH" and environment.is_started_by_srun() and environment.lacks_pmi_for_own_mpich():
            raise RuntimeError(f"srun started this process with PMIx, but its MPI library is pip's MPICH. {cure}")
        mpi.Init_thread(mpi.THREAD_MULTIPLE)
    if (handler := signal.getsignal(signal.SIGUSR1)) is not None:
        with contextlib.suppress(ValueError):  # Only the main thread may.
            signal.signal(signal.SIGUSR1, handler)  # MPICH has taken it over, without Python's knowledge.
    if mpi.COMM_WORLD.size != expected.size:
        raise RuntimeError(
            f"This process was started as one of {expected.size} ranks, but its MPI library sees "
            f"{mpi.COMM_WORLD.size}, so it would train alone. The library is {library}. {cure}"
        )
    return mpi.COMM_WORLD.Dup()


def _count_on_own_cores(mpi: Any, comm: Intracomm) -> int:
    """A starter that binds ranks, as srun does, has shared the cores out already."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    host = comm.Split_type(mpi.COMM_TYPE_SHARED)
    count = sum(not cores.isdisjoint(theirs) for theirs in host.allgather(cores))
    host.Free()
    return count


@contextlib.contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """For MPI's start and end, which block with the GIL held. Past it, the process shows its stack and exits."""
    if seconds > _LONGEST_DEADLINE:
        yield
        return
    faulthandler.dump_traceback_later(max(seconds, _START_SECONDS), file=2, exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def _start_watch(comm: Intracomm, progress: Progress, supervisor: Supervisor | None) -> Watch:
    from .watch import Watch
    from .whereabouts import network_space

    networks, secrets = zip(*comm.allgather((network_space(), os.urandom(16))), strict=True)
    address = "127.0.0.1" if len(set(networks)) == 1 else "" if supervisor is None else supervisor.address
    watch = Watch(progress, comm.rank, address, secrets[0], supervisor)
    watch.start(comm.allgather(watch.contact))
    return watch


def _unlink_mpich_memory() -> None:
    """All ranks have mapped these files by now, and MPICH leaves them behind if the job is killed."""
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        for path in {line.split()[-1] for line in maps if "/dev/shm/mpich_shm_" in line}:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _leave(world: Channel, watch: Watch, supervisor: Supervisor | None, mpi: Any, ours_to_finalise: bool) -> None:
    watch.has_left = True
    if not mpi.Is_finalized():
        if not (environment.ends_together() and world.is_usable):
            if not ours_to_finalise:
                import mpi4py.run

                mpi4py.run.set_abort_status(1)
            return
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()
        try:
            world.leave()
        except guard.GuardError as error:
            watch.give_up(error)
        if ours_to_finalise:
            with _deadline(environment.timeout()):
                mpi.Finalize()
    if supervisor is not None:
        supervisor.tell("parted")
