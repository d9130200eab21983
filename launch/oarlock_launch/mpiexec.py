"""Find MPI's own process starter, and say how it is to start a job on this host."""

from __future__ import annotations

import json
import os
import sys
import sysconfig
from collections.abc import Sequence

from .cores import THREAD_VARIABLES, requested_threads, share_of_cores

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_RANK_PROGRAM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "rank.py")
_LONGEST_ARGUMENT = 60_000


def find() -> str | None:
    """The mpiexec that pip installed with us, even if the environment is not activated, or else PATH's."""
    user_scripts = sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), user_scripts, *os.get_exec_path()]
    paths = (os.path.join(folder, "mpiexec") for folder in folders)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def local_starter(program: str, ranks: int) -> list[str]:
    # Naming the host keeps the ranks here even inside a batch allocation of several.
    return [program, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", _LOOPBACK, "-n", str(ranks)]


def arguments(program: str, ranks: int, is_module: bool, command: Sequence[str]) -> list[str]:
    # As JSON, because mpiexec would take a bare ":" among the script's arguments for its own separator.
    job = json.dumps({"is_module": is_module, "command": command})
    pieces = ["=" + job[start : start + _LONGEST_ARGUMENT] for start in range(0, len(job), _LONGEST_ARGUMENT)]
    return [*local_starter(program, ranks), sys.executable, _RANK_PROGRAM, *pieces]


def environment(ranks: int, threads: int | None) -> dict[str, str]:
    """`threads` wins over the user's variables, and those win over an even share of the cores."""
    # A job started from inside another one must not take that one's identity.
    outer_job = ("PMI_", "PMIX_", "HYDRA_", "MPI_LOCAL", "OMPI_COMM_", "OARLOCK_RANK_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(outer_job)}
    count = str(threads or requested_threads(variables) or share_of_cores(ranks))
    for name in THREAD_VARIABLES:
        if threads or not variables.get(name):
            variables[name] = count
    loopback = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": _LOOPBACK}
    return variables | loopback | {"OARLOCK_RESTART": "0"}
