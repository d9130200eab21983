"""The fault matrix. Each job must end promptly, non-zero, with the right rank named and nothing left behind.

By default the cases are a sample with each fault in each phase, and with each fault and each phase on both
victims and both layouts. `make test-all` runs every combination.
"""

import itertools
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from oarlock_launch import mpiexec

from .jobs import Job, fake_hosts
from .support import IS_EXHAUSTIVE

SCRIPT = Path(__file__).with_name("faulty_rank.py")
MPIEXEC = mpiexec.find()
PHASES = ("start-up", "forward", "backward", "save")
# Each fault's exit code, and what the summary says of its victim.
FAULTS = {
    "exception": (1, r"(?s)\Arank {0} failed with exit code 1.*faulty_rank.py:\d+: KeyError: 'lost'"),
    "return": (1, r"rank {0} left (the job )?before"),
    "_exit": (1, r"rank {0} left (with exit code 0|before init_parallel_env)"),
    "SIGKILL": (137, r"(?s)\Arank {0} was killed by SIGKILL.*memory runs out"),
    "SIGSEGV": (139, r"\Arank {0} was killed by SIGSEGV"),
    "SIGSTOP": (1, r"rank {0} (on \w )?(is|has been) frozen"),
}
MISMATCHES = ("barrier", "all_reduce float64[2] SUM", "all_reduce float32[3] SUM", "all_reduce float32[2] MAX")
LAYOUTS = ("one host", "two hosts")


def cases(phases, turn=0):
    if IS_EXHAUSTIVE:
        return list(itertools.product(phases, (0, 1), LAYOUTS))
    places = list(itertools.product((0, 1), LAYOUTS))
    return [(phase, *places[(turn + index) % len(places)]) for index, phase in enumerate(phases)]


def run_job(folder, fault, phase, victim, layout, ranks=2):
    """The exit code, the job, and the seconds from the fault to the end."""
    folder.mkdir()
    if layout == "mpiexec":
        program, *words = [*mpiexec.local_starter(MPIEXEC, ranks), sys.executable]
        settings = {"program": program, "env": mpiexec.environment(ranks, None)}
    else:
        words = ["--nproc", ranks] if layout == "one host" else fake_hosts(folder, f"a:{ranks - 1},b:1")
        words += ["--log-dir", "logs", "--timeout", 2 if (fault, phase) == ("SIGSTOP", "start-up") else 600]
        settings = {}
    with Job(folder, *words, SCRIPT, fault, phase, victim, **settings) as job:
        code = job.finish()
    struck = re.search(r"struck at ([\d.]+)", job.output)
    assert "the job went on" not in job.output
    assert f"transport={'shm' if layout == 'two hosts' else 'mpi'})" not in job.output
    return code, job, time.time() - float(struck[1]) if struck else 0


def check_all(tmp_path, check, table):
    """The jobs mostly wait, so several run at once."""
    with ThreadPoolExecutor(4) as pool:
        runs = {case: pool.submit(check, tmp_path / "-".join(map(str, case)), *case) for case in table}
    failures = [f"{case}: {run.exception()!r}" for case, run in runs.items() if run.exception()]
    assert not failures, "\n\n".join(failures).replace("\\n", "\n")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault(tmp_path, fault):
    def check(folder, phase, victim, layout):
        code, job, seconds = run_job(folder, fault, phase, victim, layout)
        assert code == FAULTS[fault][0] and seconds < 40, job.output
        assert re.search(FAULTS[fault][1].format(victim), job.summary), job.output
        assert f"Its log is logs/rank-{victim}.log" in job.summary, job.output
        assert (f"It ran on {'ab'[victim]}." in job.summary) == (layout == "two hosts"), job.output

    check_all(tmp_path, check, cases(PHASES, list(FAULTS).index(fault)))


def test_each_kind_of_mismatch(tmp_path):
    def check(folder, phase, victim, layout):
        ranks = 3 if phase == "forward" else 2
        code, job, _ = run_job(folder, "mismatch", phase, victim, layout, ranks)
        for rank, call in itertools.product(range(ranks), MISMATCHES):
            assert re.search(rf"\[rank {rank}\] +rank {victim} +{re.escape(call)}  faulty_rank.py:\d", job.output)
        assert code == 1 and re.search(rf"rank {victim} +broadcast float32\[2\] from rank 1  faulty", job.summary)
        assert ranks == 2 or job.summary.startswith(f"rank {victim} did not keep in step"), job.output

    check_all(tmp_path, check, cases(PHASES[1:], 1))  # There is no collective before start-up has ended.


def test_a_late_or_departed_rank_is_named_in_any_group_and_without_our_launcher(tmp_path):
    late = r"warning: waiting for rank 1 in collective \d+ .*faulty_rank.py:\d+"
    expected = {
        "sleep": rf"(?s){late}.*rank 1 is here:.*in strike\n.* time.sleep\(600\).*CollectiveTimeout: rank 1 did not",
        "native": rf"(?s){late}.*rank 1 is in a long native call.*faulty_rank.py\", line \d+ in strike",
        "SIGSTOP": r"CollectiveTimeout: rank 1 did not reach .*\n.*rank 1 is frozen",
        "return": r"CollectiveMismatch: rank 1 left the job before collective \d+ \(barrier, faulty_rank.py:\d+",
    }

    def check(folder, fault, layout, ranks=2):
        code, job, seconds = run_job(folder, fault, "subgroup", 1, layout, ranks)
        assert code and seconds < 40 and re.search(expected[fault], job.output), job.output

    # From the fifth rank on, they learn from the first who is late.
    table = [*itertools.product(expected, ["mpiexec"]), ("sleep", "two hosts", 6), ("native", "two hosts")]
    check_all(tmp_path, check, [*table, ("return", "one host")])
