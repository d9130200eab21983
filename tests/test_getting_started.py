"""What a new user does first: install, run the example, and run it alone."""

import re
import sys
import zipfile

import pytest

from oarlock_launch import cores

from .support import LAUNCH, ROOT, run, write_script

DIGITS = ROOT / "examples" / "digits.py"


def accuracy(job):
    assert job.returncode == 0, job.stderr
    return float(re.search(r"held-out accuracy ([\d.]+)%", job.stdout)[1])


def losses(job):
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", job.stdout)]


def test_the_digits_train_alike_on_two_ranks_and_alone():
    together, alone = run(LAUNCH, "--nproc", 2, DIGITS), run(sys.executable, DIGITS)
    assert accuracy(together) >= 96 and accuracy(alone) >= 96
    assert len(losses(alone)) == 20 and losses(together) == pytest.approx(losses(alone), abs=0.01)
    assert together.stderr == "" and alone.stderr.count("Warning") == 1 and "launch --nproc" in alone.stderr


def test_one_process_warns_once_loads_no_mpi_and_uses_every_core(tmp_path):
    script = write_script(
        tmp_path,
        """
        import threadpoolctl, warnings
        assert "numba" not in sys.modules
        assert dist.init_parallel_env() is None and not dist.is_initialized()
        warnings.simplefilter("always")
        models = [ol.DataParallel(nn.Linear(1, 1)) for _ in range(2)]
        x, tensors, objects, listed = ol.to_tensor([3.0]), [], [], ["a"]
        dist.all_reduce(x, dist.ReduceOp.AVG), dist.broadcast(x, 0), dist.barrier()
        dist.all_gather(tensors, x), dist.all_gather_object(objects, "b"), dist.broadcast_object_list(listed, 0)
        assert (x.item(), tensors[0].item(), objects, listed, dist.scale_loss(x, 5).item()) == (3, 3, ["b"], ["a"], 3)
        assert "mpi4py" not in sys.modules
        from oarlock.kernels.threads import thread_count
        print(thread_count(), min(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
        """,
    )
    job = run(sys.executable, script, env=dict.fromkeys(cores.THREAD_VARIABLES, ""))
    assert job.returncode == 0 and job.stderr.count("UserWarning") == 1, job.stderr
    kernel_threads, blas_threads = map(int, job.stdout.split())
    assert kernel_threads == cores.usable_cores() and blas_threads >= min(kernel_threads, 64)


def test_the_wheel_holds_three_packages_their_types_the_digits_and_their_credit(tmp_path):
    assert run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT).returncode == 0
    (path,) = tmp_path.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(path) as wheel:
        names = wheel.namelist()
        (info,) = {name.split("/")[0] for name in names if ".dist-info" in name}
        assert {name.split("/")[0] for name in names} == {"oarlock", "oarlock_comm", "oarlock_launch", info}
        assert "oarlock/vision/datasets/digits.csv.gz" in names
        assert {"oarlock/py.typed", "oarlock_comm/py.typed", "oarlock_launch/py.typed"} < set(names)
        assert "oarlock/__init__.pyi" in names
        assert b"Alpaydin" in wheel.read(f"{info}/licenses/NOTICE")
        assert b"launch = oarlock_launch.cli:main" in wheel.read(f"{info}/entry_points.txt")
