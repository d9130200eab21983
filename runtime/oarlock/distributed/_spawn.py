"""Start a job from Python: `launch` runs `_spawn_main.py` on each rank, and a private folder carries the pickles."""

from __future__ import annotations

import atexit
import collections
import fcntl
import operator
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

from oarlock_comm.pickling import pickled

from ._spawned import CALL, FAILURE, RESULT, Failure

_LAUNCH = "import sys; from oarlock_launch.cli import main; sys.exit(main())"
_LAST_LINES = 20
_LAUNCH_OPTIONS = ("threads", "timeout", "grace", "log_dir")
# Paddle's options with the values that describe what happens here: fresh ranks that take closures, on this host.
_CHOICES: dict[str, tuple[object, ...]] = {
    "start_method": (None, "spawn", "fork", "forkserver"),
    "backend": (None, "auto", "gloo", "mpi"),
    "ips": (None, "127.0.0.1", "localhost"),
    "xpus": (None,),
    "print_config": (None, False, True),
}


class RankTraceback(Exception):
    """The cause of an exception that comes from a rank, which shows where it was raised there."""


class SpawnContext:
    """A job that `spawn` has started."""

    def __init__(self, call: bytes, options: list[str], env: dict[str, str], daemon: bool, is_joined: bool) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="oarlock-spawn-")
        path = Path(self._folder.name, CALL)
        path.write_bytes(pickle.dumps((sys.path, sys.argv, call)))
        self._lease = path.open("rb")  # The ranks end when this lock does.
        fcntl.flock(self._lease, fcntl.LOCK_EX)
        self._launcher = subprocess.Popen(
            [sys.executable, "-c", _LAUNCH, *options, "-m", f"{__package__}._spawn_main", self._folder.name],
            stdin=None if is_joined and os.isatty(0) else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env=os.environ | env,
        )
        self._last_lines: collections.deque[str] = collections.deque(maxlen=_LAST_LINES)
        self._relays = [
            threading.Thread(target=self._relay, args=(pipe, name), daemon=True)
            for pipe, name in ((self._launcher.stdout, "stdout"), (self._launcher.stderr, "stderr"))
        ]
        for relay in self._relays:
            relay.start()
        self._results: list[Any] | None = None
        self._error: BaseException | None = None
        self._owner, self._is_daemon = os.getpid(), daemon
        atexit.register(self._at_exit)

    def _relay(self, pipe: IO[str], name: str) -> None:
        """Through Python's streams, which is all that a notebook shows."""
        with pipe:
            for line in pipe:
                if name == "stderr":
                    self._last_lines.append(line)
                try:
                    print(line, end="", file=getattr(sys, name), flush=True)
                except (OSError, ValueError):
                    continue

    def join(self, timeout: float | None = None) -> bool:
        """Whether the job has ended, within `timeout` seconds. If it has failed, raise its first exception."""
        if self._results is None and self._error is None:
            try:
                status = self._launcher.wait(timeout)
            except subprocess.TimeoutExpired:
                return False
            except BaseException:
                self._stop()
                raise
            try:
                self._collect(status)
            except Exception as error:
                self._error = error
            finally:
                self._clean_up()
        if self._error is not None:
            raise self._error
        return True

    @property
    def results(self) -> list[Any]:
        """What the function returned on each rank, in rank order. This waits for the job."""
        self.join()
        assert self._results is not None
        return self._results

    @property
    def return_queues(self) -> list[queue.SimpleQueue[Any]]:
        """The results as Paddle gives them: a queue for each rank."""
        queues: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in self.results]
        for each, result in zip(queues, self.results, strict=True):
            each.put(result)
        return queues

    def _collect(self, status: int) -> None:
        for relay in self._relays:
            relay.join(5)
        folder = Path(self._folder.name)
        failures = [Failure(*pickle.loads(path.read_bytes())) for path in folder.glob(f"*{FAILURE}")]
        first = min(failures, key=lambda failure: (failure.is_consequence, failure.time), default=None)
        paths = sorted(folder.glob(f"*{RESULT}"), key=lambda path: int(path.stem))
        if first is not None:
            self._error = first.exception()
            self._error.__cause__ = RankTraceback(f"on rank {first.rank}:\n{first.traceback}")
        elif status or not paths:
            raise RuntimeError(f"The job of spawn ended with status {status}:\n{''.join(self._last_lines)}".rstrip())
        else:
            self._results = [pickle.loads(path.read_bytes()) for path in paths]

    def _stop(self) -> None:
        self._error = RuntimeError("The job of spawn was stopped before its end.")
        self._launcher.terminate()
        try:
            self._launcher.wait()
        finally:
            self._clean_up()

    def _clean_up(self) -> None:
        atexit.unregister(self._at_exit)
        self._lease.close()
        self._folder.cleanup()

    def _at_exit(self) -> None:
        if os.getpid() == self._owner:
            self._stop() if self._is_daemon else self.join()


def _check(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            cure = " For several hosts, use launch --hosts." if name == "ips" else ""
            raise ValueError(f"spawn's {name} is one of {list(_CHOICES[name])}, not {value!r}.{cure}")
        if name not in (*_CHOICES, *_LAUNCH_OPTIONS, "gpus"):
            raise ValueError(f"spawn has no option {name!r}. It takes {[*_LAUNCH_OPTIONS, 'gpus', *_CHOICES]}.")


def spawn(
    func: Callable[..., Any],
    args: Iterable[Any] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    **options: Any,
) -> SpawnContext:
    """Call `func(*args)` on each rank of a new job: `nprocs` of them, or for -1 one for each core or each of `gpus`.

    `func` calls `init_parallel_env()` itself. It may be a closure, or come from a notebook. Without `join` this
    returns at once, and the program's end waits for the job, or stops it if it is a `daemon`. The options `threads`,
    `timeout`, `grace` and `log_dir` are those of `launch`.
    """
    if not callable(func) or not isinstance(args, Iterable) or isinstance(args, str):
        raise TypeError("spawn takes a function and a tuple of its arguments, as in spawn(train, args=(config,)).")
    if operator.index(nprocs) < 1 and nprocs != -1:
        raise ValueError(f"spawn's nprocs is a number of ranks, or -1 for one on each core, not {nprocs}.")
    _check(options)
    env = {}
    if (gpus := options.get("gpus")) is not None:
        env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, gpus)) if isinstance(gpus, list | tuple) else str(gpus)
        nprocs = env["CUDA_VISIBLE_DEVICES"].count(",") + 1 if nprocs == -1 else nprocs
    words = [f"--nproc={'auto' if nprocs == -1 else nprocs}"]
    words += [
        f"--{name.replace('_', '-')}={options[name]}" for name in _LAUNCH_OPTIONS if options.get(name) is not None
    ]
    try:
        call = pickled((func, tuple(args))).tobytes()
    except Exception as error:
        raise TypeError(
            f"spawn cannot send the function and its arguments to the ranks: {error}. "
            "Make open files, locks and the like inside the function."
        ) from error
    if options.get("print_config"):
        print("spawn: launch", *words, *(f"{name}={value}" for name, value in env.items()))
    context = SpawnContext(call, words, env, daemon, join)
    if join:
        context.join()
    return context
