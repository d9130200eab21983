"""Record a function as a Graph, and compare what the compiler makes of it with eager code."""

import contextlib

import numpy as np

import oarlock as ol
from oarlock._compiler import Compiled, fusion
from oarlock.core.ir import Call, Graph, Value
from oarlock.core.mode import changed_mode
from oarlock.core.place import CPU
from oarlock.core.tensor import wrap

from ..kernels.support import fenced, on_threads
from ..support import normal


def listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def graph_of(function, arrays):
    inputs, constants, calls = [Value(wrap(array)._spec(), CPU) for array in arrays], {}, []

    def value_of(tensor):
        if isinstance(tensor._data, Value):
            return tensor._data
        constants[value := Value(tensor._spec(), CPU)] = tensor._data
        return value

    def record(op, tensors, attrs):
        specs = op.result_specs([tensor._spec() for tensor in tensors], attrs)
        outputs = [Value(spec, CPU) for spec in (specs if isinstance(specs, list) else [specs])]
        calls.append(Call(op, tuple(map(value_of, tensors)), dict(attrs), tuple(outputs)))
        return outputs if isinstance(specs, list) else outputs[0]

    with changed_mode(recorder=record):
        outputs = list(map(value_of, listed(function(*map(wrap, inputs)))))
    return Graph(inputs, constants, calls, outputs)


def compile_for(function, *arrays, wanted=None):
    wanted = [array.dtype.kind == "f" for array in arrays] if wanted is None else wanted
    return Compiled(graph_of(function, arrays), wanted)


def seeds_for(outputs):
    return [normal(*y.shape, seed=k, dtype=y.dtype) if y.dtype.kind == "f" else None for k, y in enumerate(outputs)]


def run_eagerly(function, arrays, seeds_for=seeds_for):
    ol.seed(5)
    on_host = ol.get_device() == "cpu"  # There the arrays keep their layouts.
    inputs = [wrap(array) if on_host else ol.to_tensor(array) for array in arrays]
    for tensor in inputs:
        tensor.stop_gradient = False
    outputs = listed(function(*inputs))
    pairs = [(y, ol.to_tensor(seed)) for y, seed in zip(outputs, seeds_for(outputs)) if seed is not None]
    ol.autograd.backward([y for y, _ in pairs], [seed for _, seed in pairs])
    return [y.numpy() for y in outputs] + [x.gradient() for x in inputs]


def run_compiled(compiled, arrays, seeds_for=seeds_for):
    ol.seed(5)
    outputs, saved = compiled.forward(arrays)
    gradients, into = [None] * len(arrays), [np.full(array.shape, 1, array.dtype) for array in arrays]
    with np.errstate(all="ignore"), ol.no_grad():
        for position, gradient in compiled.backward(saved, seeds_for(outputs), into, retain=False):
            gradients[position] = None if gradient is None else gradient.copy()
            into[position][...] = 1  # As a reducer would overwrite it.
    return outputs + gradients


def assert_same(found, expected, tolerance=1e-5):
    for actual, wanted in zip(found, expected, strict=True):
        if actual is None or wanted is None:
            assert not np.any(wanted if actual is None else actual)
            continue
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        actual, wanted = actual.astype("float64"), wanted.astype("float64")
        scale = np.abs(wanted[np.isfinite(wanted)]).mean() if np.isfinite(wanted).any() else 0
        np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance * min(max(scale, 1), 1e3))


def check(function, *arrays, tolerance=1e-5, seeds_for=seeds_for):
    """It agrees with eager code, stays within its inputs and leaves them alone, and gives one result on any threads."""
    compiled, copies = compile_for(function, *arrays), list(map(fenced, arrays))
    with on_threads(1):
        alone = run_compiled(compiled, copies, seeds_for)
    with on_threads(3):
        shared = run_compiled(compiled, copies, seeds_for)
    assert_same(alone, run_eagerly(function, arrays, seeds_for), tolerance)
    for first, second in zip([*alone, *copies], [*shared, *arrays], strict=True):
        np.testing.assert_array_equal(first, second)
    return compiled


def names(steps):
    """Each with a + in front if it is an epilogue."""
    return ["+" * step.is_epilogue + step.name for step in steps if step.delivers is None]


@contextlib.contextmanager
def least_work(elements):
    outer, fusion.LEAST_WORK = fusion.LEAST_WORK, elements
    try:
        yield
    finally:
        fusion.LEAST_WORK = outer
