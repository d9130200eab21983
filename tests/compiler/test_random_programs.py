"""Random programs, compiled against eager, in value and gradient. OARLOCK_TEST_PROGRAMS=500 tries more."""

import itertools
import math
import os

import numpy as np
import pytest

import oarlock as ol

from ..support import reference_kernels
from .programs import random_program
from .support import assert_same, check, least_work, run_eagerly, seeds_for

COUNT = int(os.environ.get("OARLOCK_TEST_PROGRAMS", "10"))


def only_the_first(outputs):
    return seeds_for(outputs[:1]) + [None] * (len(outputs) - 1)


def check_program(seed):
    program, arrays = random_program(seed)
    compiled = check(program, *arrays, tolerance=2e-4, seeds_for=seeds_for if seed % 3 else only_the_first)
    outputs, _ = compiled.forward(arrays)
    for position, output in enumerate(outputs):
        assert output.flags.writeable
        assert not any(np.shares_memory(output, other) for other in itertools.chain(arrays, outputs[:position]))


@pytest.mark.parametrize("seed", range(COUNT))
def test_with_loops(seed):
    with least_work(1):
        check_program(seed)


def test_without_loops():
    with least_work(math.inf):
        for seed in range(1000, 1000 + 10 * COUNT):
            check_program(seed)


def check_traced(seed, dtype=None, tolerance=2e-4):
    program, arrays = random_program(seed, writes=True)
    arrays = arrays if dtype is None else [array.astype(dtype) for array in arrays]
    traced = ol.jit.to_static(program, full_graph=True)
    assert_same(run_eagerly(traced, arrays), run_eagerly(program, arrays), tolerance)
    assert traced.get_traced_count() == 1


@pytest.mark.parametrize("seed", range(3000, 3000 + COUNT // 2))
def test_traced_with_writes_and_loops(seed):
    check_traced(seed)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float16", 2e-2)])
def test_traced_with_writes_in_other_dtypes(dtype, tolerance):
    for seed in range(4000, 4000 + 3 * COUNT):
        check_traced(seed, dtype, tolerance)


def test_on_the_references():
    with reference_kernels():
        for seed in range(2000, 2000 + 3 * COUNT):
            check_program(seed)
