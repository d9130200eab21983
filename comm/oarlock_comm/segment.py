"""Memory that all ranks of one host map.

It is a memfd, which the others open through /proc: the size of /dev/shm does not limit it, and it has no
file to leave behind, however the job ends.
"""

from __future__ import annotations

import contextlib
import mmap
import os

import numpy as np
from mpi4py import MPI

from . import memfd

LINE = 64  # Bytes in a cache line.


def whole_lines(size: int) -> int:
    return -(-size // LINE) * LINE


def share(comm: MPI.Intracomm, size: int) -> np.ndarray | None:
    """`size` zero bytes seen by every rank, or None on every rank. All must be known to have arrived."""
    descriptor = offer = memory = None
    name = f"oarlock-{os.urandom(8).hex()}"
    if comm.rank == 0 and (descriptor := memfd.create(name)) is not None:
        with contextlib.suppress(OSError):
            os.ftruncate(descriptor, size)
            offer = f"/proc/{os.getpid()}/fd/{descriptor}", name
    offer = comm.bcast(offer)
    if offer is not None:
        memory = _map(offer[0], offer[1], size)
    everywhere = comm.allreduce(memory is not None, MPI.LAND)
    if descriptor is not None:
        os.close(descriptor)
    return np.frombuffer(memory, np.uint8) if everywhere and memory is not None else None


def _map(path: str, name: str, size: int) -> mmap.mmap | None:
    try:
        if name not in os.readlink(path):  # In another PID namespace the path is some other process's.
            return None
        with open(path, "r+b", buffering=0) as file:
            return mmap.mmap(file.fileno(), size)
    except OSError:
        return None
