"""A checkpoint of replicas suits any number of ranks, and only the same replicas."""

import pytest

import oarlock as ol
import oarlock.distributed as dist

from ..checkpoint_support import strict_warnings
from ..stored_replicas import STORED, replicas_run, take_step
from .support import SIZE

pytestmark = strict_warnings


@pytest.mark.skipif(SIZE > 3, reason="it has three replicas")
@pytest.mark.parametrize("workers", [0, 1])
def test_the_stored_checkpoint_of_two_ranks_goes_on_with_the_same_rows_and_draws(workers):
    run = replicas_run(num_workers=workers)
    with dist.Checkpointer(STORED, **run) as keeper:
        assert keeper.restore() == 5
        steps = [take_step(run["model"], batches) for _ in keeper.epochs(3) for batches in run["loader"]]
    assert len(steps) == 7
    assert steps[0] == [[[16, 4], [221, 317], 561], [[2, 6], [908, 69], 36], [[7, 1], [109, 92], 23]]
    assert steps[3] == [[[10, 6], [621, 494], 208], [[0, 14], [685, 194], 51], [[3, 9], [675, 736], 288]]


def test_other_replicas_or_batches_are_refused(tmp_path):
    dist.Checkpointer(tmp_path, **replicas_run(SIZE)).save(1)
    bare = replicas_run(SIZE) | {"model": ol.nn.Linear(1, 1)}
    for run, complaint in [
        (replicas_run(SIZE + 1), f"with {SIZE} replicas, and this run has {SIZE + 1}"),
        (replicas_run(SIZE, batch_size=3), "batches of 2 rows, and these have 3"),
        (bare, "this run has no replicas"),
    ]:
        before = run["model"].parameters()[0].item()
        with pytest.raises(ValueError, match=complaint):
            dist.Checkpointer(tmp_path, **run).restore()
        assert run["model"].parameters()[0].item() == before
    assert dist.Checkpointer(tmp_path, model=bare["model"]).restore(strict=False) == 1


def test_a_save_between_loops_keeps_the_gradients_and_one_inside_is_refused(tmp_path):
    def start():
        model = dist.Replicas(ol.nn.Linear(1, 1), SIZE + 1)
        return model, dist.Checkpointer(tmp_path, optimizer=ol.optimizer.SGD(1, model.parameters()))

    def accumulate(model):
        for _ in model.each():
            model(ol.rand([1])).backward()
        return model.parameters()[0].grad.item()

    model, keeper = start()
    accumulate(model)
    keeper.save(1)
    unbroken = accumulate(model)
    model, keeper = start()
    assert keeper.restore() == 1 and accumulate(model) == unbroken
    for action in (lambda: keeper.save(2), keeper.restore):
        with pytest.raises(RuntimeError, match="part of a step"):
            for _ in model.each():
                action()
