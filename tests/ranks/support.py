"""One process on the whole batch is the truth that these tests compare with."""

import pytest

import oarlock as ol
import oarlock.distributed as dist

from ..support import assert_close, normal

RANK, SIZE = dist.get_rank(), dist.get_world_size()
several_ranks = pytest.mark.skipif(SIZE < 2, reason="needs several ranks")


def rows(rank, width, seed=0, count=3):
    """The rows of a rank, in the default dtype."""
    return ol.to_tensor(normal(count, width, seed=1000 * seed + rank), ol.get_default_dtype())


def whole_batch(width, seed=0):
    return ol.concat([rows(rank, width, seed) for rank in range(SIZE)])


def assert_same_bits(tensors):
    gathered = []
    dist.all_gather_object(gathered, [None if tensor is None else tensor.numpy().tobytes() for tensor in tensors])
    assert all(each == gathered[0] for each in gathered)


def assert_same_gradients(replica, alone, tolerance=1e-5):
    assert_same_bits([parameter.grad for parameter in replica.parameters()])
    for (path, ours), truth in zip(replica.named_parameters(), alone.parameters(), strict=True):
        assert (ours.grad is None) == (truth.grad is None), path
        if truth.grad is not None:
            assert_close(ours.grad, truth.grad, tolerance)


def assert_same_weights(replica, alone, tolerance=1e-5):
    assert_same_bits(replica.parameters())
    for ours, truth in zip(replica.parameters(), alone.parameters(), strict=True):
        assert_close(ours, truth, tolerance)


def mean_loss(model, ranks, seed=0, width=4):
    """Over the rows of `ranks`."""
    return model(ol.concat([rows(rank, width, seed) for rank in ranks])).square().mean()
