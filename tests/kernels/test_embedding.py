"""The embedding kernels against their references."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.kernels import embedding as kernels

from ..support import normal
from .support import check_against_reference


@pytest.mark.parametrize("padding", [None, 0])
@pytest.mark.parametrize("height, width, shape", [(1, 1, ()), (7, 3, (5000,)), (1001, 37, (9, 70)), (50, 256, (4, 33))])
def test_lookup_and_gradient(height, width, shape, padding):
    ids = np.array(np.random.default_rng(0).integers(height, size=shape))
    for frequency in (False, True):
        check_against_reference(
            lambda table, ids, by=frequency: F.embedding(ids.T, table, padding, scale_grad_by_freq=by),
            normal(height, width),
            ids,
        )
    assert kernels.embedding(normal(height, width), ids, padding=padding).shape == (*shape, width)


def test_the_gradient_overwrites_the_offered_array():
    into, dy = np.full((4, 2), np.nan, "float32"), np.broadcast_to(np.float32(1), (4, 2))
    assert kernels.embedding_gradient(into, dy, np.array([3, 0, 3, 1]), (4, 2), 1, False) is into
    assert into.tolist() == [[1, 1], [0, 0], [0, 0], [2, 2]]


@pytest.mark.parametrize("bad", [-1, -2, 4, 1 << 40])
def test_an_id_out_of_range_raises(bad):
    with pytest.raises(ValueError, match=f"id {bad} is not one of the table's 4 rows"):
        F.embedding(ol.to_tensor([0, bad]), ol.ones([4, 3]))


def test_an_id_that_left_the_range_after_forward_raises():
    ids, table = np.array([0, 1]), ol.to_tensor(normal(4, 3), stop_gradient=False)
    rows = F.embedding(ol.from_dlpack(ids), table)
    ids[1] = 4
    with pytest.raises(IndexError, match="out of bounds"):
        rows.sum().backward()
