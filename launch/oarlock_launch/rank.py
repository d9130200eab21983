"""What mpiexec starts for each rank. It forks a keeper, which forks the process that runs the script.

mpiexec kills what it has started without notice. So this first process only stands in for the other two, and
the keeper, in a session of its own, always gets to report and to tidy up.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
from typing import Any, NoReturn

from oarlock_launch import hydra, line, processes, script
from oarlock_launch.keeper import Keeper
from oarlock_launch.link import CONTACT_VARIABLE, Link

_CONNECT_SECONDS = 60.0


def _stand_in(keeper: int, files: list[str]) -> NoReturn:
    os.waitpid(keeper, 0)
    processes.end_descendants()  # There are none, unless the keeper was killed.
    hydra.remove(files)
    os._exit(0)


def _report_for_duty(rank: int) -> tuple[Link, dict[str, Any]]:
    """The link to the launcher, and its orders."""
    address, port, secret = os.environ.pop(CONTACT_VARIABLE).split()
    try:
        launcher = Link(socket.create_connection((address, int(port)), _CONNECT_SECONDS))
    except OSError as error:
        sys.exit(f"rank {rank} cannot reach the launcher at {address}:{port} ({error}). Let that through the firewall.")
    launcher.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    launcher.send("hello", secret, rank)
    while launcher.is_open:
        for _, orders in launcher.receive():  # Nothing more is sent until the keeper says that it has started.
            launcher.connection.setblocking(False)
            return launcher, orders
    sys.exit(1)


def _interface_with(address: str) -> str | None:
    import psutil

    return next((name for name, held in psutil.net_if_addrs().items() if address in (a.address for a in held)), None)


def _take_input(rank: int, launchers_input: int | None) -> None:
    """Rank 0 reads the launcher's own input where it can. mpiexec would read ahead, and fail if the rank does not."""
    with open(os.devnull) as nothing:
        os.dup2(launchers_input if rank == 0 and launchers_input is not None else nothing.fileno(), 0)
    if launchers_input is not None:
        os.close(launchers_input)
    elif rank == 0:
        from oarlock_launch.typed import relayed_input

        sys.stdin = relayed_input()


def main() -> None:
    job = json.loads("".join(piece[1:] for piece in sys.argv[1:]))
    rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
    signal.pthread_sigmask(signal.SIG_BLOCK, processes.STOP_SIGNALS)  # A scheduler sends them to every process.
    if job["is_local"]:
        hydra.confine_listener()
    files = hydra.job_files()
    processes.adopt_orphans()
    if keeper := os.fork():
        _stand_in(keeper, files)

    os.setsid()
    processes.adopt_orphans()
    launcher, orders = _report_for_duty(rank)
    (out, child_out), (err, child_err) = os.pipe(), os.pipe()
    keepers_end, childs_end = socket.socketpair()
    if child := os.fork():
        os.close(child_out)
        os.close(child_err)
        childs_end.close()
        Keeper(child, launcher, Link(keepers_end), {out: 1, err: 2}, orders["patience"], files).run()
        os._exit(0)

    processes.die_with_parent()
    os.setpgid(0, 0)
    os.dup2(child_out, 1)
    os.dup2(child_err, 2)
    for descriptor in (out, err, child_out, child_err):
        os.close(descriptor)
    address = launcher.connection.getsockname()[0]
    launcher.connection.close()
    keepers_end.close()
    line.current = line.Line(Link(childs_end), address)
    os.environ.update(orders["environment"])
    if "FI_TCP_IFACE" not in os.environ and (interface := _interface_with(address)):
        os.environ["FI_TCP_IFACE"] = interface
    _take_input(rank, orders["input"])
    for number in processes.STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, processes.STOP_SIGNALS)
    script.run(job["command"], job["is_module"], line.current)


if __name__ == "__main__":
    main()
