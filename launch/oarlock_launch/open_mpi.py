"""How Open MPI's mpiexec is told to start a job. It runs the remote shells itself."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Mapping

from .cluster import Cluster

# The starter's own, which differ from host to host.
_NOT_PASSED_ON = ("PRTE_", "OMPI_MCA_plm_")
_FOLDER_SETTINGS = (
    "OMPI_MCA_orte_tmpdir_base",
    "PRTE_MCA_prte_tmpdir_base",
    "OMPI_MCA_btl_sm_backing_directory",
)


def job_folder(cluster: Cluster) -> tempfile.TemporaryDirectory[str]:
    """On one host it takes the files that Open MPI maps, and that it leaves behind when a job is ended."""
    memory = "/dev/shm" if cluster.is_local and os.access("/dev/shm", os.W_OK) else None
    return tempfile.TemporaryDirectory(prefix="open-mpi-", dir=memory, ignore_cleanup_errors=True)


def settings(cluster: Cluster, folder: str) -> dict[str, str]:
    """Environment variables, under the names of Open MPI 4 and 5."""
    chosen: dict[str, str] = {}
    if cluster.is_local:
        chosen |= dict.fromkeys(_FOLDER_SETTINGS, folder)
        chosen |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "^tcp,ofi,uct,openib,usnic"}
    if shell := next((host.shell[:-1] for host in cluster.hosts if host.shell), None):
        # A script, because Open MPI splits the command at spaces and colons.
        agent = os.path.join(folder, "shell")
        with open(os.open(agent, os.O_WRONLY | os.O_CREAT, 0o700), "w") as file:
            file.write(f'#!/bin/sh\nexec {shlex.join(shell)} "$@"\n')
        chosen |= {"OMPI_MCA_plm_rsh_agent": agent, "OMPI_MCA_plm_rsh_no_tree_spawn": "1"}
        chosen |= {"PRTE_MCA_plm_ssh_agent": agent, "PRTE_MCA_plm_ssh_no_tree_spawn": "1"}
    return chosen


def starter(program: str, cluster: Cluster, environment: Mapping[str, str]) -> list[str]:
    layout = ",".join(f"{host.name}:{host.ranks}" for host in cluster.hosts)
    command = [program, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--stdin", "none"]
    # By name, which keeps values off the command line.
    names = [name for name in environment if name.isidentifier() and not name.startswith(_NOT_PASSED_ON)]
    passed = [] if cluster.is_local else [word for name in names for word in ("-x", name)]
    return [*command, *passed, "--host", layout, "-n", str(cluster.size)]
