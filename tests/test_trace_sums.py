"""From marks to the closing table and its advice, on made-up times."""

import base64
import struct
from collections import defaultdict

import numpy as np
import pytest

from oarlock_comm.span_reports import Ledger
from oarlock_comm.spans import CATEGORIES
from oarlock_launch.accounts import Account, Books
from oarlock_launch.advice import Machine, summary
from oarlock_launch.clocks import HostClock
from oarlock_launch.reel import Reel, Source

MS = 10**6


def marks_of(*spans):
    """Of spans that follow each other, each a category and its milliseconds."""
    times, codes, now = [], [], 0
    for category, length in spans:
        times += [now, now := now + length * MS]
        codes += [CATEGORIES.index(category), ~0]
    return np.array(times), np.array(codes)


def accounts_from(ranks, marks_a_report):
    books, ledgers = Books(0, [HostClock()] * len(ranks)), [Ledger() for _ in ranks]
    for first in range(0, max(times.size for times, _ in ranks), marks_a_report):
        for rank, (ledger, marks) in enumerate(zip(ledgers, ranks, strict=True)):
            intervals = ledger.add(*(each[first : first + marks_a_report] for each in marks))
            books.add(rank, ledger.readings, intervals)
    books.enter(accounts := {rank: Account("a") for rank in range(len(ranks))}, books.has_steps)
    return accounts


@pytest.mark.parametrize("marks_a_report", [1, 7, 1000])
def test_start_up_compiling_and_waiting_for_it_are_left_out(marks_a_report):
    step = [("forward", 6), ("waiting", 3), ("optimizer", 1)]
    start, end = [("loading", 900), *step, *step], [("forward", 500)]
    ranks = [marks_of(*start, *step * 4, (late, 5000), *step * 6, *end) for late in ("compiling", "waiting")]
    for account in accounts_from(ranks, marks_a_report).values():
        spent = {category: round(seconds, 6) for category, seconds in account.spent.items() if seconds}
        assert spent == {"forward": 0.06, "waiting": 0.03, "optimizer": 0.01}
        assert (account.steps, account.starting, account.compiling, account.ending) == (10, 0.92, 5, 0.5)


def test_compiling_stays_left_out_however_many_waits_follow():
    step = [("waiting", 3), ("optimizer", 1)]
    ranks = [marks_of(*step * 3, (late, 5000), *step * 5000) for late in ("compiling", "waiting")]
    assert accounts_from(ranks, 1000)[1].spent["waiting"] == pytest.approx(5001 * 0.003)


def test_a_job_without_steps_is_counted_whole():
    accounts = accounts_from([marks_of(("loading", 10), ("compiling", 100), ("forward", 30))], 3)
    lines = summary(accounts, [Machine("a", 1, 1, 1)])
    assert lines[2].split() == ["0", "-", "25%", "75%"] and "without repeated steps" in lines[-1]


def account(host="a", queued=0.0, **milliseconds):
    spent = {"forward": 3, "backward": 6, "optimizer": 1} | milliseconds
    return Account(host, 1000, defaultdict(float, spent), queued=queued, watched=1.0)


ROOMY = Machine("a", 2, 8, 8)
SMALL = {"forward": 0.1, "backward": 0.2, "optimizer": 0.1, "communication": 0.3}


@pytest.mark.parametrize(
    "ranks, machine, expected",
    [
        ([account(waiting=1), account(waiting=1)], ROOMY, "none."),
        ([account(loading=10), account(loading=10)], ROOMY, "loading takes 50%"),
        (
            [account(waiting=10), account(loading=10)],
            ROOMY,
            'rank 1 holds the others up by 10 ms a step, mostly under "l',
        ),
        ([account(backward=16), account(waiting=10, queued=0.5)], ROOMY, "rank 0 holds"),
        ([account(waiting=10)] * 2 + [account("b", forward=13)] * 9, ROOMY, "rank 2 on b, like 8 more, holds"),
        ([account(communication=10)] * 2, ROOMY, "communication and waiting take 50%"),
        ([account(waiting=10), account("b", waiting=10)], ROOMY, "communication and waiting take 50%"),
        ([account(waiting=10)] * 2, ROOMY, "even the slowest rank waits for 50%"),
        ([account(waiting=10)] * 4, Machine("a", 4, 4, 2), "too many ranks: 4 take turns on the 2 cores of a"),
        ([account(waiting=10)] * 2, Machine("a", 2, 16, 8), "too many threads"),
        ([account(waiting=10, queued=0.4)] * 2, ROOMY, "rank 0 had no core for 40%"),
        ([account(**SMALL)] * 2, ROOMY, "the steps are too small"),
        ([account(checkpoint=10)] * 2, ROOMY, "checkpoints take 50%"),
        ([account(other=30)], ROOMY, "75% of the time goes to code outside"),
    ],
)
def test_each_cause_gets_its_advice_and_no_other(ranks, machine, expected):
    lines = summary(dict(enumerate(ranks)), [machine])
    (advice,) = [line for line in lines if line.startswith("advice")]
    assert advice.startswith(f"advice: {expected}")


def test_the_table_of_many_ranks_is_short_and_has_the_slowest():
    lines = summary({rank: account(forward=3 + (rank == 77)) for rank in range(200)}, [ROOMY])
    assert len(lines) < 15 and any(line.split()[:3] == ["77", "11", "ms"] for line in lines)


def test_a_clock_that_drifts_is_followed_through_slow_round_trips():
    clock, delays = HostClock(), np.random.default_rng(0).exponential(300_000, (3600, 2)).astype(int).tolist()

    def there(here):
        return 10**15 + here + here // 20_000

    for second, (out, back) in enumerate(delays):
        clock.note_trip(sent := second * 10**9, there(sent + out), sent + out + back)
    assert all(abs(clock.here(there(here)) - here) < MS for here in range(0, 3600 * 10**9, 10**10))


def test_spans_across_a_gap_are_cut_or_left_out():
    reel, source = Reel(16), Source(HostClock())
    legend = [(2, "backward", "backward"), (6, "waiting", "waiting")]
    pieces = [[(0, 2), (10, 6), (20, ~2)], [(30, 6), (40, ~2)], [(50, 6), (60, ~2), (70, ~0), (80, 2)]]
    for first, marks in zip([0, 3, 5], pieces, strict=True):
        data = b"".join(struct.pack("<qhh", time, 0, code) for time, code in marks)
        reel.add(source, first, legend, [], base64.b64encode(data))
    source.heard_at = 99
    assert [span[2:] for span in reel.spans()] == [
        ("waiting", 10, 20, False),
        ("backward", 0, 20, True),
        ("not kept", 21, 49, False),
        ("waiting", 50, 60, False),
        ("backward", 80, 99, True),
    ]
