"""What `launch --trace` adds to a training step on 2 ranks.

python benchmarks/trace_cost.py

One traced job takes turns between steps as they are, and steps with the plain functions put back. To the difference
it adds all the CPU time of what runs beside the steps: the reporting thread, the keeper and the launcher's share.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
from jobs import verdict

RANKS = 2
BARS = {"mlp": 0.03, "tiny": None}
SECONDS, STEPS_A_TURN = 15, {"mlp": 4, "tiny": 50}


def marked_attributes():
    """Each place that holds a marked function or traced buckets, with that and with what it wraps."""
    import gc

    from oarlock.distributed._layout import Layout

    modules = [module for name, module in sys.modules.items() if name.startswith("oarlock")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for owner in [*modules, *classes]:
        for name, value in vars(owner).items():
            if getattr(getattr(value, "__code__", None), "co_name", "") == "traced":
                yield owner, name, value, value.__wrapped__
    for layout in [each for each in gc.get_objects() if type(each) is Layout]:
        yield layout, "buckets", layout.buckets, layout.buckets._buckets


def seconds_beside(launcher):
    (reporter,) = [thread for thread in threading.enumerate() if thread.name == "oarlock-trace"]
    keeper = psutil.Process().parent()
    own = time.clock_gettime(time.pthread_getcpuclockid(reporter.ident)) if sys.platform == "linux" else 0
    return own + sum(keeper.cpu_times()[:2]) + sum(launcher.cpu_times()[:2]) / RANKS


def measure(name, channel, launcher):
    from paddle_api_rank import trainer

    step = trainer(name)
    for _ in range(20):
        step()
    attributes = list(marked_attributes())

    def turn(is_traced):
        for owner, attribute, traced, plain in attributes:
            setattr(owner, attribute, traced if is_traced else plain)
        times = []
        for _ in range(1 + STEPS_A_TURN[name]):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:])

    turns, began, beside = [], time.perf_counter(), seconds_beside(launcher)
    while channel.broadcast_object(time.perf_counter() - began < SECONDS, 0):
        turns.append((turn(False), turn(True)))
    return {
        "step": statistics.median(plain for plain, _ in turns),
        "marks": statistics.median(traced - plain for plain, traced in turns),
        "beside": (seconds_beside(launcher) - beside) / (len(turns) * (1 + STEPS_A_TURN[name])),
    }


def serve(report, benchmark):
    import oarlock.distributed as dist

    channel = dist.init_parallel_env()._channel
    (launcher,) = psutil.Process(int(benchmark)).children()
    figures = {name: measure(name, channel, launcher) for name in BARS}
    if dist.get_rank() == 0:
        Path(report).write_text(json.dumps(figures))


def main():
    with tempfile.TemporaryDirectory() as folder:
        report, launch = Path(folder, "figures.json"), Path(sys.executable).with_name("launch")
        options = ["--nproc", str(RANKS), "--trace", Path(folder, "trace.json")]
        job = subprocess.run([launch, *options, __file__, report, str(os.getpid())], capture_output=True, timeout=300)
        if job.returncode:
            sys.exit(job.stderr.decode())
        figures = json.loads(report.read_text())
    is_met = True
    for name, bar in BARS.items():
        step, marks, beside = (figures[name][key] * 1e6 for key in ("step", "marks", "beside"))
        cost = (marks + beside) / step
        is_met &= bar is None or cost < bar
        outcome = "" if bar is None else f" (bar {bar:.0%}: {verdict(cost < bar)})"
        print(f"{name}: step {step:.0f} us, marks {marks:.1f} us, beside them {beside:.1f} us: {cost:.1%}{outcome}")
    sys.exit(not is_met)


if __name__ == "__main__":
    serve(*sys.argv[1:]) if sys.argv[1:] else main()
