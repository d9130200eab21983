"""Native kernels against their references, at sizes and values that the ops' samples do not reach."""

import platform
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.kernels import gemm, threads

from .support import ROOT, assert_close, leaf, normal, reference_kernels, run, write_script

lengths = st.sampled_from([1, 2, 5, 6, 7, 15, 16, 17, 63, 64, 65, 66, 67, 130, 200])


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(lengths, lengths, lengths, st.booleans())
def test_gemm_on_any_shape(height, terms, breadth, biased):
    a, b, bias = normal(height, terms), normal(terms, breadth, seed=1), normal(breadth * biased, seed=2)
    fenced = np.full((height + 2, breadth), 7, np.float32)
    gemm.product(a, b, bias, fenced[1:-1])
    assert_close(fenced[1:-1], a.astype("float64") @ b + (bias if biased else 0), 1e-4)
    assert (fenced[[0, -1]] == 7).all()

    flipped = np.empty((terms, height), np.float32)
    gemm.transpose(a, flipped)
    assert np.array_equal(flipped, a.T)


@pytest.mark.skipif("x86" not in platform.machine() or sys.platform != "linux", reason="names x86 processors")
@pytest.mark.parametrize("cpu, features", [("haswell", "+avx,+avx2,+fma"), ("generic", "")])
def test_gemm_with_narrower_vectors(cpu, features, tmp_path):
    if features and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no AVX2")
    settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    job = run(sys.executable, "-m", "pytest", f"{__file__}::test_gemm_on_any_shape", env=settings, cwd=ROOT)
    assert job.returncode == 0, job.stdout


def both_ways(function, *arrays):
    """The value and the gradients, from the kernels and from the references."""

    def results():
        inputs = [leaf(array, array.dtype) for array in arrays]
        output = function(*inputs)
        output.backward(ol.to_tensor(normal(*output.shape, seed=9)))
        return [output, *(tensor.grad for tensor in inputs)]

    with reference_kernels():
        expected = results()
    return zip(results(), expected, strict=True)


@pytest.mark.parametrize("leading", [(64,), (3,), (7, 9)])
def test_a_large_linear_layer_on_one_thread(leading, monkeypatch):
    calls, product = [], gemm.product
    monkeypatch.setattr(threads, "_threads", 1)
    monkeypatch.setattr(gemm, "product", lambda *args: calls.append(product(*args)))
    for actual, expected in both_ways(F.linear, normal(*leading, 300), normal(300, 250, seed=1), normal(250)):
        assert_close(actual, expected, 1e-4)
    assert len(calls) >= 2


@pytest.mark.parametrize("dtype, tolerance", [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("spread", [1, 30, 1e4])
def test_cross_entropy_over_many_classes(dtype, tolerance, spread):
    labels = ol.to_tensor([0, 1000, -100, 17, 512])
    logits = normal(5, 1001, dtype=dtype) * spread
    for actual, expected in both_ways(lambda z: F.cross_entropy(z, labels, reduction="none"), logits):
        assert_close(actual, expected, tolerance)


def test_nan_and_infinity_give_the_reference_result():
    values = np.float32([[0, -np.inf, 1], [np.nan, 0, 1], [0, np.nan, 1], [np.inf, 0, 1], [-np.inf] * 3, [np.nan] * 3])
    labels = ol.to_tensor([0, 1, 2, 1, 0, -100])
    for function in (F.relu, ol.erf, lambda z: F.cross_entropy(z, labels, reduction="none")):
        for actual, expected in both_ways(function, values):
            assert_close(actual, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="tunes glibc")
def test_steps_reuse_their_memory(tmp_path):
    script = write_script(
        tmp_path,
        """
        import resource
        model = nn.Sequential(nn.Linear(16, 4096), nn.ReLU(), nn.Linear(4096, 16))
        optimizer, x = ol.optimizer.AdamW(parameters=model.parameters()), ol.randn([2200, 16])
        for step in range(10):
            if step == 5:
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            model(x).mean().backward()
            optimizer.step()
            optimizer.clear_grad()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
        """,
    )
    # Without the tuning, each step faults in three results of 36 MB: 26,000 pages.
    assert int(run(sys.executable, script, env={"NUMPY_MADVISE_HUGEPAGE": "0"}).stdout) < 2000


@pytest.mark.parametrize("choice, loads_numba", [("reference", False), ("native", True)])
def test_the_kernels_switch(choice, loads_numba, tmp_path):
    script = write_script(
        tmp_path,
        """
        layer = nn.Linear(2, 2)
        nn.functional.cross_entropy(nn.ReLU()(layer(ol.ones([1, 2]))), ol.to_tensor([1])).backward()
        ol.optimizer.Adam(parameters=layer.parameters()).step()
        print("numba" in sys.modules)
        """,
    )
    assert run(sys.executable, script, env={"OARLOCK_KERNELS": choice}).stdout.strip() == str(loads_numba)
