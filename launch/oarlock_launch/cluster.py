"""Reach the hosts of a job, check them, and lay the ranks out on them."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from . import __version__, probe, processes
from .hosts import Request

LOOPBACK = "127.0.0.1"
THIS_HOST = Request("localhost", None)

_SSH = ("ssh", "-x", "-o", "BatchMode=yes")
_AT_ONCE = 32


class Unreachable(Exception):
    """Some host cannot take part. The message has a line for each."""


class Host(NamedTuple):
    name: str
    ranks: int
    cores_a_rank: int
    # What runs a command there. It is empty for the launcher's own host.
    shell: tuple[str, ...]
    facts: probe.Facts


class Cluster(NamedTuple):
    hosts: list[Host]
    # Where all hosts reach the launcher.
    address: str

    @property
    def size(self) -> int:
        return sum(host.ranks for host in self.hosts)

    @property
    def is_local(self) -> bool:
        return len(self.hosts) == 1 and not self.hosts[0].shell


def command_through(shell: Sequence[str], words: Sequence[str]) -> list[str]:
    """A remote shell joins its words and has them parsed again."""
    return [*shell, *map(shlex.quote, words)] if shell else list(words)


def survey(
    requests: Sequence[Request], ranks: int | None, rsh: Sequence[str] | None, paths: list[str], seconds: float
) -> Cluster:
    """`ranks` is for each host, and wins over its slots. Every host must have `paths`, and answer in `seconds`."""
    here = probe.look([])
    shells = {name: _shell(name, rsh) for name, _ in requests}
    far = [name for name in shells if shells[name]]
    found = dict.fromkeys(shells, here)
    faults: list[str] = []
    for start in range(0, len(far), _AT_ONCE):
        found |= _visit({name: shells[name] for name in far[start : start + _AT_ONCE]}, paths, seconds, faults)
    if faults:
        raise Unreachable("\n".join(faults))

    counts = {name: ranks or slots or found[name].cores for name, slots in requests}
    load: Counter[str] = Counter()
    for name, count in counts.items():
        load[found[name].machine] += count
    hosts = [Host(n, counts[n], max(1, found[n].cores // load[found[n].machine]), shells[n], found[n]) for n in shells]
    elsewhere = [name for name in far if found[name].network != here.network]
    return Cluster(hosts, _address_towards(elsewhere[0], found[elsewhere[0]].caller) if elsewhere else LOOPBACK)


def _shell(name: str, rsh: Sequence[str] | None) -> tuple[str, ...]:
    own = socket.gethostname().lower()
    if rsh is None and name.lower() in (THIS_HOST.name, LOOPBACK, own, own.partition(".")[0]):
        return ()
    return (*(rsh or _SSH), name)


def _visit(
    shells: dict[str, tuple[str, ...]], paths: list[str], seconds: float, faults: list[str]
) -> dict[str, probe.Facts]:
    root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    words = ["env", f"PYTHONPATH={root}", sys.executable, "-m", probe.__name__, json.dumps(paths).encode().hex()]
    deadline, found = time.monotonic() + seconds, {}
    with contextlib.ExitStack() as cleanup:
        visits = {}
        for name, shell in shells.items():
            try:
                visits[name] = processes.start(command_through(shell, words))
            except OSError as error:
                raise Unreachable(
                    f"cannot run {shell[0]!r} to reach the host {name} ({error.strerror}). "
                    "Install it, or name another remote shell with --rsh."
                ) from None
            cleanup.callback(processes.end, visits[name])
        for name, visit in visits.items():
            try:
                found[name] = _hear(visit, max(deadline - time.monotonic(), 0.1), shells[name])
            except Unreachable as error:
                faults.append(f"the host {name} {error}")
    return found


def _hear(visit: subprocess.Popen[bytes], seconds: float, shell: Sequence[str]) -> probe.Facts:
    cure = f"Check that `{shlex.join([*shell, sys.executable, '-V'])}` works, and asks for no password."
    try:
        output = visit.communicate(timeout=seconds)[0].decode(errors="replace")
    except subprocess.TimeoutExpired:
        raise Unreachable(f"is unreachable: it gave no answer in time. {cure}") from None
    said, mark, answer = output.partition(probe.MARK)
    if not mark:
        last = "".join(f": {line}" for line in said.strip().splitlines()[-1:])
        raise Unreachable(f"is unreachable, or lacks this installation (exit code {visit.returncode}{last}). {cure}")
    fields = json.loads(answer.partition("\n")[0])
    if fields[0] != __version__:
        raise Unreachable(f"has oarlock {fields[0]}, and this one {__version__}. Install the same on all.")
    facts = probe.Facts(*fields)
    if facts.missing:
        raise Unreachable(f"has no {facts.missing[0]}. Share that folder, or copy it to the same path there.")
    return facts


def _address_towards(name: str, seen_as: str) -> str:
    """Of this host. A name that only ssh's configuration knows does not resolve, so what ssh saw comes first."""
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as test:
        test.bind((seen_as, 0))
        if seen_as and not seen_as.startswith("127."):
            return seen_as
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as test:
            test.connect((name.rpartition("@")[2], 9))  # It sends nothing, but picks a route.
            return str(test.getsockname()[0])
    except OSError as error:
        raise Unreachable(f"there is no route to the host {name} ({error}). Name it by its IPv4 address.") from None
