"""Find MPI's own process starter, and have it start a job's ranks."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from . import open_mpi, processes
from .cluster import Cluster, command_through
from .cores import share_of_cores, thread_settings

MPICH, OPEN_MPI = "MPICH", "Open MPI"

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_RANK_PROGRAM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "rank.py")
_LONGEST_ARGUMENT = 60_000
_MOST_REMARKS = 10
# How mpiexec asks for its helper to be run on a host.
_ORDER = re.compile(r"HYDRA_LAUNCH: (?P<program>.*) (?P<options>--control-port .* --proxy-id (?P<host>\d+))")


def find() -> str | None:
    """The mpiexec that pip installed with us, even if the environment is not activated, or else PATH's.

    If MPI4PY_LIBMPI names a site's library, it is the one installed with that, or else PATH's of that family.
    """
    user_scripts = sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))
    ours = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), user_scripts]
    if not (library := os.environ.get("MPI4PY_LIBMPI")):
        return next(_programs([*ours, *os.get_exec_path()]), None)
    beside = [os.path.join(os.path.dirname(os.path.dirname(library)), "bin")] * os.path.isabs(library)
    others = _programs([*beside, *(folder for folder in os.get_exec_path() if folder not in ours), *ours])
    # The number in the library's name is that of its family's binary interface.
    name = os.path.basename(os.path.realpath(library))
    wanted = OPEN_MPI if ".40" in name else MPICH if ".12" in name else None
    return next((program for program in others if wanted in (None, family(program))), None)


def _programs(folders: Sequence[str]) -> Iterator[str]:
    paths = (os.path.join(folder, "mpiexec") for folder in folders)
    return (path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK))


@functools.cache
def family(program: str) -> str | None:
    """None if it is of neither, or does not run."""
    try:
        banner = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return MPICH if b"HYDRA" in banner.stdout else OPEN_MPI if re.search(b"Open ?(MPI|RTE)", banner.stdout) else None


def local_starter(program: str, ranks: int) -> list[str]:
    # Naming the host keeps the ranks here even inside a batch allocation of several.
    return [program, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", _LOOPBACK, "-n", str(ranks)]


def environment(ranks: int, threads: int | None, on_loopback: bool = True) -> dict[str, str]:
    # A job started from inside another one must not take that one's identity.
    outer_job = ("PMI_", "PMIX_", "HYDRA_", "MPI_LOCAL", "OMPI_COMM_", "OARLOCK_RANK_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(outer_job)}
    variables |= thread_settings(threads, share_of_cores(ranks))
    tcp = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
    if on_loopback:
        return variables | tcp | {"FI_TCP_IFACE": _LOOPBACK}
    return variables if "MPI4PY_LIBMPI" in variables else tcp | variables  # A site's MPI knows its network.


class Starter:
    """mpiexec at work, and the remote shell of each host.

    Under MPICH we run those shells ourselves, to quote their words and to know which host has failed.
    """

    def __init__(self, program: str, cluster: Cluster, job: dict[str, object], environment: Mapping[str, str]) -> None:
        self._cluster, self._environment = cluster, environment
        self.input = os.dup(0)
        self.remarks: deque[str] = deque(maxlen=_MOST_REMARKS)  # What they all printed.
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._unfinished: dict[str, bytes] = {}  # For those whose output is still open.
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self.passes_input = family(program) != OPEN_MPI  # Which closes the descriptors that it inherits.

        if family(program) == OPEN_MPI:
            self._folder = open_mpi.job_folder(cluster)
            self._environment = open_mpi.settings(cluster, self._folder.name) | dict(environment)
            command = open_mpi.starter(program, cluster, self._environment)
        elif cluster.is_local:
            command = local_starter(program, cluster.size)
        else:
            layout = ",".join(f"{host.name.rpartition('@')[2]}:{host.ranks}" for host in cluster.hosts)
            command = [program, "-launcher", "manual", "-localhost", cluster.address, "-hosts", layout]
            command += ["-n", str(cluster.size)]
        # As JSON, because mpiexec would take a bare ":" among the script's arguments for its own separator.
        text = json.dumps(job | {"is_local": cluster.is_local})
        pieces = ["=" + text[start : start + _LONGEST_ARGUMENT] for start in range(0, len(text), _LONGEST_ARGUMENT)]
        self._start("mpiexec", [*command, sys.executable, _RANK_PROGRAM, *pieces])

    def _start(self, name: str, command: Sequence[str]) -> None:
        process = self._processes[name] = processes.start(command, env=self._environment, pass_fds=[self.input])
        assert process.stdout is not None
        os.set_blocking(process.stdout.fileno(), False)
        self._unfinished[name] = b""

    def attend(self) -> None:
        for name in list(self._unfinished):
            output = self._processes[name].stdout
            assert output is not None
            with contextlib.suppress(BlockingIOError):
                data = os.read(output.fileno(), 1 << 16)
                *lines, self._unfinished[name] = (self._unfinished[name] + (data or b"\n")).split(b"\n")
                if not data:
                    del self._unfinished[name]
                for line in lines:
                    self._take(name, os.fsdecode(line).strip())

    def _take(self, name: str, line: str) -> None:
        if name == "mpiexec" and (order := _ORDER.fullmatch(line)):
            host = self._cluster.hosts[int(order["host"])]
            words = [order["program"], *order["options"].split()]
            self._start(f"the remote shell of {host.name}", command_through(host.shell, words))
        elif line and line != "HYDRA_LAUNCH_END":
            self.remarks.append(f"{name}: {line}")

    def quitter(self) -> str | None:
        """The process that has ended, if any. A remote shell takes mpiexec with it."""
        return next((name for name in reversed(self._processes) if self._processes[name].poll() is not None), None)

    def close(self, seconds: float) -> None:
        """They end by themselves soon after the ranks, and get so long for it."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and any(process.poll() is None for process in self._processes.values()):
            time.sleep(0.002)
        for process in self._processes.values():
            processes.end(process)
            assert process.stdout is not None
            process.stdout.close()
        os.close(self.input)
        if self._folder is not None:
            self._folder.cleanup()
