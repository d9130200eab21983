"""Stops, restarts, breakpoints and tidying up. Most scripts here leave oarlock out, which keeps them quick."""

import contextlib
import glob
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from .jobs import Job, fake_hosts, wait_until
from .support import LAUNCH, PRELUDE, run, write_script

BARE = "import os, signal, sys, time\nrank = int(os.environ['RANK'])\n"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc and /dev/shm")


@pytest.fixture
def start(tmp_path):
    def start(body, *options, prelude=BARE, **settings):
        return Job(tmp_path, "--nproc", 2, *options, write_script(tmp_path, body, prelude), **settings)

    return start


# Stops


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_each_rank_saves_at_its_own_pace_and_the_job_does_not_restart(start, number):
    body = """
        import subprocess
        helper = subprocess.Popen(["sleep", "600"])
        def save(number, _):
            time.sleep(1.2 * rank)
            print("saved with helper", helper.poll())
            sys.exit(128 + number)
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, save)
        print("ready")
        time.sleep(600)
    """
    with start(body, "--max-restarts", 3) as job:
        job.wait_for("ready", 2)
        job.launcher.send_signal(number)
        assert job.finish() == 128 + number
    assert job.output.count("saved with helper None") == 2 and job.summary == f"stopped by {number.name}."


def test_a_rank_that_outlasts_the_grace_is_killed_and_one_without_a_handler_just_ends(start):
    body = """
        dist.init_parallel_env()
        if rank:
            signal.signal(signal.SIGUSR1, lambda *_: None)
        print("ready")
        time.sleep(600)
    """
    with start(body, "--grace", 2, prelude=PRELUDE) as job:
        job.wait_for("ready", 2)
        job.launcher.send_signal(signal.SIGUSR1)
        assert job.finish() == 128 + signal.SIGUSR1
    assert "\nrank 1 had to be killed" in job.summary and "--grace" in job.summary


def test_ranks_can_save_when_a_scheduler_signals_every_process(start):
    body = """
        asked = []
        signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
        print("ready")
        while not asked:
            time.sleep(0.05)
        time.sleep(1.2)
        print("saved")
        sys.exit(143)
    """
    with start(body) as job:
        job.wait_for("ready", 2)
        for process in job.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
        assert job.finish() == 143 and job.output.count("saved") == 2


def test_a_reader_that_has_paused_does_not_keep_the_job_from_stopping(start):
    with start("while True: print('x' * 9999)", stdout=subprocess.PIPE) as job, job.launcher.stdout:
        job.launcher.stdout.readline()
        time.sleep(0.3)
        job.launcher.terminate()
        assert job.finish() == 143


def test_ctrl_z_suspends_the_ranks_too(tmp_path):
    body = "print('pid', os.getpid())\nwhile not os.path.exists('go'): time.sleep(0.05)"
    with Job(tmp_path, "--nproc", 2, write_script(tmp_path, body, BARE), preexec_fn=os.setpgrp) as job:
        everyone = [psutil.Process(int(pid)) for pid in (*job.wait_for(r"pid (\d+)", 2), job.launcher.pid)]
        job.launcher.send_signal(signal.SIGTSTP)
        wait_until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in everyone))
        (tmp_path / "go").touch()
        job.launcher.send_signal(signal.SIGCONT)
        assert job.finish() == 0 and "launch:" not in job.output


# What is left behind


@on_linux
@pytest.mark.parametrize("victim", ["SIGINT", "SIGTERM", "SIGKILL", "mpiexec", "keeper"])
def test_no_process_and_no_file_outlives_the_job(start, victim):
    """Rank 0 is inside MPI's start, where MPICH has made its files and not yet removed them."""
    body = """
        import subprocess
        from multiprocessing import shared_memory
        subprocess.run("setsid sleep 600 &", shell=True)
        if rank:
            memory = shared_memory.SharedMemory(create=True, size=1)
            print("owns", f"/dev/shm/{memory.name}", "under", os.getppid())
            os.write(int(os.environ["PMI_FD"]), b"cmd=barrier_in\\n")  # Lets rank 0 get that far.
            time.sleep(600)
        from mpi4py import MPI
    """
    with start(body, "--grace", 0.2) as job:
        ((own_file, keeper),) = job.wait_for(r"owns (\S+) under (\d+)")

        def mpich_files():
            paths = [file for process in job.processes() for file in glob.glob(f"/proc/{process.pid}/fd/*")]
            files = {path for path in map(os.path.realpath, paths) if re.search("mpich_shm|hydra_hwloc", path)}
            return files if len(files) == 2 else None

        files = wait_until(mpich_files, 30)
        if victim == "mpiexec":
            psutil.Process(job.launcher.pid).children()[0].kill()
        elif victim == "keeper":
            os.kill(int(keeper), signal.SIGKILL)
        else:
            job.launcher.send_signal(getattr(signal, victim))
        assert job.finish() == {"SIGINT": 130, "SIGTERM": 143, "SIGKILL": -9}.get(victim, 1)
    assert not any(map(os.path.exists, [*files, own_file]))
    assert {"mpiexec": "mpiexec ended before", "keeper": "rank 1 vanished"}.get(victim, "") in job.summary


# Start-up


def test_a_rank_that_is_late_for_the_start_shows_its_stack(start):
    body = """
        while not rank and not os.path.exists("asleep"):
            time.sleep(0.05)
        if rank:
            open("asleep", "w").close(); time.sleep(600)
        from mpi4py import MPI
    """
    with start(body, "--timeout", 3) as job:
        assert job.finish() == 1
    assert re.search(r'(?s)warning: rank 1 has kept the others waiting.*\[rank 1\] .*train.py", line 7', job.output)
    assert job.summary.startswith("rank 1 has kept the others waiting")


def test_a_rank_that_hangs_after_the_others_have_ended_meets_the_timeout(start):
    body = """
        import oarlock.distributed as dist
        dist.init_parallel_env()
        time.sleep(600 * rank)
    """
    with start(body, "--timeout", 6) as job:
        assert job.finish() == 1
    assert "rank 1 did not reach the end of the program" in job.output


def test_ranks_that_never_connect_may_end_at_any_time(start):
    with start("time.sleep(1.5 * rank); os._exit(0)", "--timeout", 1) as job:
        assert job.finish() == 0 and job.output == ""


# Restarts


def test_restarts_back_off_until_an_attempt_succeeds(start, tmp_path):
    body = "attempt = int(os.environ['OARLOCK_RESTART']); print('attempt', attempt); sys.exit(rank and attempt < 2)"
    with start(body, "--max-restarts", 5, "--log-dir", "logs") as job:
        assert job.finish() == 0
    assert re.findall(r"restart (\d) of 5 in ([\d.]+) s", job.summary) == [("1", "0.5"), ("2", "1")]
    log = "attempt 0\nlaunch: restart 1\nattempt 1\nlaunch: restart 2\nattempt 2\n"
    assert (tmp_path / "logs" / "rank-1.log").read_text() == log


def test_restarts_run_out(start):
    with start("sys.exit(7)", "--max-restarts", 1) as job:
        assert job.finish() == 7 and job.summary.endswith("giving up after 1 restart.")


def test_a_stop_between_attempts_is_final(start):
    with start("sys.exit(7)", "--max-restarts", 99) as job:
        job.wait_for("restart 1 of")
        job.launcher.terminate()
        assert job.finish() == 143 and job.summary.endswith("stopped by SIGTERM.")


# Breakpoints


def test_others_wait_for_a_rank_at_a_breakpoint_past_the_timeout(tmp_path):
    body = """
        import datetime
        dist.init_parallel_env()
        group = dist.new_group(timeout=datetime.timedelta(seconds=2))
        if rank == 1:
            import pdb
        dist.barrier()
        if rank == 1:
            breakpoint()
        dist.barrier(group)
    """
    with Job(tmp_path, *fake_hosts(tmp_path), write_script(tmp_path, body), stdin=subprocess.PIPE) as job:
        job.wait_for(r"\[rank 1\] \(Pdb\) ")
        time.sleep(4)
        job.launcher.communicate(b"p rank + 41\nc\n")
        assert job.finish() == 0 and "(Pdb) 42\n" in job.output and "Timeout" not in job.output


def test_ranks_at_one_breakpoint_take_turns(start):
    with start("breakpoint()\nprint('on')", stdin=subprocess.PIPE) as job:
        job.launcher.communicate(b"p 100 + rank\np 200 + rank\nc\n" * 2)
        assert job.finish() == 0
    assert re.findall(r"\(Pdb\) (\d+)", job.output) in (["100", "200", "101", "201"], ["101", "201", "100", "200"])


# The job's own sockets


@on_linux
def test_the_job_listens_on_loopback_and_its_launcher_ignores_strangers(start, tmp_path):
    body = """
        dist.init_parallel_env()
        print("ready")
        while not os.path.exists("go"):
            time.sleep(0.05)
        dist.barrier()
    """
    greetings = [json.dumps(["hello", "guess", 0]).encode(), b"\xff", b"7", b"[" * 9999]
    with start(body, prelude=PRELUDE, env={"OARLOCK_TRANSPORT": "mpi"}) as job:
        job.wait_for("ready", 2)
        sockets = psutil.Process(job.launcher.pid).net_connections()
        (port,) = [each.laddr.port for each in sockets if each.status == "LISTEN"]
        for process in job.processes():
            addresses = {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
            assert addresses <= {"127.0.0.1"} or process.name() in ("mpiexec", "hydra_pmi_proxy")
        for greeting in greetings:
            with socket.create_connection(("127.0.0.1", port), 30) as stranger:
                stranger.sendall(greeting + b"\n")
                assert stranger.recv(1) == b""
        (tmp_path / "go").touch()
        assert job.finish() == 0


# The doctor


def test_the_doctor_runs_a_trial_and_says_what_to_change(tmp_path):
    report = run(LAUNCH, "--doctor", "--nproc", 1, "--threads", 9999)
    assert report.returncode == 0 and "a trial job of 2 ranks got the right sums" in report.stdout
    assert re.search("advice .* 9999 thread.* lower --threads", report.stdout) and "library is MPICH" in report.stdout
    report = run(LAUNCH, "--doctor", *fake_hosts(tmp_path, "a,down"))
    assert report.returncode == 1 and "problem the host down is unreachable" in report.stdout
