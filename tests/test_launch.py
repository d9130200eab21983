"""The `launch` command, as a subprocess: its options, its output, and how jobs end."""

import json
import re
import signal
import subprocess
import sys
import time

import pytest

import oarlock as ol
from oarlock_launch import cores, mpiexec

from .support import LAUNCH, PRELUDE, run, write_script

NO_THREAD_SETTINGS = dict.fromkeys(cores.THREAD_VARIABLES, "")


@pytest.fixture
def launch(tmp_path):
    def start(body, *options, arguments=(), prelude=PRELUDE, **settings):
        return run(LAUNCH, *(options or ("--nproc", 2)), write_script(tmp_path, body, prelude), *arguments, **settings)

    return start


def printed(job, rank=0):
    return re.findall(rf"^\[rank {rank}\] (.*)$", job.stdout, re.MULTILINE)


# Options


def test_help_and_version():
    assert run(LAUNCH, "--version").stdout == f"oarlock {ol.__version__}\n"
    text = run(sys.executable, "-m", "oarlock.distributed.launch", "--help").stdout
    assert all(option in text for option in ("--nproc", "--threads", "--log-dir", "-m"))


@pytest.mark.parametrize(
    "words, message",
    [
        ([], "no script was given. Name one"),
        (["--nproc", "2", "missing.py"], "'missing.py' was not found in .* Check the path"),
        (["--nproc", "0", __file__], "--nproc.*at least 1, not '0'. Try --nproc 2"),
        (["--nproc", "-3", __file__], "at least 1, not '-3'"),
        (["--nproc=two", __file__], "at least 1, not 'two'"),
        (["--threads", "0", __file__], "--threads.*at least 1"),
        (["-mno_such_module"], "no module 'no_such_module'"),
        (["-m", "no_such_module"], "no module 'no_such_module'"),
        (["--log-dir", __file__, __file__], "cannot write logs.*Choose another"),
        (["--timeout", "0", __file__], "--timeout.*positive number of seconds, not '0'"),
        (["--grace", "nan", __file__], "--grace.*number of seconds"),
        (["--max-restarts", "-1", __file__], "--max-restarts.*at least 0"),
        (["--hosts", "a;b", __file__], "entry 1 of --hosts, 'a;b'"),
        (["--rsh", "ssh", __file__], "Add --hosts or --hostfile"),
        (["--gpus", "0", __file__], "no option --gpus. Ranks run on CPUs"),
    ],
)
def test_bad_command_lines(words, message):
    job = run(LAUNCH, *words)
    assert job.returncode == 2 and re.search(message, job.stderr) and "Traceback" not in job.stderr


def test_the_script_runs_as_under_python_with_its_arguments_untouched(launch, tmp_path):
    arguments = [
        "--nproc",
        "9",
        ":",
        "--",
        "",
        "two words",
        "$HOME;'\"*",
        "-m",
        "--help",
        "é\n",
        *map(str, range(20_000)),
    ]
    (tmp_path / "neighbour.py").write_text("value = 7")
    body = "import json, sys, neighbour; print(json.dumps([__name__, __file__, sys.argv, neighbour.value, input()]))"
    job = launch(body, "--nproc", 1, arguments=arguments, prelude="", input="typed\n")
    script = str(tmp_path / "train.py")
    assert json.loads(printed(job)[0]) == ["__main__", script, [script, *arguments], 7, "typed"]


def test_a_module_and_the_python_m_spelling(tmp_path):
    write_script(tmp_path, "dist.init_parallel_env(); print(__name__, dist.get_world_size(), sys.argv[1:])")
    command = [sys.executable, "-m", "oarlock.distributed.launch", "--nproc_per_node=2", "-m", "train", "-m", "x"]
    job = run(*command, cwd=tmp_path, env={"PATH": "/nonexistent"})
    assert job.returncode == 0 and printed(job, 1) == ["__main__ 2 ['-m', 'x']"]


def test_what_ranks_find_in_their_environment(launch):
    names = "RANK WORLD_SIZE LOCAL_RANK PADDLE_TRAINER_ID PADDLE_TRAINERS_NUM OARLOCK_RESTART"
    job = launch(f"import os; print(*map(os.environ.get, {names.split()}))", "--nproc", 3, prelude="")
    assert [printed(job, rank) for rank in range(3)] == [[f"{rank} 3 {rank} {rank} 3 0"] for rank in range(3)]


@pytest.mark.parametrize(
    "options, settings, expected",
    [
        (["--nproc", 1], {}, cores.usable_cores()),
        (["--nproc", 2], {}, max(1, cores.usable_cores() // 2)),
        (["--nproc", 2], {"OMP_NUM_THREADS": "3"}, 3),
        (["--nproc", 1, "--threads", 1], {"OPENBLAS_NUM_THREADS": "2"}, 1),
    ],
)
def test_threads(launch, options, settings, expected):
    body = "from oarlock.kernels.threads import thread_count; print(thread_count(), os.environ['OPENBLAS_NUM_THREADS'])"
    assert printed(launch(body, *options, env=NO_THREAD_SETTINGS | settings)) == [f"{expected} {expected}"]


@pytest.mark.parametrize(
    "membership, files",
    [
        ("0::/a/b", {"cpu.max": "max 100000", "a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "200000", "cpu/a/cpu.cfs_period_us": "100000"}),
        ("0::/not/mounted/here", {"cpu.max": "200000 100000"}),
    ],
)
def test_the_quota_of_any_enclosing_cgroup_limits_the_cores(tmp_path, monkeypatch, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_CGROUPS", str(tmp_path))
    monkeypatch.setattr(cores, "_MEMBERSHIP", str(tmp_path / "membership"))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert cores.usable_cores() == 2


def test_the_launcher_loads_neither_numpy_nor_mpi():
    check = "import sys, oarlock_launch.cli, oarlock_launch.rank; print({'numpy', 'mpi4py'} & set(sys.modules))"
    assert run(sys.executable, "-c", check).stdout == "set()\n"


# Output


def test_lines_stay_whole_and_say_their_rank(launch, tmp_path):
    body = """
        import os, sys
        mark = os.environ["RANK"]
        for line in range(300):
            for _ in range(3):
                os.write(1, mark.encode() * (line * 37 % 5000 + 1))
            os.write(1, b"\\n")
        print("to stderr", file=sys.stderr)
        print("no newline", end="")
    """
    logs = tmp_path / "new" / "logs"
    job = launch(body, "--nproc", 4, "--log-dir", logs, prelude="")
    assert job.returncode == 0 and len(job.stdout.splitlines()) == 4 * 301
    for rank in range(4):
        expected = [*(str(rank) * 3 * (line * 37 % 5000 + 1) for line in range(300)), "no newline"]
        assert printed(job, rank) == expected and f"[rank {rank}] to stderr\n" in job.stderr
        assert sorted((logs / f"rank-{rank}.log").read_text().splitlines()) == sorted([*expected, "to stderr"])


def test_a_launcher_without_input_and_output(tmp_path):
    script = write_script(tmp_path, "import sys; print(repr(sys.stdin.read()))", "")
    job = run("sh", "-c", '"$@" <&- >&- 2>&-', "sh", LAUNCH, "--nproc", 2, "--log-dir", tmp_path, script)
    assert job.returncode == 0 and (tmp_path / "rank-0.log").read_text() == "''\n"


def test_one_host_talks_on_loopback_only(launch):
    body = """
        import psutil
        dist.init_parallel_env()
        dist.all_reduce(ol.ones([100_000]))
        process = psutil.Process()
        for each in [process, *process.parents()[:3]]:
            print(*[c.laddr.ip for c in each.net_connections() if c.status != "LISTEN"], end=" ")
        print(*[c.laddr.ip for c in process.net_connections() if c.laddr.ip != "0.0.0.0"])
        dist.barrier()
    """
    job = launch(body, env={"OARLOCK_TRANSPORT": "mpi"})
    assert set(printed(job)[0].split()) == {"127.0.0.1"}


def test_more_ranks_than_cores(launch):
    ranks = min(4 * cores.usable_cores(), 12)
    body = """
        dist.init_parallel_env()
        model = ol.DataParallel(nn.Linear(1, 1))
        for _ in range(100):
            model.clear_gradients()
            model(ol.full([1, 1], rank)).sum().backward()
        print(model.parameters()[0].grad.item())
    """
    job = launch(body, "--nproc", ranks)
    assert "warning" not in job.stderr and printed(job, ranks - 1) == [str((ranks - 1) / 2)]


# Failures


@pytest.mark.parametrize(
    "statement, code, message",
    [
        ("sys.exit(3)", 3, "rank 1 failed with exit code 3"),
        ("sys.exit('no data')", 1, "rank 1 failed with exit code 1.*launch:   no data"),
        ("bytes(1 << 60)", 1, "train.py:3: MemoryError.*It ran out of memory. It held up to"),
        (
            "threading.Thread(target=time.sleep, args=[600]).start(); sys.stdout.close(); 1 / 0",
            1,
            "ZeroDivisionError.*rank 1 failed",
        ),
    ],
)
def test_one_ranks_failure_ends_those_that_do_not_wait_for_it(launch, statement, code, message):
    body = f"if os.environ['RANK'] == '1':\n    {statement}\ntime.sleep(600)"
    job = launch(body, prelude="import os, sys, threading, time\n")
    assert job.returncode == code and re.search(message, job.stderr, re.DOTALL), job.stderr


def test_a_traceback_shows_the_script_alone_even_before_the_ranks_connect(launch):
    job = launch("if rank == 0: raise ValueError('early')\ndist.init_parallel_env()", timeout=30)
    assert job.returncode == 1 and "[rank 0] ValueError: early" in job.stderr
    assert re.findall(r'File ".*/(.*)"', job.stderr) == ["train.py"]


# pytest-mpi would skip a case whose id is "mpi".
@pytest.mark.parametrize("transport", ["shm", "mpi"], ids=["shared memory", "plain MPI"])
def test_a_rank_with_fewer_batches_is_named(launch, transport):
    body = """
        dist.init_parallel_env()
        model = ol.DataParallel(nn.Linear(1, 1))
        for _ in range(7 if rank else 10):
            model(ol.ones([1, 1])).sum().backward()
    """
    job = launch(body, env={"OARLOCK_TRANSPORT": transport})
    assert job.returncode == 1 and "CollectiveMismatch: rank 1 left the job" in job.stderr


def test_a_group_has_a_timeout_of_its_own_and_plain_mpi_names_the_late_rank(launch):
    body = """
        import datetime
        dist.init_parallel_env()
        group = dist.new_group(timeout=datetime.timedelta(seconds=1))
        time.sleep(600 * rank)
        dist.barrier(group)
    """
    job = launch(body, env={"OARLOCK_TRANSPORT": "mpi"})
    assert job.returncode == 1
    assert re.search(r"rank 1 did not reach collective 1 \(barrier, train.py:\d+\) within 1 s", job.stderr)


@pytest.mark.parametrize("call", ["ol.DataParallel(nn.Linear(1, 1))", "dist.barrier()"])
def test_use_before_init_parallel_env(launch, call):
    job = launch(call)
    assert job.returncode == 1 and "Call oarlock.distributed.init_parallel_env() first" in job.stderr


def test_a_forked_child_cannot_communicate_and_does_not_disturb_the_job(launch):
    body = """
        dist.init_parallel_env()
        model = ol.DataParallel(nn.Linear(1, 1))
        if os.fork() == 0:
            for attempt in (dist.barrier, model(ol.ones([1, 1])).backward):
                try:
                    attempt()
                except RuntimeError as error:
                    print(str(error)[:16])
            sys.exit()
        os.wait()
        dist.barrier()
    """
    job = launch(body)
    assert job.returncode == 0 and printed(job) == ["A forked process"] * 2


def test_ranks_fall_back_to_mpi_where_memory_cannot_be_shared(launch):
    job = launch("import oarlock_comm.memfd as m; m._create = None; print(dist.init_parallel_env()); dist.barrier()")
    assert job.returncode == 0 and "transport=mpi" in printed(job)[0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares memory")
def test_memory_is_shared_under_a_python_without_memfd_create_as_condas_is(launch):
    job = launch("vars(os).pop('memfd_create', None); print(dist.init_parallel_env())")
    assert job.returncode == 0 and "transport=shm" in printed(job)[0]


@pytest.mark.parametrize("waiting", [0, 1], ids=["the saver waits", "another waits"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_rank_may_save_after_a_signal_that_cuts_a_collective_short(tmp_path, number, waiting):
    body = f"""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        dist.init_parallel_env()
        dist.barrier()
        try:
            print("ready")
            dist.barrier() if rank == {waiting} else time.sleep(600)
        except KeyboardInterrupt:
            if rank == 0:
                time.sleep(1.5)
                print("saved")
    """
    command = [LAUNCH, "--nproc", "2", write_script(tmp_path, body)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
        try:
            assert all("ready" in launcher.stdout.readline() for _ in range(2))
            time.sleep(0.2)
            launcher.send_signal(number)
            assert launcher.wait(15) == 0 and launcher.stdout.read() == "[rank 0] saved\n"
        finally:
            launcher.kill()


def test_input_is_read_only_if_rank_0_reads_it(launch, tmp_path):
    (tmp_path / "input").write_text("line\n" * 200_000)
    with open(tmp_path / "input") as lines:
        assert launch("pass", prelude="", stdin=lines).returncode == 0 and lines.tell() == 0
        job = launch("import sys; print(len(sys.stdin.readlines()))", prelude="", stdin=lines)
    assert (printed(job, 0), printed(job, 1)) == (["200000"], ["0"])


def test_a_ranks_subprocess_cannot_join_but_can_launch(launch):
    body = f"""
        import subprocess
        dist.init_parallel_env()
        if len(sys.argv) > 1:
            print("inner job of", dist.get_world_size())
        elif rank == 0:
            for starter in ([sys.executable], [{LAUNCH!r}, "--nproc", "3"]):
                subprocess.run([*starter, __file__, "inner"])
    """
    job = launch(body)
    assert job.returncode == 0 and "is a child of rank 0" in job.stderr and job.stdout.count("inner job of 3") == 3


def test_an_exception_under_plain_mpiexec_ends_the_job_too(tmp_path):
    script = write_script(tmp_path, "dist.init_parallel_env(); 1 / (1 - rank); dist.barrier()")
    job = run(*mpiexec.local_starter(mpiexec.find(), 2), sys.executable, script, env=mpiexec.environment(2, None))
    assert job.returncode != 0 and "ZeroDivisionError" in job.stderr


def test_ranks_under_plain_mpiexec_share_the_cores(tmp_path):
    body = """
        import threadpoolctl
        dist.init_parallel_env()
        os.write(1, f"{threadpoolctl.threadpool_info()[0]['num_threads']} ".encode())
    """
    command = [*mpiexec.local_starter(mpiexec.find(), 2), sys.executable, write_script(tmp_path, body)]
    job = run(*command, env=mpiexec.environment(2, None) | NO_THREAD_SETTINGS)
    assert job.stdout.split() == [str(cores.share_of_cores(2))] * 2


def test_ranks_of_a_foreign_launcher_do_not_train_alone(tmp_path):
    settings = mpiexec.environment(1, None) | {"PADDLE_TRAINER_ID": "0", "PADDLE_TRAINERS_NUM": "2"}
    job = run(sys.executable, write_script(tmp_path, "dist.init_parallel_env()"), env=settings)
    assert job.returncode == 1 and "one of 2 ranks, but its MPI library sees 1" in job.stderr


def test_mpich_under_open_mpis_starter_says_so(tmp_path):
    settings = mpiexec.environment(1, None) | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}
    job = run(sys.executable, write_script(tmp_path, "dist.init_parallel_env()"), env=settings)
    assert job.returncode == 1 and "Open MPI's mpiexec started this process, but its MPI library is MPICH" in job.stderr
