"""Memory between steps, and the switch that turns kernels off."""

import sys

import pytest

from ..support import run, write_script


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


@pytest.mark.skipif(sys.platform != "linux", reason="tunes glibc")
def test_inference_on_another_thread_reuses_its_memory(tmp_path):
    script = write_script(
        tmp_path,
        """
        import resource, threading
        def serve():
            layer, x = nn.Linear(16, 1024), ol.ones([1024, 16])
            for step in range(6):
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
                with ol.no_grad():
                    len([layer(x) for _ in range(20)])
            print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
        threading.Thread(target=serve).start()
        """,
    )
    # The results of a step are 20,000 pages, and fill more than one of a thread's heaps.
    assert int(run(sys.executable, script, env={"NUMPY_MADVISE_HUGEPAGE": "0"}).stdout) < 500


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
