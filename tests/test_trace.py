"""`launch --trace` on real jobs: the file, the table, and the advice for planted causes."""

import gzip
import json
import os
import re
import signal
import sys
from collections import Counter, defaultdict

import pytest

from .jobs import Job, fake_hosts
from .support import LAUNCH, run, write_script

TRAINING = """
import os, sys, time
import numpy as np
import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn

class Rows(ol.io.Dataset):
    def __init__(self, count, pause=0):
        self.count, self.pause = count, pause
    def __len__(self):
        return self.count
    def __getitem__(self, index):
        time.sleep(self.pause)
        return np.ones(8, "float32")

def step(model, optimizer, x):
    model(x).mean().backward()
    optimizer.step()
    optimizer.clear_grad()

net = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 2))
optimizer = ol.optimizer.SGD(0.01, parameters=net.parameters())
"""
# Without any kernel, so it starts quickly.
IDLING = """
import os, sys, time
import oarlock as ol

class Call(ol.nn.Layer):
    def forward(self, action):
        action()
"""


def timeline(path):
    """The spans by process and track. They are checked to nest, which viewers insist on."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        events = json.load(file)["traceEvents"]
    names = {(each["name"], each["tid"]): each["args"].get("name") for each in events if each["ph"] == "M"}
    tracks, stacks = defaultdict(list), defaultdict(list)
    for span in (each for each in events if each["ph"] == "X"):
        span["end"] = round(span["ts"] + span["dur"], 3)
        stack = stacks[span["tid"]]
        while stack and stack[-1] <= span["ts"]:
            stack.pop()
        assert 0 <= span["ts"] <= span["end"] <= min(stack, default=span["end"])
        stack.append(span["end"])
        tracks[names["process_name", span["pid"]], names["thread_name", span["tid"]]].append(span)
    return dict(tracks)


def named(spans, name):
    return [span for span in spans if span["name"] == name]


def table(output):
    """Each rank's percentages."""
    columns = re.search(r"launch: +rank +a step +(.*)", output)[1].split()
    rows = re.findall(r"launch: +\d+ +(?:\S+ m?s|-) +(\d+%.*)", output)
    return [dict(zip(columns, map(int, row.replace("%", "").split()), strict=True)) for row in rows]


def advice(output):
    return " ".join(re.findall(r"launch: (?:advice:|  (?=\S))(.*)", output))


def test_a_slow_rank_on_another_host_with_another_clock(tmp_path):
    body = """
        dist.init_parallel_env()
        model = ol.DataParallel(ol.jit.to_static(net), comm_buffer_size=1e-4, last_comm_buffer_size=1e-4)
        keeper = dist.Checkpointer("run", every=6, model=model)
        for count, x in enumerate(ol.io.DataLoader(Rows(48), batch_size=4, num_workers=1), 1):
            time.sleep(0.1 * dist.get_rank())
            step(model, optimizer, x)
            keeper.maybe_save(count)
        dist.all_reduce(ol.ones([1]), sync_op=False).wait()
    """
    site = tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(
        "import os, time\n"
        "if os.environ.get('FAKE_HOST') == 'b':\n"
        "    time.perf_counter_ns = lambda true=time.perf_counter_ns: true() + 10**12\n"
    )
    script = write_script(tmp_path, body, TRAINING)
    job = run(LAUNCH, *fake_hosts(tmp_path), "--trace", "t.json", script, cwd=tmp_path, env={"PYTHONPATH": str(site)})
    assert job.returncode == 0, job.stderr
    tracks = timeline(tmp_path / "t.json")
    for process in ("rank 0 on a", "rank 1 on b"):
        main = tracks[process, "main"]
        counts = Counter(span["name"] for span in main)
        assert [counts[name] for name in ("forward DataParallel", "backward", "averaging", "optimizer")] == [12] * 4
        assert (counts["loading"], counts["Checkpointer.save"], counts["tracing for to_static"]) == (13, 2, 1)
        assert named(tracks[process, "background calls"], "all_reduce")
        for number in range(2):
            flights = tracks[process, f"bucket {number} of DataParallel 0"]
            for flight, backward in zip(flights, named(main, "backward"), strict=True):
                assert backward["ts"] < flight["ts"] < flight["end"] < backward["end"]
    # No rank has a mean before the other has handed its bucket over, give or take what a loaded host delays.
    early, late = (tracks[process, "bucket 0 of DataParallel 0"] for process in ("rank 0 on a", "rank 1 on b"))
    for ours, theirs in zip(early, late, strict=True):
        assert ours["end"] > theirs["ts"] - 2e4 and theirs["end"] > ours["ts"] - 2e4
    fast, slow = table(job.stderr)
    assert fast["waiting"] > 25 and slow["other"] > 25
    assert "10 steps in" in job.stderr and "rank 1 is the slowest" in job.stderr
    assert re.search(r'rank 1 on b holds the others up by .* under "other"', advice(job.stderr))


def test_a_slow_dataset_under_a_bare_model_over_a_restart(tmp_path):
    body = """
        time.sleep(0.3)
        for x in ol.io.DataLoader(Rows(32, pause=0.01), batch_size=4):
            step(net, optimizer, x)
        sys.exit(os.environ["OARLOCK_RESTART"] == "0")
    """
    script = write_script(tmp_path, body, TRAINING)
    job = run(LAUNCH, "--nproc", 1, "--max-restarts", 1, "--trace", "t.json.gz", script, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    ((_, main),) = timeline(tmp_path / "t.json.gz").items()
    assert len(named(main, "forward Sequential")) == 16 and not named(main, "forward Linear")
    with gzip.open(tmp_path / "t.json.gz") as file:
        (restart,) = named(json.load(file)["traceEvents"], "restart 1")
    assert sum(span["ts"] < restart["ts"] for span in named(main, "optimizer")) == 8
    assert table(job.stderr)[0]["loading"] > 60 and "12 steps in" in job.stderr
    assert "num_workers" in advice(job.stderr) and "slowest" not in job.stderr


@pytest.mark.parametrize("end, code", [("Ctrl-C", 130), ("kill", 137)])
def test_a_job_that_is_cut_short_shows_where_it_stood(tmp_path, end, code):
    body = "Call()(int)\nCall()(lambda: (time.sleep(1.5), print('rank', os.getpid(), 'hangs'), time.sleep(100)))"
    with Job(tmp_path, "--nproc", 1, "--trace", "t.json", write_script(tmp_path, body, IDLING)) as job:
        (rank,) = job.wait_for(r"rank (\d+) hangs")
        os.kill(*((job.launcher.pid, signal.SIGINT) if end == "Ctrl-C" else (int(rank), signal.SIGKILL)))
        assert job.finish() == code
    ((_, (first, last)),) = timeline(tmp_path / "t.json").items()
    assert "args" not in first and last["dur"] > 1e5
    assert last.get("args") == ({"unfinished": True} if end == "kill" else None)


def test_a_long_run_keeps_its_start_and_end_and_forks_keep_nothing(tmp_path):
    body = """
        from oarlock_comm import spans

        class Last(Call):
            pass

        call = Call()
        for _ in range(300_000):
            call(int)
        Last()(int)
        if not os.fork():
            call(int)
            print("the fork holds", len(spans.marks), flush=True)
            os._exit(0)
        os.wait()
    """
    job = run(LAUNCH, "--nproc", 1, "--trace", "t.json", write_script(tmp_path, body, IDLING), cwd=tmp_path)
    assert "the fork holds 0" in job.stdout
    kept = int(re.search(r"start and end: ([\d,]+) of 300,001 spans", job.stderr)[1].replace(",", ""))
    text = (tmp_path / "t.json").read_text()
    assert 195_000 < kept == text.count('"cat":"forward"') < 205_000
    assert text.count('"not kept"') == 1 and "forward Last" in text.splitlines()[-2]


@pytest.mark.parametrize("path", ["missing/t.json", ".", "", "new/", "train.py", "train.py/t.json"])
def test_a_file_that_cannot_be_written_is_refused_first(tmp_path, path):
    script = write_script(tmp_path, "open('ran', 'w')", "")
    job = run(LAUNCH, "--trace", path, script, cwd=tmp_path)
    assert job.returncode == 2 and re.search("cannot write the trace|would overwrite", job.stderr)
    assert os.listdir(tmp_path) == ["train.py"]


def test_a_job_that_fails_to_start_leaves_the_old_trace(tmp_path):
    (tmp_path / "t.json").write_text("old")
    script = write_script(tmp_path, "import no_such_module", "")
    for options in (["--nproc", 1], fake_hosts(tmp_path, "down")):
        job = run(LAUNCH, *options, "--trace", "t.json", script, cwd=tmp_path)
        assert job.returncode == 1 and "t.json stays as it was" in job.stderr
    assert (tmp_path / "t.json").read_text() == "old"


def test_without_the_flag_nothing_is_wrapped_or_loaded():
    from oarlock_comm import spans

    assert spans.span(spans.FORWARD)(run) is run
    probe = "import sys, oarlock_launch.cli; print('oarlock_launch.timeline' in sys.modules)"
    assert run(sys.executable, "-c", probe).stdout == "False\n"
