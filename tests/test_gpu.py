"""Rerun the suites on the GPU place: on the stand-in everywhere, and with `-m gpu` on a real GPU."""

import json
import os
import re
import sys

import pytest

import oarlock as ol

from .cupy_names import missing_from_cupy, names_in_source
from .support import IS_EXHAUSTIVE, LAUNCH, ROOT, run, run_rank_tests, write_script

STAND_IN = {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests/stand_in"), *filter(None, [os.getenv("PYTHONPATH")])])}
SUITES = ["test_ops.py", "conformance", "differential", "test_places.py", "test_amp.py", "test_py_layer.py"]
SUITES += ["test_program.py", "test_saved_programs.py", "test_checkpoint_state.py"]
BUCKETS_ONLY = ["-k", "hidden_graphs or test_data_parallel and not widths1"]
OTHER_SUBJECTS = "test_collectives or test_unused or test_loss_scaling or test_checkpoint.py or test_compiled"

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request, tmp_path):
    """The environment for a process that is to use it."""
    if request.param == "real":
        if not ol.is_compiled_with_cuda():
            pytest.skip("needs CuPy and a GPU")
        yield {}
        return
    (log := tmp_path / "log").mkdir()
    yield STAND_IN | {"STAND_IN_LOG": str(log)}
    used = {name for path in log.iterdir() for name in json.loads(path.read_text())}
    if missing := missing_from_cupy(used):
        pytest.fail(f"The stand-in allowed what CuPy lacks: {missing}")


@pytest.mark.parametrize("suite", SUITES)
def test_suite(gpu, suite):
    # The stand-in has no kernels to switch off, and its first derivatives are compared with the CPU's anyway.
    # On a real GPU, compiling a kernel for each op and dtype takes longer than running them.
    choice = ["-k", "not reference- and not test_gradient_matches"] if gpu else ["-n", str(min(os.cpu_count(), 16))]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--place", "gpu", *choice]
    job = run(sys.executable, "-m", "pytest", *options, f"tests/{suite}", env=gpu, cwd=ROOT, timeout=1700)
    assert job.returncode == 0 and re.search(r"\d\d+ passed", job.stdout), job.stdout[-12000:] + job.stderr[-2000:]


@pytest.mark.parametrize("transport", ["shm", "mpi"])
def test_the_rank_tests_through_pinned_buffers(gpu, transport):
    sample = BUCKETS_ONLY if transport == "mpi" else ["-k", f"{BUCKETS_ONLY[1]} or {OTHER_SUBJECTS}"]
    run_rank_tests(2, transport, ["--place", "gpu", *(sample if gpu and not IS_EXHAUSTIVE else ())], gpu)


def test_the_rank_tests_through_an_mpi_that_takes_gpu_memory():
    run_rank_tests(3, "shm", ["--place", "gpu", *BUCKETS_ONLY], STAND_IN | {"STAND_IN_MPI_TAKES_IT": "1"})


def test_two_ranks_train_under_launch(gpu, tmp_path):
    script = """
    dist.init_parallel_env()
    place = ol.set_device("gpu")
    ol.seed(0)
    data = ol.vision.datasets.Digits("train")
    loader = ol.io.DataLoader(data, batch_sampler=ol.io.DistributedBatchSampler(data, 64, shuffle=True), num_workers=1)
    model = ol.DataParallel(nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1D(64), nn.ReLU(), nn.Linear(64, 10)))
    optimizer = ol.optimizer.AdamW(1e-2, parameters=model.parameters())
    for x, y in [batch for epoch in range(4) for batch in loader]:
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()
    accuracy = (model.eval()(ol.to_tensor(data.images)).argmax(1) == ol.to_tensor(data.labels)).mean().item()
    expected = ol.CUDAPlace(rank % ol.device.cuda.device_count())
    print(x.place == place == expected, accuracy > 0.95, sum(p.sum().item() for p in model.parameters()))
    """
    settings = gpu | {"STAND_IN_GPUS": "2", "OARLOCK_KERNELS": "reference"} if gpu else gpu
    job = run(LAUNCH, "--nproc", 2, write_script(tmp_path, script), env=settings, timeout=300)
    reports = re.findall(r"True True \S+", job.stdout)
    assert job.returncode == 0 and len(reports) == 2 and len(set(reports)) == 1, job.stdout + job.stderr


def test_every_name_and_keyword_in_the_source_exists_in_cupy():
    pytest.importorskip("cupy")
    used = names_in_source()
    assert {"where", "linalg.solve", "RawKernel", "cuda.Stream(non_blocking)"} <= used and not missing_from_cupy(used)
    lacking = ["frombuffers", "sum(where)", "add(where)", "ndarray.max(initial)", "ndarray.ctypes"]
    assert missing_from_cupy(lacking) == sorted(lacking)


@pytest.mark.parametrize(
    "prelude, settings, complaint",
    [
        ("sys.modules['cupy'] = None", {}, r"needs CuPy, which is not installed. Run: pip install .oarlock\[cuda13\]"),
        ("", {"STAND_IN_GPUS": "-35"}, "no NVIDIA driver is. Install one"),
        ("", {"STAND_IN_GPUS": "-35", "STAND_IN_DRIVER": "11080"}, r"serves CUDA 11\.8, which is too old"),
        ("", {"STAND_IN_GPUS": "-100", "CUDA_VISIBLE_DEVICES": ""}, "no GPU device. CUDA_VISIBLE_DEVICES='' may hide"),
        ("", {}, "no place 'gpu:1' here. The places here are: cpu, gpu:0"),
        ("ol.set_device('gpu')", {"STAND_IN_GPUS": "2"}, "already uses gpu:0.*Start a rank for each GPU"),
    ],
)
def test_what_is_missing_is_named(prelude, settings, complaint):
    program = f"import sys, oarlock as ol\nassert 'cupy' not in sys.modules\n{prelude}\nol.ones([1], device='gpu:1')"
    job = run(sys.executable, "-c", program, env=STAND_IN | settings)
    assert re.search(complaint, job.stderr), job.stderr
