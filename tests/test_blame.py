"""The summary names the rank at fault, whatever the script does with an error."""

import argparse
import itertools

import pytest

import oarlock as ol
from oarlock_comm.guard import CollectiveMismatch, CollectiveTimeout
from oarlock_comm.transport import Disagreement
from oarlock_launch.blame import assess

from .support import LAUNCH, run, write_script


def chained(*errors):
    """The last, raised while each earlier one was handled."""
    for earlier, later in itertools.pairwise(errors):
        later.__context__ = earlier
    return errors[-1]


@pytest.mark.parametrize(
    "last", [SystemExit(1), RuntimeError("training failed"), CollectiveMismatch("x")._blaming([0])]
)
def test_a_complaint_that_is_caught_still_names_the_other_rank(last):
    blame = assess(chained(Disagreement(), CollectiveTimeout("rank 2 is late")._blaming([2]), last))
    assert blame == ("CollectiveTimeout: rank 2 is late", [2])


def test_a_rank_that_waits_in_vain_in_a_handler_shows_both_errors():
    summary, culprits = assess(chained(KeyError("label"), CollectiveTimeout("rank 2 is late")._blaming([2])))
    assert culprits == [2] and "KeyError: 'label'" in summary and "rank 2 is late" in summary


def test_an_exit_after_an_error_shows_that_error_unless_it_has_a_message():
    assert assess(chained(KeyError("label"), SystemExit(3))) == ("KeyError: 'label'", None)
    assert assess(chained(KeyError("label"), SystemExit("no data"))) == ("no data", None)
    assert assess(SystemExit(3)) == ("", None)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ol.Model(ol.nn.Linear(1, 1)).fit([]),  # It raises inside contextlib.
        lambda: argparse.ArgumentParser().add_argument("--rate", type=3),
        lambda: pytest.approx(1, rel=-1).tolerance,
    ],
)
def test_the_summary_names_the_users_line_and_not_a_librarys(call):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as caught:
        call()
    assert assess(caught.value).summary.startswith(f"test_blame.py:{call.__code__.co_firstlineno}: ")


def test_a_barrier_in_a_finally_does_not_hide_the_error(tmp_path):
    body = """
        dist.init_parallel_env()
        try:
            if rank == 0:
                raise KeyError("label")
            dist.all_reduce(ol.ones([2]))
        finally:
            dist.barrier()
    """
    job = run(LAUNCH, "--nproc", 2, write_script(tmp_path, body))
    summary = job.stderr[job.stderr.index("launch: ") :].splitlines()
    assert job.returncode == 1 and "rank 0 failed" in summary[0] and "KeyError: 'label'" in summary[1], job.stderr
    assert "[rank 0] KeyError: 'label'" in job.stderr
