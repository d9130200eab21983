"""Paddle's bucket assignment."""

import pytest

from oarlock.distributed._bucket_plan import assign_buckets, cut_into_parts

MIXED = [("float32", 100), ("float64", 200)] * 3
MB = 2**20


def floats(*sizes):
    return [("float32", size) for size in sizes]


@pytest.mark.parametrize(
    "tensors, limits, sparse, expected",
    [
        (floats(*[100] * 6), [100, 300], (), [[0], [1, 2, 3], [4, 5]]),
        (floats(40, 40, 40, 400, 40), [100, 200], (), [[0, 1, 2], [3], [4]]),
        (MIXED, [400], (), [[0, 2, 4], [1, 3], [5]]),
        (MIXED, [100, 400], (), [[0], [1], [2, 4], [3, 5]]),
        (floats(100, 100, 100, 100), [1000], {1}, [[0, 2, 3], [1]]),
        (floats(784 * 512 * 4, 2048, MB, 2048, 20480, 40), [MB, 25 * MB], (), [[0], [1, 2, 3, 4, 5]]),
    ],
)
def test_the_buckets_that_paddle_makes(tensors, limits, sparse, expected):
    assert assign_buckets(tensors, limits, sparse) == expected


@pytest.mark.parametrize(
    "sizes, expected",
    [
        ([100] * 5, [[0, 1, 2, 3, 4]]),
        ([40, MB, 40, MB // 8, MB // 8, 40], [[3, 4, 5], [1, 2], [0]]),
        ([MB] * 32, [[index, index + 1] for index in range(30, -1, -2)]),
        ([0, 0], [[0, 1]]),
    ],
)
def test_a_bucket_crosses_a_network_in_a_few_parts_that_are_not_small(sizes, expected):
    assert cut_into_parts([range(len(sizes))], [("float32", size) for size in sizes]) == expected


def test_a_small_remainder_travels_with_the_next_bucket_of_its_dtype():
    weight, bias = 2**20, 2**10
    tensors = [("float32", size) for size in (weight, bias, weight, bias, weight, bias)]
    assert cut_into_parts([[3, 4, 5], [1, 2], [0]], tensors) == [[4, 5], [2, 3], [0, 1]]
    assert cut_into_parts([[5], [3, 4], [1], [0]], tensors) == [[5], [4], [1, 3], [0]]
    tensors[0] = ("float16", weight)
    assert cut_into_parts([[1, 2], [0]], tensors) == [[2], [1], [0]]
