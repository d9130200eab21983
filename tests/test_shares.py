"""Dealing a sharded optimizer's state out to the ranks."""

import math

import numpy as np
import pytest

from oarlock.optimizer._shares import deal


@pytest.mark.parametrize("ranks", [2, 3, 7, 64])
@pytest.mark.parametrize("most_whole_axes", [0, 1, 3])
def test_each_number_has_one_owner_and_no_rank_is_a_unit_over_its_share(ranks, most_whole_axes):
    generator, shares = np.random.default_rng(ranks), []
    for batch in range(1, 20):
        shapes = [tuple(generator.integers(1, 9, generator.integers(4)).tolist()) for _ in range(batch % 6)]
        new = deal([(shape, min(len(shape), most_whole_axes)) for shape in shapes], shares, 0, ranks)
        assert sum(len(share.ranges) for share in new) <= len(new) + ranks
        shares += new
    loads = np.zeros(ranks)
    for share in shares:
        owners = np.zeros(share.shape)
        for rank in range(ranks):
            share.part(owners, rank)[...] += 1
            loads[rank] += share.part(owners, rank).size
        assert (owners == 1).all()
    assert loads.max() < math.ceil(loads.mean()) + max(math.prod(share.unit) for share in shares)
