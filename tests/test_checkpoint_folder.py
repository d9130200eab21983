"""Checkpoints on disk: rotation, damage, a full disk, kills, and other people's files."""

import errno
import fcntl
import hashlib
import itertools
import json
import os
import resource
import shutil
import signal

import numpy as np
import pytest
import safetensors.numpy

import oarlock as ol
import oarlock.distributed as dist
from oarlock.distributed._checkpoint import _format

from .checkpoint_support import Holder, strict_warnings, trainer

pytestmark = strict_warnings


def keeper_of(folder, **options):
    keeper = dist.Checkpointer(folder, thing=(thing := Holder({"values": np.zeros(4)})), **options)
    keeper.thing = thing
    return keeper


def save(keeper, *steps, size=4):
    for step in steps:
        keeper.thing.state = {"values": np.full(size, step, "float64")}
        path = keeper.save(step)
    return path


def restored(folder):
    keeper = keeper_of(folder)
    step = keeper.restore()
    assert (keeper.thing.state["values"] == step).all()
    return step


def names(folder):
    return sorted(name.replace("step-00000000", "") for name in os.listdir(folder))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def flip_a_bit(path, position=-3):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("keep, left", [(1, ["4"]), (2, ["3", "4"]), (None, ["1", "2", "3", "4"])])
def test_the_newest_are_kept(tmp_path, keep, left):
    folder = tmp_path / "runs" / "a"
    assert restored(folder) == 0
    save(keeper_of(folder, keep=keep), 1, 2)
    save(keeper_of(folder, keep=keep), 3, 4)
    assert names(folder) == left and restored(folder) == 4


def test_steps_are_ordered_as_numbers_and_the_folder_stays_put(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keeper = keeper_of("run", keep=1)
    monkeypatch.chdir("/")
    save(keeper, 999_999_999, np.int64(10**10))
    assert restored(tmp_path / "run") == 10**10


@pytest.mark.parametrize("keep", [1, 2, None])
def test_saving_a_step_again_replaces_it(tmp_path, keep):
    keeper = keeper_of(tmp_path, keep=keep)
    save(keeper, 1, 2, 2)
    save(keeper, 2, size=9)
    assert names(tmp_path) == ["1", "2.2"][keep == 1 :]
    keeper.thing.state = None
    assert keeper.restore() == 2 and keeper.thing.state["values"].size == 9


def test_other_tools_can_read_and_check_the_files(tmp_path):
    run = trainer()
    path = dist.Checkpointer(tmp_path, **run).save(3)
    manifest = json.loads((path / "checkpoint.json").read_text())
    assert (manifest["format"], manifest["version"], manifest["step"]) == ("oarlock-checkpoint", 1, 3)
    assert sorted([*manifest["files"], "checkpoint.json"]) == sorted(os.listdir(path))
    for name, entry in manifest["files"].items():
        assert hashlib.sha256((path / name).read_bytes()).hexdigest() == entry["sha256"]
        assert name == "state.json" or safetensors.numpy.load_file(path / name)
    other = trainer(seed=1)["model"]
    assert other.set_state_dict(ol.load(path / "model.safetensors")) == ([], [])
    assert other[0].weight.tolist() == run["model"][0].weight.tolist()


def test_everything_is_synced_before_the_rename_and_the_rename_before_rotation(tmp_path, monkeypatch):
    keeper, events = keeper_of(tmp_path, keep=1), []
    save(keeper, 1)
    rename = os.rename
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "rename", lambda *paths: events.append("rename") or rename(*paths))
    path = save(keeper, 2)
    assert events[-4:] == [path.stat().st_ino, "rename", tmp_path.stat().st_ino, "rename"]
    assert sorted(events[:-4]) == sorted(file.stat().st_ino for file in path.iterdir())


DAMAGE = {
    "flipped": flip_a_bit,
    "flipped early": lambda path: flip_a_bit(path, 80),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "missing": os.unlink,
}


@pytest.mark.parametrize("harm", DAMAGE)
@pytest.mark.parametrize("file", ["checkpoint.json", "state.json", "thing.safetensors"])
def test_a_damaged_newest_one_is_reported_and_passed_over(tmp_path, file, harm):
    DAMAGE[harm](save(keeper_of(tmp_path), 1, 2) / file)
    with pytest.warns(UserWarning, match=f"step-000000002 is damaged: {file}.*Using step 1"):
        assert restored(tmp_path) == 1


def test_a_damaged_one_does_not_count_as_kept(tmp_path):
    flip_a_bit(save(keeper_of(tmp_path), 1, 3) / "thing.safetensors")
    keeper = keeper_of(tmp_path, keep=2)
    with pytest.warns(UserWarning, match="damaged"):
        keeper.restore()
    save(keeper, 2)
    assert names(tmp_path) == ["1", "2", "3"]
    os.truncate(save(keeper, 3) / "state.json", 5)  # And neither does one that it wrote itself.
    save(keeper, 4)
    assert names(tmp_path) == ["2", "3", "3.1", "4"]
    save(keeper, 5)
    assert names(tmp_path) == ["4", "5"]


def test_when_all_are_damaged_the_run_does_not_start_over(tmp_path):
    keeper = keeper_of(tmp_path)
    flip_a_bit(save(keeper, 1) / "state.json")
    os.unlink(save(keeper, 2) / "checkpoint.json")
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match=r"(?s)No checkpoint.*002 is damaged.*001 is damaged.*move these away"):
        restored(tmp_path)
    assert snapshot(tmp_path) == before


def test_a_newer_format_is_refused_and_never_removed(tmp_path):
    manifest = save(keeper_of(tmp_path), 1, 2) / "checkpoint.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2, "oarlock": "9.0"}))
    with pytest.raises(ValueError, match=r"version 2, from oarlock 9\.0.*Upgrade"):
        restored(tmp_path)
    save(keeper_of(tmp_path, keep=1), 3)
    assert names(tmp_path) == ["2", "3"]


def test_rotation_deletes_only_what_it_wrote(tmp_path):
    folder, elsewhere = tmp_path / "run", tmp_path / "elsewhere"
    keeper = keeper_of(folder, keep=1)
    os.rename(save(keeper, 1), elsewhere)
    (folder / "step-000000001").symlink_to(elsewhere)
    assert restored(folder) == 1
    (folder / "step-000000002").mkdir()
    for name in ("step-000000002/checkpoint.json", "step-000000003", "notes.txt", ".partial"):
        (folder / name).write_text("{}")
    for name in ("best", "step-000000004", "step-000000001.bak"):
        shutil.copytree(elsewhere, folder / name)
    before = snapshot(tmp_path)
    (save(keeper, 5) / "plot.png").write_text("mine")
    save(keeper, 6, 7)
    assert before.items() <= snapshot(tmp_path).items()
    assert os.listdir(folder / "step-000000005") == ["plot.png"] and "6" not in names(folder)
    assert restored(folder) == 7


def test_two_jobs_cannot_share_a_folder(tmp_path):
    first, second = keeper_of(tmp_path), keeper_of(tmp_path)
    save(first, 1)
    with pytest.raises(RuntimeError, match="Another job has saved"):
        save(second, 2)
    save(first, 2)
    descriptor = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with pytest.raises(RuntimeError, match="Another job is saving"):
        save(first, 3)
    assert second.restore() == 2
    os.close(descriptor)
    save(second, 3)
    assert names(tmp_path) == ["1", "2", "3"]


def test_a_run_that_forgot_to_restore_is_stopped(tmp_path):
    save(keeper_of(tmp_path), 5)
    with pytest.raises(ValueError, match=r"step-000000005 is later.*restore\(\)"):
        save(keeper_of(tmp_path, keep=1), 1)
    assert names(tmp_path) == ["5"]


def test_a_reader_follows_a_job_that_rotates(tmp_path, monkeypatch):
    writer, read = keeper_of(tmp_path, keep=1), _format.read
    save(writer, 1)

    def read_late(*arguments):
        monkeypatch.undo()
        save(writer, 2)
        return read(*arguments)

    monkeypatch.setattr(_format, "read", read_late)
    assert restored(tmp_path) == 2


def test_a_folder_that_cannot_be_made_is_found_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        restored(tmp_path / "file")
    (tmp_path / "link").symlink_to(tmp_path / "unmounted")
    with pytest.raises(OSError, match="Checkpoints cannot be written"):
        restored(tmp_path / "link")


def test_a_real_limit_on_file_size_harms_nothing(tmp_path):
    keeper, limits = keeper_of(tmp_path, keep=1), resource.getrlimit(resource.RLIMIT_FSIZE)
    save(keeper, 1)
    before = snapshot(tmp_path)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Step 2 could not be saved.*unharmed\. Free some space") as raised:
            save(keeper, 2, size=50_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG and snapshot(tmp_path) == before
    save(keeper, 2)
    assert names(tmp_path) == ["2"]


def strike_at(patch, moment, fault, calls):
    """Call `fault` in place of the disk operation of that number."""
    count = itertools.count()

    def faulty(operation):
        return lambda *args, **kwargs: fault() if next(count) == moment else operation(*args, **kwargs)

    patch.setattr(_format, "open", faulty(open), raising=False)
    for owner, name in [(_format._Hashing, "write"), *((os, name) for name in calls)]:
        patch.setattr(owner, name, faulty(getattr(owner, name)))
    return count


def test_a_disk_that_fills_at_any_moment_harms_nothing(tmp_path):
    def full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    keeper = keeper_of(tmp_path, keep=None)
    save(keeper, 1)
    before = snapshot(tmp_path)
    for moment in itertools.count(1):  # The first is a mkdir of the folder, which is there.
        with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match=r"No space left.*unharmed") as raised:
            strike_at(patch, moment, full, ["mkdir", "fsync", "rename"])
            save(keeper, 2)
        assert raised.value.errno == errno.ENOSPC
        if snapshot(tmp_path) != before:
            break
    assert moment > 15 and names(tmp_path) == ["1", "2"] and restored(tmp_path) == 2  # Only the last sync failed.


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("step", [1, 2], ids=["the same step", "the next"])
def test_a_kill_at_any_moment_leaves_the_old_or_the_new(tmp_path, step):
    outcomes = []
    for moment in itertools.count():
        keeper = keeper_of(folder := tmp_path / str(moment), keep=1)
        save(keeper, 1)
        if not (child := os.fork()):
            try:
                calls = ["mkdir", "fsync", "rename", "unlink", "rmdir"]
                strike_at(pytest.MonkeyPatch(), moment, lambda: os.kill(os.getpid(), signal.SIGKILL), calls)
                save(keeper, step, size=9)
            finally:
                os._exit(0)
        was_killed = os.WIFSIGNALED(os.waitpid(child, 0)[1])
        found = keeper.restore()
        outcomes.append((found, keeper.thing.state["values"].tolist()))
        save(keeper, 3)
        assert names(folder) == ["3"]
        if not was_killed:
            break
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [(1, [1] * 4), (step, [step] * 9)]
    assert moment > 20
