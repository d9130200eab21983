"""What mpiexec starts for each rank. It forks: the child runs the script, and the parent is its keeper.

The keeper relays the child's output and tells the launcher how it ended, which mpiexec does not do reliably.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time

from oarlock_launch import records, script
from oarlock_launch.records import INPUT_VARIABLE, Record

# When a keeper exits after a failure, mpiexec kills the other ranks. Those that fail for the same cause get
# this long to say so.
_LINGER_SECONDS = 0.7
_POLL_SECONDS = 0.1
_LAST_POLL_SECONDS = 0.002  # Once the child has closed its output, it is about to end.
_PIPE_BYTES = 1 << 16
# mpiexec sends these to keeper and child alike.
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


class Keeper:
    def __init__(self, rank: int, child: int, streams: dict[int, str], line: socket.socket) -> None:
        """`line` is where the child asks whether a stop was requested, as its script's handlers hide that."""
        self._rank, self._child, self._streams, self._line = rank, child, streams, line
        self._asked_to_stop = False

    def note_signal(self, _number: int, _frame: object) -> None:
        self._asked_to_stop = True

    def run(self) -> int:
        ended = 0
        while not ended:
            self._relay(_POLL_SECONDS if self._streams else _LAST_POLL_SECONDS)
            ended, status = os.waitpid(self._child, os.WNOHANG)
        self._relay(0)  # Without waiting for the end of the pipes, which the child's own children may hold.
        code = os.waitstatus_to_exitcode(status)
        self._report(records.EXIT, str(code).encode())
        while self._asked_to_stop:
            signal.pause()  # The others may be saving. The launcher ends the job when all have reported.
        if code:
            time.sleep(_LINGER_SECONDS)
        return 1 if code else 0

    def _relay(self, patience: float) -> None:
        for pipe in select.select([*self._streams, self._line.fileno()], [], [], patience)[0]:
            if pipe not in self._streams:
                self._line.recv(1)
                self._line.send(bytes([self._asked_to_stop]))
                continue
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


def _ask(line: socket.socket) -> bool:
    with contextlib.suppress(OSError):  # The script may have closed every descriptor.
        line.send(b"?")
        return any(line.recv(1))
    return False


def main() -> None:
    job = json.loads("".join(piece[1:] for piece in sys.argv[1:]))
    rank, size = os.environ["PMI_RANK"], os.environ["PMI_SIZE"]
    os.environ.update(RANK=rank, PADDLE_TRAINER_ID=rank, LOCAL_RANK=os.environ.get("MPI_LOCALRANKID", rank))
    os.environ.update(WORLD_SIZE=size, PADDLE_TRAINERS_NUM=size)

    (out, child_out), (err, child_err) = os.pipe(), os.pipe()
    line, child_line = socket.socketpair()  # The keeper holds both ends, so its own never reads as closed.
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
    child = os.fork()
    if child:
        keeper = Keeper(int(rank), child, {out: records.STDOUT, err: records.STDERR}, line)
        for number in _FORWARDED:
            signal.signal(number, keeper.note_signal)
    else:
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        os.dup2(child_out, 1)
        os.dup2(child_err, 2)
        line.close()
        os.close(out)
        os.close(err)
    os.close(child_out)
    os.close(child_err)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED)
    if child:
        os._exit(keeper.run())
    launchers_input = int(os.environ.pop(INPUT_VARIABLE))
    if rank == "0":
        os.dup2(launchers_input, 0)
    else:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
    os.close(launchers_input)
    script.run(job["command"], job["is_module"], lambda: _ask(child_line))


if __name__ == "__main__":
    main()
