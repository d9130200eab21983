"""Several hosts: their lists, the remote shell, and a link that is cut."""

import json
import os
import re
import shutil
import subprocess
import threading

import pytest

from oarlock_comm.roll_call import Contact, RollCall, Silence
from oarlock_launch import hosts

from .jobs import Job, fake_hosts, wait_until
from .support import LAUNCH, run, write_script


@pytest.mark.parametrize(
    "text, expected",
    [
        ("a\nb", [("a", None), ("b", None)]),
        ("\ufeff# ours\r\n\r\n  a:4  # fast\r\n\tb.example\tslots = 2\r\n", [("a", 4), ("b.example", 2)]),
        ("a slots=2 max_slots=8\rme@10.0.0.2 max-slots=3\rc 5", [("a", 2), ("me@10.0.0.2", 3), ("c", 5)]),
        ("a\nb\nA\na:2\n", [("a", 4), ("b", None)]),
    ],
)
def test_hostfiles_as_people_type_them(tmp_path, text, expected):
    (tmp_path / "hosts").write_bytes(text.encode())
    assert hosts.from_file(tmp_path / "hosts") == expected


@pytest.mark.parametrize(
    "line, cause",
    [
        ("b:0", "at least 1, not '0'"),
        ("b slots=four", "not 'four'"),
        ("b c", "'c' is not understood"),
        ("b:2 slots=3", "two numbers"),
        ("b slots=3 max_slots=2", "more slots than max_slots"),
        ("-oProxyCommand", "not a host name"),
        ("$(b)", "not a host name"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "hosts").write_text(f"a\n\n{line}\n")
    with pytest.raises(ValueError, match=f"line 3 of .*hosts, '{re.escape(line)}': .*{cause}.*Write `host`"):
        hosts.from_file(tmp_path / "hosts")


@pytest.mark.parametrize("data, cause", [(b"# none\n", "names no host"), ("a\n".encode("utf-16"), "not UTF-8")])
def test_a_file_that_is_no_hostfile(tmp_path, data, cause):
    (tmp_path / "hosts").write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        hosts.from_file(tmp_path / "hosts")


@pytest.mark.parametrize("options, layout", [([], "a0 a1 b0"), (["--nproc", 1], "a0 b0")])
def test_far_ranks_get_the_folder_the_environment_the_arguments_and_the_input(tmp_path, options, layout):
    folder = tmp_path / "it's $(a) folder"
    folder.mkdir()
    (folder / "hosts").write_text("a:2\nb slots=1\n")
    body = """
        import json, os, sys
        place = os.environ["FAKE_HOST"] + os.environ["LOCAL_RANK"]
        print(json.dumps([place, os.getcwd(), os.environ["ODD"], sys.argv[1:], sys.stdin.read()]))
    """
    odd, agent = "; touch x `touch y` '\"\n*", fake_hosts(folder)[-1]
    command = [LAUNCH, "--hostfile", "hosts", "--rsh", agent, *options, write_script(folder, body, ""), odd, ":"]
    job = run(*command, cwd=folder, env={"ODD": odd}, input="typed\n" * 20_000)
    seen = [json.loads(line.partition("] ")[2]) for line in sorted(job.stdout.splitlines())]
    assert [each[:4] for each in seen] == [[place, str(folder), odd, [odd, ":"]] for place in layout.split()], job
    assert [each[4] for each in seen] == ["typed\n" * 20_000] + [""] * (len(seen) - 1)


def test_an_unreachable_host_is_named_and_no_rank_starts(tmp_path):
    script = write_script(tmp_path, "print('started')", "")
    job = run(LAUNCH, *fake_hosts(tmp_path, "a,down"), "--max-restarts", 3, script)
    assert job.returncode == 1 and job.stdout == "" and len(job.stderr.splitlines()) == 1
    assert re.match("launch: the host down is unreachable.*exit code 255: no route to down", job.stderr)
    assert "cannot run 'no-such-shell'" in run(LAUNCH, "--hosts", "a", "--rsh", "no-such-shell -x", script).stderr


def test_far_ranks_end_by_themselves_when_the_launcher_falls_silent(tmp_path):
    script = write_script(tmp_path, "import time; print('ready'); time.sleep(600)", "")
    with Job(tmp_path, *fake_hosts(tmp_path), "--timeout", 0.1, script) as job:
        job.wait_for("ready", 2)
        for process in set(job.processes()) - {*job.processes(FAKE_HOST="a"), *job.processes(FAKE_HOST="b")}:
            process.suspend()
        wait_until(lambda: not job.processes(FAKE_HOST="b", PMI_RANK="1"))


# Two network namespaces and a link between them, inside a user namespace. The link goes down on a line of input.
NETWORK = """
set -e
ip link set lo up
unshare -n sleep 600 & far=$!
trap "kill $far" EXIT
while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.02; done
ip link add v0 type veth peer name v1 netns $far
ip address add 10.77.0.1/24 dev v0; ip link set v0 up
nsenter -n -t $far sh -c 'ip address add 10.77.0.2/24 dev v1; ip link set v1 up; ip link set lo up'
until ip link show v0 | grep -q 'state UP'; do sleep 0.02; done
until nsenter -n -t $far ip link show v1 | grep -q 'state UP'; do sleep 0.02; done
export FAR=$far
"$@" < /dev/null & launcher=$!
read _ && nsenter -n -t $far ip link set v1 down
wait $launcher
"""
# As with ssh, the far side is not the launcher's to kill.
FAR_AGENT = """#!/bin/sh
host=$1; shift
[ $host = 10.77.0.1 ] && exec sh -c "$*"
setsid -f nsenter -n -t $FAR sh -c "$*" 2>&1 | cat
"""


def can_make_a_network():
    trial = ["unshare", "-rn", "ip", "link", "add", "v0", "type", "veth", "peer", "name", "v1"]
    return all(map(shutil.which, ["unshare", "nsenter", "ip"])) and run(*trial).returncode == 0


def test_a_cut_link_ends_the_job_on_both_sides(tmp_path):
    if not can_make_a_network():
        pytest.skip("needs user namespaces and iproute2")
    body = """
        import datetime
        dist.init_parallel_env()
        group = dist.new_group(timeout=datetime.timedelta(seconds=4))
        print("ready")
        while True:
            dist.all_reduce(ol.ones([1000]), group=group)
            time.sleep(0.01)
    """
    (tmp_path / "agent").write_text(FAR_AGENT)
    (tmp_path / "agent").chmod(0o755)
    command = [LAUNCH, *fake_hosts(tmp_path, "10.77.0.1:1,10.77.0.2:1"), "--timeout", 10, write_script(tmp_path, body)]
    with Job(tmp_path, "-rn", "sh", "-c", NETWORK, "sh", *command, program="unshare", stdin=subprocess.PIPE) as job:
        job.wait_for("ready", 2)
        job.launcher.communicate(b"cut\n")
        assert job.finish() == 1
    assert "rank 1 cannot be reached at 10.77.0.2" in job.summary and "The link to 10.77.0.2 is cut" in job.summary


def test_a_roll_call_needs_the_jobs_secret():
    heard = []
    rank, peer, stranger = (RollCall("127.0.0.1", secret) for secret in (b"ours", b"ours", b"theirs"))
    threading.Thread(target=rank.serve, args=[lambda question: heard.append(question) or "here"], daemon=True).start()
    contact = Contact("127.0.0.1", rank.port, "", os.getpid(), 0)
    assert stranger.ask([contact], "who?") == [Silence.MUTE]
    wait_until(lambda: peer.ask([contact], "you?") == ["here"])
    assert set(heard) == {"you?"}
