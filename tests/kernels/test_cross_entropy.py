"""The cross-entropy kernels against their references."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F

from ..support import assert_close, leaf, normal, reference_kernels


def both_ways(function, *arrays):
    """The value and the gradients, from the kernels and from the references."""

    def results():
        inputs = [leaf(array, array.dtype) for array in arrays]
        output = function(*inputs)
        output.backward(ol.to_tensor(normal(*output.shape, seed=9)))
        return [output, *(tensor.grad for tensor in inputs)]

    with reference_kernels():
        expected = results()
    return zip(results(), expected, strict=True)


@pytest.mark.parametrize("dtype, tolerance", [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("spread", [1, 30, 1e4])
def test_cross_entropy_over_many_classes(dtype, tolerance, spread):
    labels = ol.to_tensor([0, 1000, -100, 17, 512])
    logits = normal(5, 1001, dtype=dtype) * spread
    for actual, expected in both_ways(lambda z: F.cross_entropy(z, labels, reduction="none"), logits):
        assert_close(actual, expected, tolerance)


def test_nan_and_infinity_give_the_reference_result():
    values = np.float32([[0, -np.inf, 1], [np.nan, 0, 1], [0, np.nan, 1], [np.inf, 0, 1], [-np.inf] * 3, [np.nan] * 3])
    labels = ol.to_tensor([0, 1, 2, 1, 0, -100])
    for function in (F.relu, ol.erf, lambda z: F.cross_entropy(z, labels, reduction="none")):
        for actual, expected in both_ways(function, values):
            assert_close(actual, expected)
