"""Jobs that a test watches while they run, and what they must not leave behind."""

import contextlib
import json
import os
import re
import subprocess
import time
import uuid

import psutil

from .support import LAUNCH, ROOT

DEADLINE = 120

# A remote shell whose hosts are all this machine. Like ssh, it starts afresh and has its words parsed again.
AGENT = """#!/bin/sh
host=$1; shift
if [ "$host" = down ]; then echo "no route to $host" >&2; exit 255; fi
cd /; exec env -i PATH="$PATH" FAKE_HOST="$host" TEST_JOB="$TEST_JOB" sh -c "$*"
"""


def fake_hosts(folder, hosts="a:1,b:1"):
    agent = folder / "agent"
    if not agent.exists():
        agent.write_text(AGENT)
        agent.chmod(0o755)
    return ["--hosts", hosts, "--rsh", agent]


def wait_until(condition, seconds=DEADLINE):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return outcome


class Job:
    """Its processes are known by a mark in their environment, since other jobs run at the same time."""

    def __init__(self, folder, *words, program=LAUNCH, env=None, stdin=subprocess.DEVNULL, **options):
        self._mark = uuid.uuid4().hex
        self._log = folder / f"{self._mark}.log"
        with open(self._log, "w") as log:
            self.launcher = subprocess.Popen(
                list(map(str, [program, *words])),
                env=os.environ | {"TEST_JOB": self._mark} | (env or {}),
                stdin=stdin,
                cwd=folder,
                **{"stdout": log, "stderr": log} | options,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.launcher.wait()

    @property
    def output(self):
        return self._log.read_text()

    @property
    def summary(self):
        return "\n".join(re.findall(r"^launch: (?!warning)(.*)", self.output, re.MULTILINE))

    def wait_for(self, pattern, count=1):
        def found():
            has_ended, matches = self.launcher.poll() is not None, re.findall(pattern, self.output)
            assert len(matches) >= count or not has_ended, self.output
            return matches if len(matches) >= count else None

        return wait_until(found)

    def processes(self, **settings):
        wanted, found = {"TEST_JOB": self._mark, **settings}.items(), []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if wanted <= process.environ().items():
                    found.append(process)
        return found

    def finish(self):
        """The exit code, once nothing of the job is left."""
        try:
            code = self.launcher.wait(DEADLINE)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"The job hangs:\n{self.output}") from None
        wait_until(lambda: not self.processes(), 20)
        return code


CLUSTER_RANK = ROOT / "tests" / "cluster_rank.py"


def trained_ranks(output, ranks):
    """What each rank of cluster_rank.py has said. All must have ended with the same bits."""
    facts = sorted(map(json.loads, re.findall(r'{"rank".*}', output)), key=lambda each: each["rank"])
    assert [each["rank"] for each in facts] == list(range(ranks)), output
    assert len({each["bits"] for each in facts}) == 1
    return {key: [each[key] for each in facts] for key in facts[0]}
