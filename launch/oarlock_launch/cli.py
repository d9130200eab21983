"""The command line of `launch`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from . import __version__, mpiexec
from .console import Console
from .cores import usable_cores
from .supervisor import Supervisor


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number of at least 1, not {text!r}")
    return int(text)


def _ranks(text: str) -> int:
    try:
        return usable_cores() if text == "auto" else _count(text)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}. Try --nproc 2, or auto for one rank a core") from None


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
        default="auto",
        metavar="N",
        help="ranks (default: auto, one a core)",
    )
    add("--threads", type=_count, metavar="T", help="compute threads a rank (default: the cores, shared out)")
    add("--log-dir", "--log_dir", metavar="D", help="also append each rank's output to D/rank-N.log")
    add("--grace", type=float, default=30.0, metavar="S", help="how long a stop may take (default: 30)")
    add("--max-restarts", type=int, default=0, metavar="K", help="start the job again after a failure")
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


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    ours, command = _split(parser, sys.argv[1:] if argv is None else argv)
    options, unknown = parser.parse_known_args(ours)
    if unknown:
        parser.error(
            f"there is no option {unknown[0]}. Ranks run on CPUs, counted by --nproc; a script's options go after it"
        )
    if not command:
        parser.error("no script was given. Name one, as in: launch --nproc 2 train.py")
    if options.is_module and not _module_exists(command[0]):
        parser.error(f"there is no module {command[0]!r}. Check the name, or leave out -m to run a file")
    if not options.is_module and not os.path.isfile(command[0]):
        parser.error(
            f"the script {command[0]!r} was not found in {os.getcwd()}. Check the path, or use -m for a module"
        )
    program = mpiexec.find()
    if program is None:
        parser.error("no mpiexec was found beside this Python or on PATH. Install one with: pip install mpich")
    try:
        console = Console(options.nproc, options.log_dir)
    except OSError as error:
        parser.error(f"cannot write logs to {options.log_dir!r} ({error.strerror}). Choose another --log-dir")

    arguments = mpiexec.arguments(program, options.nproc, options.is_module, command)
    environment = mpiexec.environment(options.nproc, options.threads)
    for restart in range(options.max_restarts + 1):
        supervisor = Supervisor(options.nproc, console, options.grace)
        code = supervisor.run(arguments, environment | {"OARLOCK_RESTART": str(restart)})
        if not code or supervisor.stopped_by:
            break
    return code
