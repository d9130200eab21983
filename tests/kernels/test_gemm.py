"""Matrix products on any shape, layout and number of threads."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.kernels import gemm

from ..support import assert_close, normal
from .support import check_against_reference, fenced, on_threads

lengths = st.sampled_from([0, 1, 2, 5, 6, 7, 8, 15, 16, 17, 33, 49, 63, 64, 65, 128, 130, 257, 530])
LAYOUTS = {
    "rows": fenced,
    "columns": lambda matrix: fenced(np.asfortranarray(matrix)),
    "gaps": lambda matrix: fenced(matrix.repeat(2, 1))[:, 1::2],
    "reversed": lambda matrix: fenced(matrix[::-1].copy())[::-1],
    "repeated": lambda matrix: np.broadcast_to(matrix[:1], matrix.shape),
}
layouts = st.sampled_from([*LAYOUTS, "rows", "columns"])


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(lengths, lengths, lengths, layouts, layouts, st.sampled_from(["fresh", "into", "bias", "adds"]))
def test_a_product_of_any_shape(rows, terms, columns, left, right, form):
    a, b = LAYOUTS[left](normal(rows, terms)), LAYOUTS[right](normal(terms, columns, seed=1))
    bias = fenced(normal(columns, seed=2)) if form == "bias" else None
    results = []
    for threads in (1, 5):
        frame = np.full((rows + 2, columns + 2), 7, np.float32)
        with on_threads(threads):
            results.append(gemm.product(a, b, bias, None if form == "fresh" else frame[1:-1, 1:-1], form == "adds"))
        assert (frame[[0, -1]] == 7).all() and (frame[:, [0, -1]] == 7).all()
    assert_close(results[0], a.astype("float64") @ b + {"bias": bias, "adds": 7}.get(form, 0), 2e-4)
    assert np.array_equal(*results)


@pytest.mark.parametrize(
    "leading, inputs, outputs", [((64,), 300, 270), ((3,), 300, 250), ((7, 29), 70, 130), ((2, 9), 33, 10), ((), 5, 3)]
)
def test_a_linear_layer(leading, inputs, outputs):
    arrays = normal(*leading, inputs), normal(inputs, outputs, seed=1), normal(outputs, seed=2)
    check_against_reference(F.linear, *arrays, tolerance=2e-4)
    check_against_reference(F.linear, *map(np.asfortranarray, arrays[:2]), tolerance=2e-4)


@pytest.mark.parametrize("stacks", [((), ()), ((3,), ()), ((), (3,)), ((2, 3), (2, 3)), ((2, 1, 2), (3, 1))])
@pytest.mark.parametrize("flips", [(False, False), (True, False), (False, True), (True, True)])
def test_matmul(stacks, flips):
    shapes = [shape[::-1] if flip else shape for shape, flip in zip([(70, 90), (90, 67)], flips)]
    x, y = (normal(*stack, *shape, seed=len(stack)) for stack, shape in zip(stacks, shapes))
    check_against_reference(lambda x, y: ol.matmul(x, y, *flips), x, y, tolerance=2e-4)


@pytest.mark.parametrize("size", [7, 150])
def test_nan_and_infinity_stay_in_their_rows_and_columns(size):
    x, weight = normal(size, size), normal(size, size, seed=1)
    x[-1, 0], weight[2, -1] = np.nan, np.inf
    check_against_reference(F.linear, x, weight, tolerance=2e-4)


def test_the_bias_gradient_of_a_million_rows():
    layer = ol.nn.Linear(1, 3)
    layer(ol.zeros([1_000_000, 1])).backward(ol.full([1_000_000, 3], 0.1))
    assert_close(layer.bias.grad, [100_000] * 3, 1e-6)


def test_few_rows_with_a_weight_beyond_the_cache():
    check_against_reference(F.linear, normal(3, 1601), normal(1601, 2001) / 40, normal(2001), tolerance=1e-4)
