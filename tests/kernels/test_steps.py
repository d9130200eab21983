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
