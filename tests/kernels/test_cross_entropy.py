"""The cross-entropy kernels against their references."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.kernels import cross_entropy as kernels

from ..support import normal
from .support import check_against_reference


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("rows, classes", [(1, 1), (32, 10), (700, 64), (5, 1001), (3, 50_000)])
def test_any_number_of_classes(rows, classes, reduction):
    labels = np.random.default_rng(0).integers(classes, size=rows)
    labels[1::4], labels[0] = -100, classes - 1
    for spread in (1, 30, 1e4):
        logits = normal(rows, classes) * spread
        check_against_reference(lambda *both: F.cross_entropy(*both, reduction=reduction), logits, labels)
    loss = kernels.cross_entropy(logits, labels, ignore_index=-100, reduction=reduction)
    assert kernels.cross_entropy_gradient(None, loss, logits, labels, -100, reduction).shape == logits.shape


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_strided_logits_labels_and_gradients(dtype):
    def loss(logits, labels):
        return F.cross_entropy(logits[::-1], labels[::2], reduction="none").sum()

    check_against_reference(loss, normal(21, 6, dtype=dtype).T, np.arange(12))


def test_nan_and_infinity_give_the_reference_result():
    values = np.float32([[0, -np.inf, 1], [np.nan, 0, 1], [0, np.nan, 1], [np.inf, 0, 1], [-np.inf] * 3, [np.nan] * 3])
    labels = np.array([0, 1, 2, 1, 0, -100])
    check_against_reference(lambda *both: F.cross_entropy(*both, reduction="none"), values, labels)


@pytest.mark.parametrize("label", [-1, 3, 1 << 40])
def test_a_label_out_of_range_raises(label):
    with pytest.raises(ValueError, match=f"label {label} is not one of the 3 classes"):
        F.cross_entropy(ol.ones([2, 3]), ol.to_tensor([0, label]))
