"""to_static and DataParallel, wrapped either way round."""

import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock.distributed._reducer import Reducer

from ..support import assert_close, mlp, normal

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("error:to_static")]


@pytest.mark.parametrize("is_outside", [False, True])
def test_gradients_are_the_whole_batchs_and_arrive_last_layer_first(is_outside, monkeypatch):
    alone, model, arrivals = mlp(3, 4, 4, 2), mlp(3, 4, 4, 2), []
    wrapped = ol.jit.to_static(ol.DataParallel(model)) if is_outside else ol.DataParallel(ol.jit.to_static(model))
    count = Reducer._count_final
    monkeypatch.setattr(
        Reducer, "_count_final", lambda self, leaf, *rest: (arrivals.append(leaf), count(self, leaf, *rest))
    )
    for step in range(2):
        batch = ol.to_tensor(normal(12, 3, seed=step))
        alone(batch).square().mean().backward()
        wrapped(batch[dist.get_rank() :: dist.get_world_size()]).square().mean().backward()
        for got, wanted in zip(model.parameters(), alone.parameters(), strict=True):
            assert_close(got.grad, wanted.grad)
        alone.clear_gradients(), model.clear_gradients()
    assert len(model.forward.program_cache) == 1
    assert dist.get_world_size() == 1 or arrivals.index(model[4].weight._leaf) < arrivals.index(model[0].weight._leaf)
