"""Comparison helpers and plain NumPy reference formulas."""

import math

import numpy as np


def rand(*shape, seed=0):
    return np.asarray(np.random.RandomState(seed).standard_normal(shape), "float32")


def leaf(fw, values):
    """A float32 tensor that wants a gradient."""
    return fw.to_tensor(np.asarray(values, "float32"), stop_gradient=False)


def const(fw, values, dtype="float32"):
    return fw.to_tensor(np.asarray(values, dtype))


def ints(fw, values):
    return const(fw, values, "int64")


def close(actual, expected, tol=1e-4):
    """Equal shapes (no broadcasting) and nearly equal values."""
    assert actual is not None
    actual = np.asarray(actual.numpy() if hasattr(actual, "numpy") else actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tol, atol=tol / 5)


def numeric_grad(f, array, step=1e-6):
    """Central differences of the scalar f() with respect to a float64 array it reads."""
    grad = np.zeros_like(array)
    for i in np.ndindex(array.shape):
        kept = array[i]
        array[i] = kept + step
        high = f()
        array[i] = kept - step
        grad[i] = (high - f()) / (2 * step)
        array[i] = kept
    return grad


def fill(layer, seed=100):
    """Give every trainable parameter seeded values; returns {name: float64 copy}."""
    values = {}
    for i, (name, p) in enumerate(layer.named_parameters()):
        if not p.stop_gradient:
            value = rand(*p.shape, seed=seed + i) * np.float32(0.5)
            p.set_value(value)
            values[name] = value.astype("float64")
    return values


def _compare(fw, out, reference, pairs):
    expected = reference()
    close(out, expected)
    weights = rand(*np.shape(expected), seed=99)
    (out * fw.to_tensor(weights)).sum().backward()
    for tensor, array in pairs:
        close(tensor.grad, numeric_grad(lambda: (reference() * weights).sum(), array), 5e-4)


def check(fw, op, ref, *arrays):
    """op(*tensors) matches ref(*arrays) in value and in every input's gradient."""
    xs = [leaf(fw, a) for a in arrays]
    wide = [np.array(a, "float64") for a in arrays]
    _compare(fw, op(*xs), lambda: ref(*wide), zip(xs, wide))


def check_layer(fw, layer, ref, *arrays, call=None):
    """Like check, with ref(parameters, *arrays), and parameter gradients too."""
    p = fill(layer)
    xs = [leaf(fw, a) for a in arrays]
    wide = [np.array(a, "float64") for a in arrays]
    pairs = [*zip(xs, wide), *((t, p[n]) for n, t in layer.named_parameters() if n in p)]
    _compare(fw, (layer if call is None else call)(*xs), lambda: ref(p, *wide), pairs)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def dense(p, name, x):
    return x @ p[name + ".weight"] + p[name + ".bias"]
