"""A loader's worker processes: order, randomness, failures, and that nothing is left behind."""

import copy
import gc
import itertools
import mmap
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import threadpoolctl

import oarlock as ol
from oarlock import io
from oarlock.kernels.threads import thread_count

from .support import LAUNCH, run, write_script

pytestmark = [pytest.mark.timeout(120), pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class Calls(io.Dataset):
    def __init__(self, function, size=8):
        self.function, self.size = function, size

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.size


def loader_of(function, size=8, **options):
    return io.DataLoader(Calls(function, size), **{"num_workers": 2, "batch_size": None} | options)


def held():
    process = psutil.Process()
    return {child.pid for child in process.children()}, process.num_fds(), threading.active_count()


@pytest.fixture(autouse=True)
def nothing_is_left():
    gc.collect()
    before = held()
    yield
    gc.collect()
    assert held() == before


def plain(batch):
    if isinstance(batch, ol.Tensor):
        return batch.dtype, batch.shape, batch.numpy().tobytes()
    if isinstance(batch, dict):
        return {key: plain(field) for key, field in batch.items()}
    return [plain(field) for field in batch] if isinstance(batch, list) else batch


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 1, "prefetch_factor": 1},
        {"num_workers": 3, "use_shared_memory": False, "use_buffer_reader": False},
        {"num_workers": 2, "prefetch_factor": 5, "persistent_workers": True, "places": "cpu"},
        {"num_workers": 7},
    ],
    ids=["one", "files", "persistent", "more workers than batches"],
)
def test_workers_give_the_same_batches_and_leave_the_shared_stream_alike(options):
    def sample(index):
        time.sleep(0.002 * (index % 3))
        half = ol.full([2], index, "bfloat16")
        return {"x": np.full((2, 3), index, "float32").T, "rest": (index, half, np.zeros(0), f"n{index}", index > 4)}

    def two_passes(**options):
        ol.seed(3)
        loader = io.DataLoader(Calls(sample, 14), batch_size=3, shuffle=True, **options)
        return [plain(batch) for _ in range(2) for batch in loader], ol.rand([2]).tolist()

    assert two_passes(**options) == two_passes()


@pytest.mark.parametrize("prefetch", [1, 2, 4])
def test_batches_of_any_size_arrive_whole_and_own_their_memory(prefetch):
    sizes = np.random.default_rng(0).integers(0, 300_000, 40).tolist()
    twice = lambda index: [np.broadcast_to(np.int32(index), sizes[index])] * 2  # noqa: E731
    batches = list(loader_of(twice, len(sizes), prefetch_factor=prefetch))
    for index, (first, second) in enumerate(batches):
        first.add_(ol.ones_like(first))
        assert first.shape == [sizes[index]] and (first.numpy() == index + 1).all() and (second.numpy() == index).all()


def test_long_lists_pass_both_ways():
    loader = io.DataLoader(range(400_000), batch_size=100_000, num_workers=1, collate_fn=lambda rows: str(rows))
    assert [batch[:7] for batch in loader] == ["[0, 1, ", "[100000", "[200000", "[300000"]


def test_workers_load_ahead_by_the_prefetch_factor():
    loaded = memoryview(mmap.mmap(-1, 20))
    batches = iter(loader_of(lambda index: loaded.__setitem__(index, 1), 20, prefetch_factor=3))
    for expected in (6, 7):
        wait_until(lambda: sum(loaded) >= expected)
        time.sleep(0.05)
        assert sum(loaded) == expected
        next(batches)


@pytest.mark.parametrize("drop_last, expected", [(False, [[0, 1], [10, 11], [2], [12, 13], [14]]), (True, None)])
def test_workers_take_turns_at_an_iterable_dataset(drop_last, expected):
    class Shards(io.IterableDataset):
        def __iter__(self):
            info = io.get_worker_info()
            assert info.dataset is self and info.num_workers == 3
            return iter([range(3), range(10, 15), []][info.id])

    loader = io.DataLoader(Shards(), batch_size=2, drop_last=drop_last, num_workers=3, persistent_workers=True)
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == (expected or [[0, 1], [10, 11], [12, 13]])
    assert io.get_worker_info() is None


@pytest.mark.parametrize("persistent", [False, True])
def test_random_numbers_differ_by_worker_and_pass_and_repeat_from_the_seed(persistent):
    def draws(_):
        kept = ol.nn.functional.dropout(ol.ones([64])).numpy().tobytes()
        return random.random(), np.random.rand(), ol.rand([1], "float64").item(), kept, io.get_worker_info().seed

    def three_passes(seed):
        ol.seed(seed)
        loader = loader_of(draws, 2, persistent_workers=persistent)
        return [draw for _ in range(3) for sample in loader for draw in sample]

    first = three_passes(1)
    assert first == three_passes(1) and len({*first, *three_passes(2)}) == 2 * len(first)


def test_a_worker_is_initialised_once_and_computes_on_one_thread():
    started = []

    def facts(_):
        blas = {library["num_threads"] for library in threadpoolctl.threadpool_info()}
        return os.getpid(), tuple(started), thread_count(), max(blas, default=1), ol.get_device()

    loader = loader_of(facts, 2, worker_init_fn=started.append, persistent_workers=True)
    first = list(loader)
    assert [sample[1:] for sample in first] == [[[0], 1, 1, "cpu"], [[1], 1, 1, "cpu"]]
    assert list(loader) == first and not started
    assert next(iter(copy.deepcopy(loader)))[0] != first[0][0]


def test_a_persistent_loader_starts_afresh_after_a_break_and_runs_twice_at_once():
    loader = loader_of(lambda index: (index, os.getpid()), persistent_workers=True)
    _, pid = next(iter(loader))
    assert next(iter(loader)) == [0, pid]
    assert [(one[0], other[0]) for one, other in zip(loader, loader)] == [(index, index) for index in range(8)]
    assert len(psutil.Process().children()) >= 2


def test_a_loader_ends_while_a_later_one_runs():
    first, second = iter(loader_of(lambda _: os.getpid())), iter(loader_of(int))
    pid = next(first)
    del first
    assert not psutil.pid_exists(pid) and list(second) == list(range(8))


def test_workers_outlive_the_thread_that_started_them():
    loader = loader_of(int, persistent_workers=True)
    thread = threading.Thread(target=list, args=[loader])
    thread.start()
    thread.join()
    time.sleep(0.05)
    assert list(loader) == list(range(8))


@pytest.mark.parametrize("stuck", [lambda: time.sleep(600), lambda: sum(itertools.count())], ids=["idle", "GIL held"])
def test_a_break_or_a_timeout_ends_a_stuck_worker(stuck):
    before = held()
    for _ in loader_of(lambda index: index and stuck()):
        break
    assert held() == before
    with pytest.raises(RuntimeError, match=r"timed out: worker 1 .* 0.2 seconds"):
        list(loader_of(lambda index: index % 2 and stuck(), timeout=0.2, persistent_workers=True))
    assert held() == before


def test_a_long_wait_for_a_worker_is_not_silent(monkeypatch, capfd):
    monkeypatch.setattr("oarlock.io._pool._FIRST_WARNING_SECONDS", 0.05)
    with pytest.raises(RuntimeError, match="timed out"):
        list(loader_of(lambda _: time.sleep(600), timeout=0.15))
    assert "warning: waiting for DataLoader worker 0" in capfd.readouterr().err


class NeedsTwo(Exception):
    def __init__(self, path, line):
        super().__init__(f"{path}:{line}")
        self.line, self.lock = line, threading.Lock()


def local_error():
    class Local(KeyError):
        pass

    return Local("label")


@pytest.mark.parametrize(
    "error",
    [ValueError("bad"), FileNotFoundError(2, "gone", "a.png"), NeedsTwo("a.csv", 3), local_error()],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_comes_in_its_turn_with_its_type_and_traceback(error):
    def read_sample(index):
        if index == 3:
            raise error
        return index

    before, seen = held(), []
    with pytest.raises(type(error)) as caught:
        seen.extend(loader_of(read_sample, persistent_workers=True))
    assert seen == [0, 1, 2] and str(caught.value) == str(error) and held() == before
    assert getattr(caught.value, "line", 3) == 3
    assert "worker 1" in str(caught.value.__cause__) and "in read_sample" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    "function, options, kind, words",
    [
        (int, {"worker_init_fn": lambda number: 1 / number}, ZeroDivisionError, "division"),
        (lambda _: threading.Lock(), {}, TypeError, "by pickle"),
        (lambda _: next(iter(())), {}, RuntimeError, "StopIteration"),
        (lambda _: next(iter(())), {"num_workers": 0}, RuntimeError, "StopIteration"),
        (int, {"batch_size": 1, "batch_sampler": ([1 // (4 - k)] for k in range(9))}, ZeroDivisionError, "division"),
    ],
    ids=["init", "pickle", "stop", "stop without workers", "sampler"],
)
def test_other_failures_are_not_silent(function, options, kind, words):
    with pytest.raises(kind, match=words):
        list(loader_of(function, **options))


@pytest.mark.parametrize(
    "die, cause",
    [
        (lambda: os._exit(0), "exited with status 0"),
        (lambda: sys.exit(3), "exited with status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL.*out of memory"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), "killed by SIGTERM"),
    ],
    ids=["_exit", "exit", "SIGKILL", "SIGTERM"],
)
def test_a_death_is_reported_even_while_another_worker_is_awaited(die, cause):
    with pytest.raises(RuntimeError, match=rf"worker 1 \(pid \d+\).*{cause}"):
        list(loader_of(lambda index: die() if index == 1 else time.sleep(600)))


def test_a_persistent_worker_that_died_between_passes_is_reported_and_then_replaced():
    loader = loader_of(lambda _: os.getpid(), persistent_workers=True)
    pid = list(loader)[0]  # noqa: RUF015
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: has_ended(pid))
    with pytest.raises(RuntimeError, match=r"worker 0.*SIGKILL"):
        list(loader)
    assert len(list(loader)) == 8


@on_linux
def test_workers_do_not_share_the_position_in_an_open_file(tmp_path):
    (tmp_path / "rows").write_bytes(bytes(range(40)))
    with open(tmp_path / "rows", "rb", buffering=0) as file:

        def read(index):
            file.seek(index)
            time.sleep(0.001)
            return file.read(1)[0]

        file.seek(7)
        assert list(loader_of(read, 40, num_workers=4)) == list(range(40))
        assert list(loader_of(lambda _: file.read(1)[0], 4)) == [7, 7, 8, 8]


def test_a_worker_may_have_workers():
    assert list(loader_of(lambda index: sum(loader_of(int, index + 2)), 2)) == [1, 3]


ENDLESS = """
import atexit, itertools
atexit.register(print, "at exit")
signal.signal(signal.SIGINT, signal.default_int_handler)
stops = []
signal.signal(signal.SIGTERM, lambda *_: stops.append(print("stop asked")))

class Pids(ol.io.IterableDataset):
    def __iter__(self):
        return (time.sleep(0.005) or os.getpid() for _ in itertools.count())

batches = iter(ol.io.DataLoader(Pids(), batch_size=None, num_workers=2))
print(next(batches), next(batches), flush=True)
while not stops:
    next(batches)
print(len(list(itertools.islice(batches, 20))), "more")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_signals_to_the_parent_or_its_group_leave_no_worker(tmp_path, number):
    command = [sys.executable, write_script(tmp_path, ENDLESS)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as parent:
        try:
            workers = [int(pid) for pid in parent.stdout.readline().split()]
            (os.kill if number == signal.SIGKILL else os.killpg)(parent.pid, number)
            out, err = parent.communicate(timeout=30)
        finally:
            parent.kill()
    assert len(workers) == 2
    wait_until(lambda: all(map(has_ended, workers)))
    expected = {signal.SIGINT: "at exit\n", signal.SIGTERM: "stop asked\n20 more\nat exit\n", signal.SIGKILL: ""}
    assert out == expected[number] and err.count("Traceback") == (number == signal.SIGINT), err


TRAINING = """
import psutil, socket
dist.init_parallel_env()
ol.seed(0)
model = ol.DataParallel(nn.Linear(4, 2))
optimizer = ol.optimizer.SGD(0.1, parameters=model.parameters())
model(ol.ones([1, 4])).sum().backward()
table, (near, far) = open(__file__, "rb"), socket.socketpair()

class Rows(ol.io.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        if os.environ.get("DIE") and rank == 1 and ol.io.get_worker_info().id == 2:
            os.kill(os.getpid(), signal.SIGSEGV)
        table.seek(1)
        assert table.read(6) == b"import" and near.send(b".") and far.recv(1)
        assert os.readlink(f"/proc/self/fd/{os.environ['PMI_FD']}") == os.devnull
        assert not [file for file in psutil.Process().open_files() if "memfd:oarlock" in file.path]
        model._layers.weight.grad.set_value(np.full((4, 2), np.nan, "float32"))
        try:
            dist.barrier()
        except RuntimeError as error:
            assert "forked" in str(error)
            return np.random.rand(4).astype("float32"), index

sampler = ol.io.DistributedBatchSampler(Rows(), 4, shuffle=True)
loader = ol.io.DataLoader(Rows(), batch_sampler=sampler, num_workers=4, persistent_workers=rank == 0)
draws = []
for epoch in range(2):
    for x, _ in loader:
        draws += x[:, 0].tolist()
        model(x).sum().backward()
        assert np.isfinite(model._layers.weight.grad.numpy()).all()
        optimizer.step()
        optimizer.clear_grad()
if rank == 1:
    list(loader)
unfinished = iter(loader)
seen = []
dist.all_gather_object(seen, (draws, ol.rand([3]).tolist(), model._layers.weight.tolist()))
assert len(set(seen[0][0] + seen[1][0])) == 128 and seen[0][1:] == seen[1][1:]
print("workers", *[child.pid for child in psutil.Process().children()])
"""


@on_linux
@pytest.mark.parametrize("transport", ["shm", "mpi"], ids=["shared memory", "messages"])
def test_ranks_train_with_four_workers_each(tmp_path, transport):
    job = run(LAUNCH, "--nproc", 2, write_script(tmp_path, TRAINING), env={"OARLOCK_TRANSPORT": transport})
    assert job.returncode == 0 and not job.stderr, job.stderr
    workers = [int(pid) for line in job.stdout.splitlines() for pid in line.partition("workers")[2].split()]
    assert len(workers) == 8 and not any(map(psutil.pid_exists, workers))


@on_linux
def test_a_dead_worker_ends_the_job_with_its_name(tmp_path):
    script = write_script(tmp_path, TRAINING)
    job = run(LAUNCH, "--nproc", 2, script, env={"DIE": "1"})
    assert job.returncode == 1
    (line,) = [line for line in job.stderr.splitlines() if "] RuntimeError: DataLoader worker" in line]
    assert "rank 1" in line and "worker 2" in line and "SIGSEGV" in line
    processes = lambda: psutil.process_iter(["cmdline"])  # noqa: E731
    wait_until(lambda: not any(str(script) in "".join(each.info["cmdline"] or []) for each in processes()))


def test_ctrl_c_ends_a_job_and_its_workers(tmp_path):
    script = write_script(tmp_path, f"dist.init_parallel_env()\n{ENDLESS}")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([LAUNCH, "--nproc", "2", script], start_new_session=True, **pipes) as job:
        try:
            workers = [int(pid) for _ in range(2) for pid in job.stdout.readline().split()[-2:]]
            os.killpg(job.pid, signal.SIGINT)
            job.communicate(timeout=30)
        finally:
            job.kill()
    assert job.returncode == 130 and len(set(workers)) == 4
    wait_until(lambda: all(map(has_ended, workers)))


@pytest.mark.parametrize("mode", ["w", "w+", "r+", "a+"])
def test_no_line_that_workers_write_is_lost(tmp_path, mode):
    (tmp_path / "log").touch()
    with open(tmp_path / "log", mode, buffering=1) as log:
        list(loader_of(lambda index: log.write(f"{index}\n")))
        log.write("8\n")
    assert sorted((tmp_path / "log").read_text().split()) == list("012345678")


def outcomes(loader, count):
    batches, found = iter(loader), []
    for _ in range(count):
        try:
            found.append(next(batches))
        except Exception as error:
            found.append(type(error))
    return found


def failing_at(bad, error=OSError):
    def sample(index):
        if index in bad:
            raise error
        return index

    return sample


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("error, seen", [(OSError, OSError), (StopIteration, RuntimeError)])
def test_a_pass_goes_on_after_an_exception(workers, error, seen):
    fail = failing_at([1, 2, 3], error)
    for function, collate in ((fail, None), (int, fail)):
        loader = loader_of(function, 7, num_workers=workers, collate_fn=collate, persistent_workers=True)
        assert outcomes(loader, 8) == outcomes(loader, 8) == [0, seen, seen, seen, 4, 5, 6, StopIteration]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_goes_on_after_an_exception(workers):
    class Stream(io.IterableDataset):
        def __iter__(self):
            self.samples = map(failing_at([1]), range(4))
            return self

        def __next__(self):
            return next(self.samples)

    loader = io.DataLoader(Stream(), batch_size=None, num_workers=workers)
    assert outcomes(loader, 5) == [0, OSError, 2, 3, StopIteration]


def test_a_broken_worker_keeps_raising():
    assert outcomes(loader_of(os._exit), 10) == [RuntimeError] * 10
    assert outcomes(loader_of(int, 4, worker_init_fn=failing_at([1])), 5) == [0, OSError, 2, OSError, StopIteration]
