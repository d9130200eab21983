"""`launch --doctor`: check what a job needs, run a small one, and say what to change."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Iterator

from . import __version__, mpiexec, restarts
from .cluster import Cluster, Host, Unreachable
from .console import Console
from .cores import requested_threads
from .supervisor import Plan

_OK, _ADVICE, _PROBLEM = "ok", "advice", "problem"
_MPI_SHM_A_RANK = 2 << 20  # MPICH takes 1 MB, and dies of SIGBUS without it.
_TRIAL = "oarlock.distributed._checkup"
_TRIAL_SECONDS = 120.0

_Check = tuple[str, str]


def examine(plan: Plan, survey: Callable[[], Cluster], console: Console) -> int:
    """The exit code: 1 if something keeps a job from running."""
    has_problem = False
    for outcome, text in _checks(plan, survey, console):
        console.say(f"{outcome:8}{text}", stream=1)
        has_problem |= outcome == _PROBLEM
    return int(has_problem)


def _checks(plan: Plan, survey: Callable[[], Cluster], console: Console) -> Iterator[_Check]:
    yield _OK, f"oarlock {__version__} on Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield _starter(plan.mpiexec)
    try:
        cluster = survey()
    except Unreachable as error:
        yield from ((_PROBLEM, line) for line in str(error).splitlines())
        return
    for host in cluster.hosts:
        yield _cores(host, plan.threads or requested_threads(os.environ) or host.cores_a_rank)
        if host.facts.free_shm is not None:
            yield _shared_memory(host, host.facts.free_shm)

    if cluster.size == 1:  # One rank would not load MPI.
        cluster = cluster._replace(hosts=[cluster.hosts[0]._replace(ranks=2)])
    trial = plan._replace(command=[_TRIAL], is_module=True, timeout=min(plan.timeout, _TRIAL_SECONDS))
    if restarts.attempt(trial, cluster, console):
        yield _PROBLEM, f"a trial job of {cluster.size} ranks failed, for the reason above"
    else:
        yield _OK, f"a trial job of {cluster.size} ranks got the right sums"


def _starter(program: str) -> _Check:
    if family := mpiexec.family(program):
        return _OK, f"{family}'s mpiexec is {program}"
    return _PROBLEM, (
        f"{program} does not run, or is neither MPICH's nor Open MPI's. "
        "Run `pip install --force-reinstall mpich`, or start scripts with it directly"
    )


def _cores(host: Host, threads: int) -> _Check:
    cores, used = host.facts.cores, host.ranks * threads
    text = f"{host.name}: {cores} usable core(s) for {host.ranks} rank(s) of {threads} thread(s)"
    if used > cores:
        knob = "--nproc" if threads == 1 else "--threads or OMP_NUM_THREADS"
        return _ADVICE, f"{text}. They will take turns, so lower {knob}"
    if 2 * used <= cores and threads != host.cores_a_rank:
        return _ADVICE, f"{text}. Half or more stay idle, so raise --nproc, --threads or OMP_NUM_THREADS"
    return _OK, text


def _shared_memory(host: Host, free: int) -> _Check:
    text = f"{host.name}: shared memory in /dev/shm has {free >> 20} MB free"
    needed = host.ranks * _MPI_SHM_A_RANK
    if free < needed:
        return _PROBLEM, f"{text}, and MPI needs {needed >> 20}. Clear or enlarge it, as with docker's --shm-size"
    return _OK, f"{text}. Only MPI's own {needed >> 20} MB go there"
