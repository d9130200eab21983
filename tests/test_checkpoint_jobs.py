"""Checkpoints in real processes: signals, kills and other numbers of ranks."""

import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import oarlock.distributed as dist

from .checkpoint_support import Holder, warnings_of
from .support import LAUNCH, ROOT, run, write_script

STOPS = (signal.SIGTERM, signal.SIGUSR1)


@pytest.fixture
def handled():
    """The signals that the script's own handler has had."""
    caught = []
    outer = [signal.signal(number, lambda number, _: caught.append(number)) for number in STOPS]
    yield caught
    for number, handler in zip(STOPS, outer):
        signal.signal(number, handler)


def test_the_scripts_own_handler_runs_too_and_comes_back(tmp_path, handled):
    own = signal.getsignal(signal.SIGTERM)
    with dist.Checkpointer(tmp_path) as keeper, dist.Checkpointer(tmp_path / "best"):
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(SystemExit) as raised:
            keeper.maybe_save(4)
    assert (raised.value.code, handled, keeper.restore()) == (143, [signal.SIGTERM], 4)
    assert signal.getsignal(signal.SIGTERM) is own
    dist.Checkpointer(tmp_path)  # Dropping one is as good as closing it.
    assert signal.getsignal(signal.SIGTERM) is own


def test_a_signal_during_a_save_needs_no_second_one(tmp_path, handled):
    thing = Holder()
    thing.state_dict = lambda: signal.raise_signal(signal.SIGUSR1)
    with dist.Checkpointer(tmp_path, every=2, thing=thing) as keeper, pytest.raises(SystemExit):
        keeper.maybe_save(2)
    assert handled == [signal.SIGUSR1] and os.listdir(tmp_path) == ["step-000000002"]


def test_a_signal_between_two_stages_is_not_lost(tmp_path, capfd):
    with dist.Checkpointer(tmp_path / "first"):
        signal.raise_signal(signal.SIGTERM)
    assert "SIGTERM waits for Checkpointer.maybe_save" in capfd.readouterr().err
    with dist.Checkpointer(tmp_path / "second") as keeper:
        with pytest.raises(SystemExit):
            keeper.maybe_save(1)
        assert keeper.restore() == 1 and not keeper.maybe_save(2)


def test_outside_the_main_thread_it_saves_and_says_that_it_hears_no_signal(tmp_path):
    thread = threading.Thread(target=lambda: dist.Checkpointer(tmp_path).save(1))
    assert "outside the main thread" in warnings_of(lambda: (thread.start(), thread.join()))[1]
    assert dist.Checkpointer(tmp_path).restore() == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_can_still_be_terminated(tmp_path):
    def wait():
        has_started.set()
        for _ in range(6000):
            time.sleep(0.01)

    forks = multiprocessing.get_context("fork")
    has_started = forks.Event()
    with dist.Checkpointer(tmp_path):
        (child := forks.Process(target=wait)).start()
        has_started.wait(60)
        child.terminate()
        child.join(60)
    assert child.exitcode == -signal.SIGTERM


SLOW_SAVE = """
class Slow:
    def state_dict(self):
        os.kill(os.getpid(), number)  # A scheduler may send it again.
        time.sleep(0.3)
    def set_state_dict(self, state):
        pass

number = int(sys.argv[2])
loader = ol.io.DataLoader(range(10**9), num_workers=2)
keeper = dist.Checkpointer(sys.argv[1], loader=loader, slow=Slow())
dist.init_parallel_env()
step = keeper.restore()
batches = iter(loader)
for batch in batches:
    step += 1
    if step == 3 and rank == 0:
        print("ready", flush=True)
    try:
        keeper.maybe_save(step)
    except SystemExit as stop:
        [next(batches) for _ in range(9)]  # The workers are alive.
        print("stopped", step, stop.code, flush=True)
        raise
"""


@pytest.mark.parametrize(
    "starter, number",
    [([sys.executable], signal.SIGTERM), ([LAUNCH, "--nproc", "2"], signal.SIGUSR1)],
    ids=["the group", "the launcher"],
)
def test_a_signal_ends_a_job_after_one_save(tmp_path, starter, number):
    command = [*starter, write_script(tmp_path, SLOW_SAVE), tmp_path / "run", str(int(number))]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as job:
        try:
            assert "ready" in job.stdout.readline()
            (os.kill if LAUNCH in starter else os.killpg)(job.pid, number)
            out, err = job.communicate(timeout=90)
        finally:
            job.kill()
    stops = re.findall(r"stopped (\d+) (\d+)", out)
    assert job.returncode == 128 + number and "Traceback" not in err and f"stopping on {number.name}" in err, err
    assert stops == [(stops[0][0], str(128 + number))] * (2 if LAUNCH in starter else 1)
    assert os.listdir(tmp_path / "run") == [f"step-{int(stops[0][0]):09}"]


RESIZED = """
import json
dist.init_parallel_env()
ol.seed(dist.get_world_size())
data = ol.io.TensorDataset([ol.arange(60)])
sampler = ol.io.DistributedBatchSampler(data, 12 // dist.get_world_size(), shuffle=True)
loader = ol.io.DataLoader(data, batch_sampler=sampler)
model = nn.Linear(1, 1, nn.initializer.Constant(1))
model = ol.DataParallel(model) if dist.is_initialized() else model
optimizer = ol.optimizer.Adam(0.1, parameters=model.parameters())
keeper = dist.Checkpointer(sys.argv[1], every=1, model=model, optimizer=optimizer, loader=loader)
step, seen = keeper.restore(), []
for epoch in keeper.epochs(2):
    for (indices,) in loader:
        if step == int(sys.argv[2]):
            break
        model(indices.unsqueeze(1) / 60).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        seen += [(epoch, index) for index in indices.tolist()]
        keeper.maybe_save(step := step + 1)
    else:
        continue
    break
print("report", json.dumps([seen, [parameter.item() for parameter in model.parameters()]]))
"""


def test_a_run_goes_from_four_ranks_to_two_and_to_one_within_an_epoch(tmp_path):
    def reports(ranks, folder, stop):
        starter = [LAUNCH, "--nproc", ranks] if ranks > 1 else [sys.executable]
        job = run(
            *starter, write_script(tmp_path, RESIZED), tmp_path / folder, stop, env={"OARLOCK_KERNELS": "reference"}
        )
        assert job.returncode == 0, job.stderr
        return [json.loads(report) for report in re.findall("report (.*)", job.stdout)]

    pieces = [*reports(4, "resized", 2), *reports(2, "resized", 3), *reports(1, "resized", -1)]
    assert sorted(tuple(each) for seen, _ in pieces for each in seen) == [(e, i) for e in range(2) for i in range(60)]
    np.testing.assert_allclose(pieces[-1][1], reports(1, "alone", -1)[0][1], atol=1e-5)


def test_a_run_that_is_killed_at_random_moments_ends_with_the_same_bits():
    job = run(sys.executable, ROOT / "benchmarks/kill_soak.py", "--kills", 3, "--seed", 1, timeout=280)
    assert job.returncode == 0 and "The same bits" in job.stdout, job.stdout + job.stderr
