"""Memory is reused within a run, and never leaks from one run into another."""

import concurrent.futures
import tracemalloc

import numpy as np
import pytest

from oarlock.core.tensor import wrap
from oarlock.nn import functional as F

from ..support import normal
from .support import assert_same, compile_for, run_compiled, run_eagerly, seeds_for


def network(x, weight):
    for _ in range(4):
        x = (F.linear(x, weight) + x).tanh()
    return x


def arguments(rows, seed=0):
    return [normal(rows, 64, seed=seed), normal(64, 64) / 8]


def gradients_of(compiled, outputs, saved, retain=True):
    found = dict(compiled.backward(saved, seeds_for(outputs), [None, None], retain))
    return [found[0], found[1]]


@pytest.mark.parametrize("rows", [40, 400])
def test_runs_overlap_and_backward_repeats(rows):
    compiled = compile_for(network, *arguments(rows))
    runs = [compiled.forward(arguments(rows, seed)) for seed in range(3)]
    for seed in (1, 0, 1):
        outputs, saved = runs[seed]
        found = [*outputs, *gradients_of(compiled, outputs, saved)]
        assert_same(found, run_eagerly(network, arguments(rows, seed)))
        for gradient in found[1:]:
            gradient.fill(np.nan)


@pytest.mark.parametrize("rows", [40, 400])
def test_python_threads_share_a_program(rows):
    compiled = compile_for(network, *arguments(rows))
    alone = [run_compiled(compiled, arguments(rows, seed)) for seed in range(24)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for seed, found in enumerate(pool.map(lambda seed: run_compiled(compiled, arguments(rows, seed)), range(24))):
            assert_same(found, alone[seed], tolerance=0)


def test_backward_reads_no_input_or_output_that_eager_code_would_not():
    def function(x, shift):
        return [(x + shift).exp() * 2, (x + shift).exp()]

    arrays = [normal(50, 60), normal(60)]
    compiled = compile_for(function, *arrays)
    expected = run_eagerly(function, arrays)[2:]
    assert set(compiled.reads) <= {compiled._graph.outputs[1]}
    outputs, saved = compiled.forward(arrays)
    for array in (*arrays, outputs[0]):
        array.fill(np.nan)
    assert_same(gradients_of(compiled, outputs, saved), expected)


def peak_bytes(action):
    action()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_peak_is_below_that_of_eager_code():
    arrays, seed = arguments(8000), normal(8000, 64)
    compiled = compile_for(network, *arrays, wanted=[False, True])

    def eagerly():
        weight = wrap(arrays[1])
        weight.stop_gradient = False
        network(wrap(arrays[0]), weight).backward(wrap(seed))

    def with_the_compiler():
        list(compiled.backward(compiled.forward(arrays)[1], [seed], [None, None], retain=False))

    assert peak_bytes(with_the_compiler) < peak_bytes(eagerly)


def test_a_loop_writes_over_an_input_that_dies_in_it():
    x = normal(500_000)
    compiled = compile_for(lambda x: (x.cumsum() + x).tanh(), x, wanted=[False])
    alone = compile_for(lambda x: x.cumsum(), x, wanted=[False])
    assert peak_bytes(lambda: compiled.forward([x])) < peak_bytes(lambda: alone.forward([x])) + x.nbytes / 2
