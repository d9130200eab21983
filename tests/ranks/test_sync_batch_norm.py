import copy

import numpy as np
import pytest

import oarlock as ol
import oarlock.distributed as dist
from oarlock import nn
from oarlock.distributed.fleet.utils import recompute

from ..support import assert_close, leaf, normal
from .support import RANK, SIZE, assert_same_bits, assert_same_gradients, several_ranks

COUNTS = {"equal": [3] * SIZE, "unequal": list(range(SIZE + 1, 1, -1)), "empty": [0] * (SIZE - 1) + [4]}
COUNTS["one row each"] = [1] * SIZE
COUNTS["one row in all"] = [1] + [0] * (SIZE - 1)


def own_rows(counts):
    return slice(sum(counts[:RANK]), sum(counts[: RANK + 1]))


def synchronised(layer):
    return nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(layer))


@pytest.mark.parametrize("counts", COUNTS.values(), ids=COUNTS)
@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: nn.BatchNorm1D(3, weight_attr=False, bias_attr=False), (3,)),
        (lambda: nn.BatchNorm2D(3, momentum=0.5), (3, 2, 2)),
        (lambda: nn.BatchNorm2D(3, data_format="NHWC"), (2, 1, 3)),
    ],
)
def test_it_equals_one_process_to_second_order(make, shape, counts):
    alone, own = make().double(), own_rows(counts)
    replica = synchronised(alone)
    values, pull = (normal(sum(counts), *shape, seed=seed, dtype="float64") for seed in (0, 1))
    results = []
    for layer, chosen in ((alone, slice(None)), (replica, own)):
        x = leaf(values[chosen], "float64")
        y = layer(x)
        (slope,) = ol.grad((y.tanh() * ol.to_tensor(pull[chosen])).sum(), x, create_graph=True)
        slope.square().sum().backward()
        results.append([y, slope, x.grad])
    for truth, ours in zip(*results, strict=True):
        assert_close(ours, truth.numpy()[own], 1e-7)
    assert_close(replica._mean, alone._mean, 1e-12)
    assert_close(replica._variance, alone._variance, 1e-12)
    assert_same_bits([replica._mean, replica._variance])


class Net(nn.Layer):
    def __init__(self, recomputes):
        super().__init__()
        ol.seed(0)
        self.recomputes, self.head = recomputes, nn.Linear(4, 2)
        self.blocks = nn.LayerList(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Tanh()) for _ in range(2))

    def forward(self, x):
        for block in self.blocks:
            x = recompute(block, x) if self.recomputes else block(x)
        return self.head(x)


@pytest.mark.parametrize("recomputes", [False, True])
@pytest.mark.parametrize("counts", [COUNTS["unequal"], COUNTS["empty"]])
def test_training_with_a_bucket_for_each_parameter(recomputes, counts):
    alone, batch = Net(False), ol.to_tensor(normal(sum(counts), 4))
    replica = ol.DataParallel(synchronised(Net(recomputes)), comm_buffer_size=0, last_comm_buffer_size=0)
    for _ in range(2):
        alone(batch).square().mean().backward()
        dist.scale_loss(replica(batch[own_rows(counts)]).square().mean(), weight=counts[RANK]).backward()
    assert_same_gradients(replica, alone, 1e-4)
    for ours, truth in zip(replica.parameters(), alone.parameters(), strict=True):
        assert_close(ours, truth)
    if RANK == 0:
        assert_close(replica.eval()(batch), alone.eval()(batch))


@pytest.mark.parametrize("dtype, offset, tolerance", [("float32", 1e4, 3e-3), ("bfloat16", 0, 2e-2)])
def test_far_from_zero_and_in_16_bits(dtype, offset, tolerance):
    batch = ol.to_tensor(normal(8 * SIZE, 3) + np.float32(offset)).astype(dtype)
    result, exact = nn.SyncBatchNorm(3)(batch[RANK::SIZE]), batch.astype("float64").numpy()
    assert result.dtype == batch.dtype
    assert_close(result.astype("float64"), ((exact - exact.mean(0)) / exact.std(0))[RANK::SIZE], tolerance)


def test_converting_keeps_the_parameters_and_takes_a_group():
    model, batch = nn.Sequential(nn.BatchNorm1D(2)), ol.to_tensor(normal(3 * SIZE, 2))
    weight, group = model[0].weight, dist.new_group(range(min(SIZE, 2)))
    assert nn.SyncBatchNorm.convert_sync_batchnorm(model, group=group) is model
    assert type(model[0]) is nn.SyncBatchNorm and model[0].weight is weight
    own = batch[3 * RANK : 3 * RANK + 3]
    truth = nn.BatchNorm1D(2)(batch[:6])[3 * RANK : 3 * RANK + 3] if RANK < 2 else nn.BatchNorm1D(2)(own)
    assert_close(copy.deepcopy(model)(own), truth, 1e-4)


@several_ranks
def test_a_rank_that_skips_it_is_reported():
    with pytest.raises(dist.CollectiveMismatch, match=r"SyncBatchNorm .*test_sync_batch_norm.py"):
        nn.SyncBatchNorm(2)(ol.ones([2, 2])) if RANK else dist.barrier()


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_recomputed_first_layer_that_an_empty_rank_never_replays(is_nested):
    counts, alone = COUNTS["empty"], nn.Sequential(nn.BatchNorm1D(4), nn.Tanh(), nn.BatchNorm1D(4))
    replica, batch = ol.DataParallel(synchronised(alone), find_unused_parameters=True), ol.to_tensor(normal(4, 4))
    first, bend, last = replica._layers

    def block(x):
        return bend(recompute(first, x) if is_nested else first(x))

    alone[1](alone[0](batch)).exp().mean().backward()
    alone(batch).exp().mean().backward()
    for forward in (block, lambda x: last(block(x))):
        dist.scale_loss(recompute(forward, batch[own_rows(counts)]).exp().mean(), weight=counts[RANK]).backward()
    assert_same_gradients(replica, alone, 1e-4)
