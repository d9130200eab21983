"""What MPICH's process starter leaves open or lying about, mended from inside a rank's process."""

from __future__ import annotations

import contextlib
import glob
import os
import socket
import stat
import sys


def _ask(question: str, field: str) -> str:
    """In MPICH's own protocol between a rank and its starter."""
    descriptor, reply = int(os.environ["PMI_FD"]), b""
    os.write(descriptor, f"cmd={question}\n".encode())
    while not reply.endswith(b"\n") and (data := os.read(descriptor, 4096)):
        reply += data
    return next((word[len(field) + 1 :] for word in reply.decode().split() if word.startswith(f"{field}=")), "")


def job_files() -> list[str]:
    """Patterns for the files that stay behind unless this job ends well."""
    if "PMI_FD" not in os.environ:
        return []
    name = _ask("get_my_kvsname", "kvsname")
    number = 2166136261
    for byte in name.encode():  # MPICH names its memory after the FNV-1a hash.
        number = (number ^ byte) * 16777619 % 2**32
    topology = _ask(f"get kvsname={name} key=PMI_hwloc_xmlfile", "value")
    return [f"/dev/shm/mpich_shm_{number:x}_*", *[glob.escape(topology)] * ("/hydra_hwloc_xmlfile_" in topology)]


def remove(patterns: list[str]) -> None:
    for path in (path for pattern in patterns for path in glob.glob(pattern)):
        with contextlib.suppress(OSError):
            os.unlink(path)


def confine_listener() -> None:
    """mpiexec listens on every interface, and has no option against it. But its ranks inherit the socket."""
    if sys.platform != "linux":
        return
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor > 2 and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.socket(fileno=os.dup(descriptor)) as inherited:
                    if inherited.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                        os.close(descriptor)
                        inherited.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
