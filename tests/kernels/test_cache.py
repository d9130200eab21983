"""Compiled functions on disk."""

import gc
import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from oarlock_comm import jit_cache
from oarlock_comm.collector import without_collections
from oarlock_comm.jit import compiled, inlined

from ..support import run

PROGRAM = """
from numba.core import event
from oarlock_comm.jit import compiled
from oarlock_parts import part

@compiled()
def whole(x):
    return part(x) + 1

with event.install_recorder("numba:compile") as recorder:
    print(whole(10), "compiled" if recorder.buffer else "loaded")
"""
PARTS = "from oarlock_comm.jit import inlined\nFACTOR = {}\n@inlined\ndef part(x):\n    return x * FACTOR\n"


@pytest.fixture
def start(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "oarlock_parts.py").write_text(PARTS.format(2))

    def start(**settings):
        settings = {"NUMBA_CACHE_DIR": str(tmp_path)} | settings
        job = run(sys.executable, "-B", tmp_path / "program.py", env=settings, shows_compiling=True)
        assert job.returncode == 0, job.stderr
        return job

    return start


def test_of_many_at_once_one_compiles_and_a_damaged_or_outdated_file_is_not_used(start, tmp_path):
    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(lambda _: start(), range(3)))
    assert sorted(job.stdout for job in jobs) == ["21 compiled\n", "21 loaded\n", "21 loaded\n"]
    assert all(str(tmp_path) in job.stderr and "compiling" in job.stderr for job in jobs if "compiled" in job.stdout)
    [file] = (tmp_path / "oarlock").iterdir()
    assert start().stderr == ""

    file.write_bytes(file.read_bytes()[:-9])
    assert start().stdout == "21 compiled\n"
    (tmp_path / "oarlock_parts.py").write_text(PARTS.format(3))
    assert start().stdout == "31 compiled\n"


@pytest.mark.skipif("x86" not in platform.machine(), reason="names an x86 processor")
def test_different_processors_share_a_folder(start):
    older = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": ""}
    assert [start(**cpu).stdout for cpu in ({}, older, {})] == ["21 compiled\n", "21 compiled\n", "21 loaded\n"]


def test_an_unwritable_folder_gives_way_to_a_private_temporary_one(start, tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path / "program.py"), "TMPDIR": str(tmp_path)}
    assert [start(**settings).stdout for _ in range(2)] == ["21 compiled\n", "21 loaded\n"]
    (tmp_path / f"oarlock-kernels-{os.getuid()}").chmod(0o777)
    job = start(**settings)
    assert job.stdout == "21 compiled\n" and "set NUMBA_CACHE_DIR" in job.stderr


def test_closures_of_one_function_differ():
    def scaling(factor):
        part = inlined(lambda x: x * factor)
        return compiled()(lambda x: part(x))

    digests = [jit_cache.fingerprint(scaling(factor))[0] for factor in (2, 3, 2)]
    assert digests[0] == digests[2] != digests[1]
    assert [scaling(factor)(5) for factor in (2, 3)] == [10, 15]


FORKING = """
import os, signal, threading, time
from numba.core.compiler_lock import global_compiler_lock
from oarlock_comm.jit import compiled

@compiled()
def twice(x):
    return 2 * x

def compile_slowly():
    with global_compiler_lock:
        has_begun.set()
        time.sleep(0.3)

has_begun = threading.Event()
threading.Thread(target=compile_slowly).start()
has_begun.wait()
if os.fork() == 0:
    signal.alarm(20)
    os._exit(twice(21))
print(os.waitstatus_to_exitcode(os.wait()[1]), twice(4))
"""


def test_a_child_forked_while_another_thread_compiles_can_compile(start, tmp_path):
    (tmp_path / "program.py").write_text(FORKING)
    assert start().stdout == "42 8\n"


@pytest.mark.filterwarnings("error")
def test_a_kernel_that_a_class_holds_does_not_become_a_method():
    kernel = compiled()(lambda x: x)
    assert type("Rule", (), {"loop": kernel})().loop is kernel


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_while_the_collector_is_paused_collects():
    with without_collections():
        assert not gc.isenabled()
        if not (child := os.fork()):
            os._exit(not gc.isenabled())
    assert os.waitpid(child, 0)[1] == 0 and gc.isenabled()


@pytest.mark.parametrize("is_enabled", [True, False])
def test_compiling_leaves_the_collector_as_it_was_also_when_it_fails(is_enabled):
    good, bad = compiled()(lambda x: x + 1), compiled()(lambda x: x.missing)
    gc.enable() if is_enabled else gc.disable()
    try:
        assert good(1) == 2 and gc.isenabled() == is_enabled
        with pytest.raises(Exception, match="missing"):
            bad(1)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


@pytest.mark.parametrize("freezes", [False, True])
def test_importing_the_compiler_loses_no_garbage_and_thaws_nothing(freezes):
    program = f"""
import gc, weakref
from oarlock_comm.collector import import_without_collections
{"gc.freeze()" * freezes}
def cycle(): pass
cycle.itself, seen = cycle, weakref.ref(cycle)
del cycle
import_without_collections("decimal")
gc.collect()
print(seen(), gc.isenabled(), gc.get_freeze_count() > 0)
"""
    assert run(sys.executable, "-c", program).stdout == f"None True {freezes}\n"
