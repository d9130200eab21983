"""The pool that kernels run on."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from oarlock.kernels import threads
from oarlock.kernels.native import atomic_add, atomic_load, start_of

from ..support import run, write_script
from .support import on_threads

MUCH = 1 << 40


@threads.parallel
def _visit(start, stop, thread, visits, visitors):
    for task in range(start, stop):
        visits[task] += 1
        visitors[task] = thread


@threads.parallel
def _meet(start, stop, thread, arrivals, expected):
    """Ends only once so many have arrived."""
    atomic_add(start_of(arrivals), stop - start)
    while atomic_load(start_of(arrivals)) < expected:
        pass


def visit(count, work=MUCH):
    visits, visitors = np.zeros((2, count), np.int64)
    _visit(count, work, visits, visitors)
    assert (visits == 1).all() and (visitors < threads.thread_slots()).all()
    return visitors


@pytest.mark.parametrize("count", [1, 2, 5, 3])
def test_each_task_runs_once(count):
    with on_threads(count):
        for tasks in [*range(70), 1000, 100_003] * 5:
            visit(tasks)


def test_little_work_stays_on_the_caller():
    with on_threads(4):
        assert not visit(1000, work=1000).any()


def test_all_threads_work_at_once_also_after_sleeping():
    with on_threads(3):
        for _ in range(2):
            arrivals = np.zeros(1, np.int64)
            _meet(3, MUCH, arrivals, 3)
            assert arrivals[0] == 3
            time.sleep(0.1)


def test_a_kernel_releases_the_gil_and_others_run_meanwhile():
    arrivals = np.zeros(1, np.int64)
    with on_threads(2):
        waiting = threading.Thread(target=_meet, args=(2, MUCH, arrivals, 3), daemon=True)
        waiting.start()
        while arrivals[0] < 2:
            time.sleep(0.001)
        assert not visit(100).any()  # The pool is taken.
        arrivals += 1
        waiting.join()


def test_python_threads_share_the_pool():
    with on_threads(3), ThreadPoolExecutor(4) as callers:
        assert [len(each) for each in callers.map(visit, range(500))] == list(range(500))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_threads():
    with on_threads(2):
        _meet(2, MUCH, np.zeros(1, np.int64), 2)
        child = os.fork()
        if not child:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            _meet(2, MUCH, np.zeros(1, np.int64), 2)
            os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def test_idle_threads_use_no_time_and_let_the_process_end(tmp_path):
    body = """
        import time
        x = ol.ones([300, 300])
        x @ x
        time.sleep(0.5)
        before = time.process_time()
        time.sleep(0.5)
        print(time.process_time() - before, float((x @ x)[0, 0]))
    """
    job = run(sys.executable, write_script(tmp_path, body), env={"OMP_NUM_THREADS": "2"})
    idle, result = map(float, job.stdout.split())
    assert job.returncode == 0 and idle < 0.25 and result == 300


def test_one_thread_needs_no_code_for_sharing_until_more_are_wanted(tmp_path):
    body = """
        from oarlock.kernels import threads
        x = ol.ones([300, 300])
        for count in (1, 2):
            threads.set_thread_count(count)
            print(float((x @ x).mean()), bool(threads._pool()[threads._SHARE]), threads._pool()[threads._STARTED])
    """
    job = run(sys.executable, write_script(tmp_path, body), env={"OMP_NUM_THREADS": "1"})
    assert job.stdout.splitlines() == ["300.0 False 0", "300.0 True 1"], job.stderr
