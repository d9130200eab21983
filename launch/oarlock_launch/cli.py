"""The command line of `launch`."""

from __future__ import annotations

import argparse
import math
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from . import __version__, cluster, hosts, mpiexec, restarts
from .console import Console
from .supervisor import Plan

if TYPE_CHECKING:
    from .timeline import Timeline

_LONGEST_VISIT, _SHORTEST_VISIT = 60.0, 10.0  # The seconds in which a host must answer, whatever the timeout.


def _whole_number(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"needs a whole number of at least {least}, not {text!r}")
        return int(text)

    return read


def _ranks(text: str) -> int | None:
    try:
        return None if text == "auto" else _whole_number(1)(text)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}. Try --nproc 2, or auto for one rank a core") from None


def _seconds(allows_zero: bool) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
        if not (seconds > 0 or (allows_zero and seconds == 0)):
            raise argparse.ArgumentTypeError(f"needs a positive number of seconds, not {text!r}")
        return seconds

    return read


def _shell(text: str) -> list[str]:
    try:
        words = [text] if os.path.isfile(text) and os.sep in text else shlex.split(text)
    except ValueError:
        words = []
    if not words:
        raise argparse.ArgumentTypeError(f"needs a command, such as 'ssh -p 2222', not {text!r}")
    return words


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="launch",
        usage="launch [options] script.py [args ...]\n       launch [options] -m module [args ...]",
        description="Run a training script on several ranks. Everything after the script or module goes to it.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--nproc",
        "--nproc_per_node",
        type=_ranks,
        metavar="N",
        help="ranks on each host (default: auto, its slots or else one a core)",
    )
    add("--threads", type=_whole_number(1), metavar="T", help="compute threads a rank (default: the cores, shared out)")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--hosts", metavar="a,b", help="the hosts, each perhaps with its slots, as in a:4,b:2")
    where("--hostfile", metavar="F", help="the hosts, one a line: host, host:4 or host slots=4")
    add("--rsh", type=_shell, metavar="CMD", help="the remote shell that reaches the hosts (default: ssh)")
    add("--log-dir", "--log_dir", metavar="D", help="also append each rank's output to D/rank-N.log")
    add(
        "--timeout",
        type=_seconds(allows_zero=False),
        default=os.environ.get("OARLOCK_TIMEOUT") or "1800",
        metavar="S",
        help="how long ranks wait for one another (default: OARLOCK_TIMEOUT, or 1800)",
    )
    add(
        "--grace", type=_seconds(allows_zero=True), metavar="S", help="how long a stop may take (default: 30; Ctrl-C 5)"
    )
    add(
        "--max-restarts",
        "--max_restarts",
        type=_whole_number(0),
        default=0,
        metavar="K",
        help="retries of a failed job",
    )
    add("--trace", metavar="FILE", help="write a timeline of all ranks for Perfetto, and say where the time went")
    add("--doctor", action="store_true", help="check the MPI, cores, shared memory and hosts, and run no script")
    add("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    add("--version", action="version", version=f"oarlock {__version__}")
    return parser


def _split(parser: argparse.ArgumentParser, words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our options, and the script with its arguments. argparse would take `--` and our flags from those."""
    takes_value = {flag for action in parser._actions if action.nargs is None for flag in action.option_strings}
    end = 0
    while end < len(words) and words[end].startswith("-"):
        if words[end] == "--":
            return list(words[:end]), list(words[end + 1 :])
        if words[end].startswith("-m") and words[end] != "-m":
            return [*words[:end], "-m"], [words[end][2:], *words[end + 1 :]]
        end += 2 if words[end] in takes_value else 1
    return list(words[:end]), list(words[end:])


def _module_exists(name: str) -> bool:
    """Only the outermost package is looked up: looking inside it would run its code in the launcher."""
    import importlib.machinery
    import importlib.util

    top = name.partition(".")[0]
    return bool(top and (importlib.machinery.PathFinder.find_spec(top, [os.getcwd()]) or importlib.util.find_spec(top)))


def _check_command(parser: argparse.ArgumentParser, command: Sequence[str], is_module: bool) -> None:
    if not command:
        parser.error("no script was given. Name one, as in: launch --nproc 2 train.py")
    if is_module and not _module_exists(command[0]):
        parser.error(f"there is no module {command[0]!r}. Check the name, or leave out -m to run a file")
    if not is_module and not os.path.isfile(command[0]):
        parser.error(
            f"the script {command[0]!r} was not found in {os.getcwd()}. Check the path, or use -m for a module"
        )


def _requested_hosts(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[hosts.Request]:
    try:
        if options.hostfile is not None:
            return hosts.from_file(options.hostfile)
        if options.hosts is not None:
            return hosts.from_list(options.hosts)
    except ValueError as error:
        parser.error(str(error))
    if options.rsh:
        parser.error("--rsh reaches other hosts, and none is named. Add --hosts or --hostfile")
    return [cluster.THIS_HOST]


def _timeline(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Timeline | None:
    if (path := options.trace) is None:
        return None
    if options.doctor:
        parser.error("--doctor runs no script, so there is nothing to trace. Leave one of them out")
    if path.endswith(".py"):
        parser.error(f"--trace would overwrite {path!r}. Give it a file of its own, as in: --trace trace.json")
    from .timeline import Timeline

    try:
        return Timeline(path)
    except OSError as error:
        parser.error(f"cannot write the trace to {path!r} ({error.strerror}). Choose another file for --trace")


def _fill_standard_descriptors() -> None:
    """One that was closed would go to a socket or a log, and the ranks' output with it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def main(argv: Sequence[str] | None = None) -> int:
    _fill_standard_descriptors()
    parser = _parser()
    ours, command = _split(parser, sys.argv[1:] if argv is None else argv)
    options, unknown = parser.parse_known_args(ours)
    if unknown:
        parser.error(
            f"there is no option {unknown[0]}. Ranks run on CPUs, counted by --nproc; a script's options go after it"
        )
    timeline = _timeline(parser, options)
    if not options.doctor:
        _check_command(parser, command, options.is_module)
    elif command:
        parser.error("--doctor checks the set-up and runs no script. Leave one of them out")
    requests = _requested_hosts(parser, options)
    program = mpiexec.find()
    if program is None and (library := os.environ.get("MPI4PY_LIBMPI")):
        parser.error(f"no mpiexec was found for {library}, which MPI4PY_LIBMPI names. Put that MPI's on PATH")
    if program is None:
        parser.error("no mpiexec was found beside this Python or on PATH. Install one with: pip install mpich")
    try:
        console = Console(options.log_dir)
    except OSError as error:
        parser.error(f"cannot write logs to {options.log_dir!r} ({error.strerror}). Choose another --log-dir")

    def survey() -> cluster.Cluster:
        paths = [os.getcwd(), *map(os.path.abspath, () if options.is_module else command[:1])]
        seconds = min(max(options.timeout, _SHORTEST_VISIT), _LONGEST_VISIT)
        return cluster.survey(requests, options.nproc, options.rsh, paths, seconds)

    plan = Plan(program, command, options.is_module, options.threads, options.timeout, options.grace, timeline)
    if options.doctor:
        from .doctor import examine

        return restarts.interruptibly(lambda: examine(plan, survey, console), console)

    def run() -> int:
        code = None
        try:
            return (code := restarts.run(plan, survey, console, options.max_restarts))
        finally:
            if timeline is not None:
                timeline.conclude(console, has_succeeded=code == 0)

    return restarts.interruptibly(run, console)
