"""Cut a forked worker off from what belongs to its parent: the job, file positions, signals and cores."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import gc
import mmap
import os
import signal
import stat
import sys
import threading
from collections.abc import Iterator

import threadpoolctl

from oarlock_comm import environment, job
from oarlock_launch.cores import THREAD_VARIABLES

from ..core.memory import keep_freed_memory
from ..core.mode import mode
from ..core.place import set_device
from ..kernels import threads

# A terminal or a scheduler sends these to a whole process group.
GROUP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

_OWN_DESCRIPTORS = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
_JOB_SEGMENT = "/memfd:oarlock-"
_JOB_MEMORY = (_JOB_SEGMENT, "/dev/shm/mpich_shm_", "/dev/shm/sm_segment.")
_MAP_FIXED, _PR_SET_PDEATHSIG = 0x10, 1  # On Linux.


def _descriptors() -> Iterator[tuple[int, os.stat_result]]:
    """Those that are open, but for the three standard ones."""
    with contextlib.suppress(FileNotFoundError):
        for descriptor in sorted(map(int, os.listdir(_OWN_DESCRIPTORS))):
            try:
                status = os.fstat(descriptor)
            except OSError:  # The listing's own.
                continue
            if descriptor > 2:
                yield descriptor, status


def _path(descriptor: int) -> str:
    return os.readlink(f"{_OWN_DESCRIPTORS}/{descriptor}") if sys.platform == "linux" else ""


class Inheritance:
    """Noted in the parent just before it forks, since it does not wait for its workers."""

    def __init__(self) -> None:
        self._parent = os.getpid()
        self._from_main_thread = threading.current_thread() is threading.main_thread()
        self._libraries = threadpoolctl.ThreadpoolController()
        self._positions: dict[int, int] = {}
        for descriptor, status in _descriptors():
            if stat.S_ISREG(status.st_mode):
                with contextlib.suppress(OSError):
                    self._positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)

    def isolate(self) -> None:
        """Called first in the worker."""
        gc.freeze()  # The parent's garbage is the parent's to finalise.
        self._die_with_parent()
        _leave_signals_to_parent()
        if environment.placement().launched:
            job.claim_rank_for(self._parent)  # Even if the parent has not joined yet.
            _leave_job()
        for descriptor, position in self._positions.items():
            _unshare_position(descriptor, position)
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
        self._libraries.limit(limits=1)
        threads.set_thread_count(1)
        vars(mode).update(vars(type(mode)()))  # Not the recording or autocast under which the pass began.
        set_device("cpu")
        keep_freed_memory()

    def _die_with_parent(self) -> None:
        """For a worker stuck with the GIL held. Linux takes the forking thread for the parent, and others may end."""
        if sys.platform == "linux" and self._from_main_thread:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _leave_signals_to_parent() -> None:
    """A parent that handles one may want a few more batches, and its handler must run only once."""
    signal.set_wakeup_fd(-1)
    for number in GROUP_SIGNALS:
        if number == signal.SIGINT or callable(signal.getsignal(number)):
            signal.signal(number, lambda *_: None)  # Programs that a dataset starts would inherit SIG_IGN.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, GROUP_SIGNALS)


def _leave_job() -> None:
    """Close the job's memory, and the sockets and pipes of MPI: they are inheritable, as none of Python's is."""
    descriptors = list(_descriptors())
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor, status in descriptors:
        path = _path(descriptor)
        if path.startswith(_JOB_SEGMENT):
            _map_privately(descriptor, path)
        is_file = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFCHR, stat.S_IFBLK)
        if path.startswith(_JOB_MEMORY) or (not is_file and os.get_inheritable(descriptor)):
            os.dup2(nothing, descriptor, inheritable=False)  # Its owner must not find a new file under the number.
    os.close(nothing)


def _map_privately(descriptor: int, path: str) -> None:
    """Gradients are views of this segment. From now on, writing to one changes a copy of the page."""
    map_file = ctypes.CDLL(None, use_errno=True).mmap
    map_file.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    map_file.restype = ctypes.c_void_p
    with open("/proc/self/maps", errors="replace") as maps:
        mappings = [line.split() for line in maps if path in line]
    for span, _, offset, *_ in mappings:
        low, high = (int(address, 16) for address in span.split("-"))
        access, sharing = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        if map_file(low, high - low, access, sharing, descriptor, int(offset, 16)) != low:
            raise OSError(ctypes.get_errno(), "A worker could not make its own copy of the job's memory.")


def _unshare_position(descriptor: int, position: int) -> None:
    """Forks share a file's position, so one's seek would spoil another's read.

    A file that can be written has to stay shared: from positions of their own, writers would overwrite each other.
    """
    with contextlib.suppress(OSError):
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        if sys.platform != "linux" or flags & os.O_ACCMODE != os.O_RDONLY:
            return
        again = os.open(f"{_OWN_DESCRIPTORS}/{descriptor}", flags & os.O_DIRECT)
        try:
            os.lseek(again, position, os.SEEK_SET)
            os.dup2(again, descriptor, inheritable=os.get_inheritable(descriptor))
        finally:
            os.close(again)
