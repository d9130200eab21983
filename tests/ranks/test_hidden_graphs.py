"""Models whose parts need more than plain gradients: recompute, PyLayer, BatchNorm and mixed precision."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import amp, nn
from oarlock.distributed.fleet.utils import recompute

from ..support import Rerun, assert_close, mlp
from .support import RANK, SIZE, assert_same_bits, assert_same_gradients, rows, several_ranks, whole_batch

TINY = {"comm_buffer_size": 1e-5, "last_comm_buffer_size": 1e-5}


class Tied(nn.Layer):
    """`middle` runs once through `call`, and twice in the open, before and after that."""

    def __init__(self, call):
        super().__init__()
        self.call = call
        self.first, self.only_hidden, self.middle, self.last = (mlp(4, 4, 4, seed=seed) for seed in range(4))

    def forward(self, x):
        x = self.middle(self.first(x))
        x = self.call(self.middle, self.call(self.only_hidden, x))
        return self.last(self.middle(x))


@pytest.mark.parametrize("sizes", [{}, TINY])
@pytest.mark.parametrize("call", [recompute, Rerun.apply], ids=["recompute", "py_layer"])
def test_hidden_blocks_give_the_plain_model_s_gradients(call, sizes):
    replica, alone = ol.DataParallel(Tied(call), **sizes), Tied(lambda block, x: block(x))
    for step in range(2):
        with replica.no_sync():
            replica(rows(RANK, 4, seed=9)).square().mean().backward()
        replica(rows(RANK, 4, step)).square().mean().backward()
        for seed in (9, step):
            alone(whole_batch(4, seed)).square().mean().backward()
        assert_same_gradients(replica, alone)
        replica.clear_gradients(), alone.clear_gradients()


def test_recompute_replays_each_rank_s_own_dropout():
    def gradient(call):
        ol.seed(5)
        block = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5))
        outer = nn.Layer()
        outer.block, outer.forward = block, lambda x: call(lambda t: block(t) * ol.rand([8]), x)
        ol.DataParallel(outer)(rows(RANK, 4)).square().sum().backward()
        return block[0].weight.grad.numpy()

    assert np.array_equal(gradient(recompute), gradient(lambda block, x: block(x)))


def normalised():
    ol.seed(0)
    return nn.Sequential(nn.BatchNorm1D(4), nn.Linear(4, 4), nn.BatchNorm1D(4))


@pytest.mark.parametrize("sizes", [{}, TINY])
def test_running_statistics_are_averaged_with_the_gradients(sizes):
    model = normalised()
    replica = ol.DataParallel(model, **sizes)
    (replica(rows(RANK, 4, 1)) * replica(rows(RANK, 4, 2))).sum().backward()
    assert_same_bits(model.state_dict().values())
    assert_close(model[0]._mean, 0.09 * whole_batch(4, 1).mean(0) + 0.1 * whole_batch(4, 2).mean(0))

    before = [tensor.numpy() for tensor in model.state_dict().values()]
    loss = replica.eval()(rows(RANK, 4)).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert all(np.array_equal(old, new.numpy()) for old, new in zip(before, model.state_dict().values()))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("wraps_first", [False, True])
def test_16_bit_models_reduce_whether_decorated_before_or_after_wrapping(half, wraps_first):
    model, alone = mlp(4, 8, 2), mlp(4, 8, 2)
    if wraps_first:
        replica = amp.decorate(ol.DataParallel(model), level="O2", dtype=half)
    else:
        replica = ol.DataParallel(amp.decorate(model, level="O2", dtype=half))
    with amp.auto_cast(level="O2", dtype=half):
        replica(rows(RANK, 4)).square().mean().backward()
    alone(whole_batch(4)).square().mean().backward()
    assert_same_bits([parameter.grad for parameter in model.parameters()])
    assert model[0].weight.grad.dtype == half
    assert_close(model[0].weight.grad.astype("float32"), alone[0].weight.grad, 0.02)


@several_ranks
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_an_overflow_on_one_rank_makes_all_skip_that_step(level):
    replica, scaler = ol.DataParallel(mlp(4, 2)), amp.GradScaler(init_loss_scaling=4)
    optimizer = ol.optimizer.SGD(0.1, replica.parameters())
    amp.decorate(replica, optimizer, level)
    moved = []
    for overflows in (False, True, False):
        before = replica.parameters()[0].numpy()
        with amp.auto_cast(level=level):
            loss = replica(rows(RANK, 4)).astype("float32").mean() * (1e9 if overflows and RANK == SIZE - 1 else 1)
        scaler.scale(loss).backward()
        scaler.minimize(optimizer, loss)
        optimizer.clear_grad()
        moved.append(not np.array_equal(before, replica.parameters()[0].numpy()))
    assert moved == [True, False, True] and scaler.state_dict()["scale"] == 2
    assert_same_bits(replica.parameters())
