"""What the launcher needs to know of a host. It runs this module there, through the remote shell."""

from __future__ import annotations

import json
import os
import shutil
import socket
import sys
from typing import NamedTuple

from . import __version__
from .cores import usable_cores

MARK = "@oarlock-probe "  # A login script may print too.


class Facts(NamedTuple):
    version: str
    cores: int
    # Hosts that are equal in these share their cores, and their loopback.
    machine: str
    network: str
    # The launcher's address as this host sees it, if ssh tells.
    caller: str
    free_shm: int | None
    missing: list[str]


def look(paths: list[str]) -> Facts:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            machine = file.read().strip()
        network = machine + os.readlink("/proc/self/ns/net")
    except OSError:
        machine = network = socket.gethostname()
    caller = os.environ.get("SSH_CONNECTION", "").partition(" ")[0]
    free_shm = shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else None
    missing = [path for path in paths if not os.path.exists(path)]
    return Facts(__version__, usable_cores(), machine, network, caller, free_shm, missing)


if __name__ == "__main__":
    print(f"\n{MARK}{json.dumps(look(json.loads(bytes.fromhex(sys.argv[1]))))}")
