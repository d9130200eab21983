"""Dropout's kernels draw the very bits of NumPy's Philox."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.core.random import replica_stream
from oarlock.kernels import dropout as kernels

from ..support import normal
from .support import check_against_reference, on_threads


@pytest.mark.parametrize("drop", [1e-9, 0.1, 0.5, 0.999, 1])
def test_masks_are_numpys_draws_and_each_takes_whole_counters(drop):
    ol.seed(2**63 + 5)
    stream = np.random.Generator(np.random.Philox(key=2**63 + 5))
    replica_stream().random(3, "float32"), stream.random(8, "float32")
    for count in (1, 8, 13, 100_003):
        with on_threads(3):
            kept = F.dropout(ol.ones([count]), drop).numpy() != 0
        assert np.array_equal(kept, stream.random(count + -count % 8, "float32")[:count] >= drop)


@pytest.mark.parametrize("axis", [None, (0, 1), 3])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_any_layout_gets_the_same_mask_and_a_dropped_nan_is_zero(axis, order):
    def dropped(x):
        ol.seed(1)
        return F.dropout(x, 0.3, axis)

    x = normal(3, 17, 19, 37).transpose(order)
    x[0, :5], x[1, :5] = np.nan, np.inf
    check_against_reference(dropped, x, tolerance=0)


def test_a_mask_is_one_bit_for_each_value():
    bits = kernels.keep_mask(count=100, drop=0.5)
    kept = kernels.dropout(np.ones(799, "float32"), bits, shape=(799,), scale=1.0)
    assert bits.nbytes == 100 and np.array_equal(kept, np.unpackbits(bits, bitorder="little")[:799])
