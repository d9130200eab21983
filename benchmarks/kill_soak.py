"""Kill one training run again and again at random moments, and check that it ends as an unbroken one does.

python benchmarks/kill_soak.py --kills 200
"""

import argparse
import collections
import contextlib
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

LAUNCH = Path(sys.executable).with_name("launch")
SCRIPT = Path(__file__).with_name("kill_soak_rank.py")
EVERY = 2  # So that much of the time is spent in saves.
DEADLINE_SECONDS = 240
FAULTS = ("SIGKILL to all", "SIGKILL to rank 0", "SIGTERM to the launcher", "SIGKILL to the last rank")


class Attempt:
    def __init__(self, ranks, folder, epochs, every):
        command = [LAUNCH, "--nproc", ranks, SCRIPT, folder, epochs, every]
        self.launcher = psutil.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.lines, self.ranks, self.processes = [], {}, [self.launcher]
        self._watchdog = threading.Timer(DEADLINE_SECONDS, self.kill_all)
        self._watchdog.daemon = True
        self._watchdog.start()
        while len(self.ranks) < ranks:
            rank, pid = self.next_report("pid")
            self.ranks[int(rank)] = psutil.Process(int(pid))

    def next_report(self, word):
        for line in self.launcher.stdout:
            self.lines.append(line)
            if match := re.search(rf"\b{word} (\d+) (\w+)$", line):
                return match.groups()
        sys.exit(f"The job ended before its next '{word}':\n{''.join(self.lines[-40:])}")

    def note_processes(self):
        with contextlib.suppress(psutil.Error):
            self.processes += self.launcher.children(recursive=True)

    def kill_all(self):
        self.note_processes()
        for process in self.processes:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def strike(self, fault):
        if fault == "SIGTERM to the launcher":
            self.launcher.send_signal(signal.SIGTERM)
        elif fault == "SIGKILL to the last rank":
            self.ranks[len(self.ranks) - 1].kill()
        else:
            self.ranks[0].kill()  # It comes first, since it writes.
            if fault == "SIGKILL to all":
                self.kill_all()

    def finish(self):
        """The exit status, once none of the job's processes runs."""
        self.lines += self.launcher.stdout
        status = self.launcher.wait()
        self._watchdog.cancel()
        self.kill_all()
        return status

    def reports(self, word):
        return re.findall(rf"\b{word} (\d+) (\w+)$", "".join(self.lines), re.MULTILINE)


def run_to_end(ranks, folder, epochs, every):
    attempt = Attempt(ranks, folder, epochs, every)
    if attempt.finish() or len(attempt.reports("end")) != ranks or len(set(attempt.reports("end"))) != 1:
        sys.exit(f"The run did not end well:\n{''.join(attempt.lines[-40:])}")
    return attempt.reports("end")[0]


def soak(kills, ranks, seed, folder):
    chance, counts = random.Random(seed), collections.Counter()
    broken, epoch = folder / "broken", 0
    for kill in range(kills):
        fault = FAULTS[kill % len(FAULTS)]
        scraps = set(broken.glob(".oarlock-partial-*"))
        attempt = Attempt(ranks, broken, 10**6, EVERY)
        attempt.note_processes()
        for _ in range(chance.randrange(12)):  # With none, it strikes while the job restores or starts its workers.
            attempt.next_report("step")
        time.sleep(chance.uniform(0, 0.02))
        attempt.strike(fault)
        status, output = attempt.finish(), "".join(attempt.lines)
        if not status or "is damaged" in output or (fault.startswith("SIGTERM") and "is saved" not in output):
            sys.exit(f"After {fault}, the status was {status}:\n{output[-4000:]}")
        counts[fault] += 1
        counts["in the middle of a save"] += bool(set(broken.glob(".oarlock-partial-*")) - scraps)
        epoch = max([epoch, *(int(number) for _, number in attempt.reports("step"))])
    resumed = run_to_end(ranks, broken, epoch + 2, EVERY)
    unbroken = run_to_end(ranks, folder / "unbroken", epoch + 2, 0)
    print(f"{kills} kills on {ranks} rank(s): " + ", ".join(f"{count} {what}" for what, count in counts.items()))
    for name, (steps, digest) in {"resumed": resumed, "unbroken": unbroken}.items():
        print(f"{name:9} {steps} steps, state {digest}")
    if resumed != unbroken:
        sys.exit("The bits differ.")
    if len(left := sorted(path.name for path in broken.iterdir())) != 2:
        sys.exit(f"The folder should hold two checkpoints, not {left}.")
    print("The same bits.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--nproc", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak(options.kills, options.nproc, options.seed, Path(folder))


if __name__ == "__main__":
    main()
