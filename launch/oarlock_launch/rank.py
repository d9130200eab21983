"""What mpiexec starts for each rank. It forks: the child runs the script, and the parent is its keeper.

The keeper relays the child's output and tells the launcher how it ended, which mpiexec does not do reliably.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import sys
import time

from oarlock_launch import records, script
from oarlock_launch.records import Record

# When a keeper exits after a failure, mpiexec kills the other ranks. Those that fail for the same cause get
# this long to say so.
_LINGER_SECONDS = 0.7
_POLL_SECONDS = 0.1
_PIPE_BYTES = 1 << 16
# mpiexec sends these to keeper and child alike.
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


class Keeper:
    def __init__(self, rank: int, child: int, streams: dict[int, str]) -> None:
        self._rank, self._child, self._streams = rank, child, streams
        self._asked_to_stop = False

    def note_signal(self, number: int, _frame: object) -> None:
        self._asked_to_stop |= number != signal.SIGUSR1

    def run(self) -> int:
        ended = 0
        while not ended:
            self._relay(_POLL_SECONDS)
            ended, status = os.waitpid(self._child, os.WNOHANG if self._streams else 0)
        self._relay(0)  # Without waiting for the end of the pipes, which the child's own children may hold.
        code = os.waitstatus_to_exitcode(status)
        self._report(records.EXIT, str(code).encode())
        while self._asked_to_stop and code:
            signal.pause()  # The others may be saving. The launcher ends the job when all have reported.
        if code:
            time.sleep(_LINGER_SECONDS)
        return 1 if code else 0

    def _relay(self, patience: float) -> None:
        for pipe in select.select(list(self._streams), [], [], patience)[0] if self._streams else ():
            data = os.read(pipe, _PIPE_BYTES)
            for start in range(0, len(data), records.LONGEST_PAYLOAD):
                self._report(self._streams[pipe], data[start : start + records.LONGEST_PAYLOAD])
            if not data:
                del self._streams[pipe]

    def _report(self, kind: str, payload: bytes) -> None:
        try:
            os.write(1, records.encode(Record(self._rank, kind, payload)))
        except OSError:  # mpiexec is gone, so nobody else would end this rank.
            with contextlib.suppress(OSError):
                os.kill(self._child, signal.SIGKILL)
            raise SystemExit(1) from None


def main() -> None:
    job = json.loads("".join(piece[1:] for piece in sys.argv[1:]))
    rank, size = os.environ["PMI_RANK"], os.environ["PMI_SIZE"]
    os.environ.update(RANK=rank, PADDLE_TRAINER_ID=rank, LOCAL_RANK=os.environ.get("MPI_LOCALRANKID", rank))
    os.environ.update(WORLD_SIZE=size, PADDLE_TRAINERS_NUM=size)

    (out, child_out), (err, child_err) = os.pipe(), os.pipe()
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
    child = os.fork()
    if child:
        keeper = Keeper(int(rank), child, {out: records.STDOUT, err: records.STDERR})
        for number in _FORWARDED:
            signal.signal(number, keeper.note_signal)
    else:
        os.dup2(child_out, 1)
        os.dup2(child_err, 2)
        os.close(out)
        os.close(err)
    os.close(child_out)
    os.close(child_err)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED)
    if child:
        os._exit(keeper.run())
    if rank != "0":
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # Input goes to rank 0. A read here would never return.
    script.run(job["command"], job["is_module"])


if __name__ == "__main__":
    main()
