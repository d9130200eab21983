"""Inputs for the comparisons, and running one case on one framework."""

import numpy as np


def normal(*shape, seed=0, dtype="float32"):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def uniform(low, high, *shape, seed=0, dtype="float32"):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(low, high, shape), dtype)


def integers(low, high, *shape, seed=0, dtype="int64"):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape), dtype)


def mask(*shape, seed=0):
    return np.asarray(uniform(0, 1, *shape, seed=seed) < 0.5)


def fill(layer):
    """Give a layer weights that depend on their shapes and order alone, and return it."""
    for seed, (key, tensor) in enumerate(layer.named_parameters()):
        shape, dtype = tuple(tensor.shape), dtype_name(tensor)
        if len(shape) > 1:
            values = normal(*shape, seed=seed) * (max(shape[0], np.prod(shape[1:])) ** -0.5 * 1.4)
        elif key.endswith(("_variance", "weight", "scale")):
            values = uniform(0.5, 1.5, *shape, seed=seed)
        else:
            values = normal(*shape, seed=seed) * 0.1
        tensor.set_value(np.asarray(values, dtype))
    return layer


def dtype_name(tensor):
    return str(tensor.dtype).removeprefix("paddle.")


def _leaves(fw, value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(fw, item, f"{path}[{key!r}]")
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _leaves(fw, item, f"{path}[{position}]")
    else:
        yield path, value


def _plain(fw, value):
    """A (description, array) pair. The description must match exactly, and the array nearly."""
    if isinstance(value, fw.Tensor):
        name = dtype_name(value)
        array = (value.detach().astype("float32") if name == "bfloat16" else value).numpy()
        return f"{name}{list(value.shape)}", array
    if isinstance(value, np.ndarray):
        return f"array of {value.dtype}{list(value.shape)}", value
    if isinstance(value, float | np.floating):
        return "float", np.float64(value)
    return repr(value.item() if isinstance(value, np.generic) else value), np.zeros(0)


def outcome(fw, function, arrays, grad):
    """{label: (description, array)} for what `function(fw, *tensors)` returns, and for the gradients of that.

    Float arrays become tensors that want a gradient. A Layer among the results stands for its state's keys and
    its parameters' gradients.
    """
    inputs = [fw.to_tensor(a, stop_gradient=not (grad and a.dtype.kind == "f")) for a in map(np.asarray, arrays)]
    results = dict(_leaves(fw, function(fw, *inputs), "result"))
    layers = {path: results.pop(path) for path in list(results) if isinstance(results[path], fw.nn.Layer)}
    found = {path: _plain(fw, value) for path, value in results.items()}
    watched = {f"input {k}": tensor for k, tensor in enumerate(inputs) if not tensor.stop_gradient}
    for path, layer in layers.items():
        found[f"keys of {path}"] = _plain(fw, str([(key, list(t.shape)) for key, t in layer.state_dict().items()]))
        watched |= {f"{path}.{key}": p for key, p in layer.named_parameters() if not p.stop_gradient}
    tensors = [v for v in results.values() if isinstance(v, fw.Tensor) and "float" in dtype_name(v)]
    terms = [
        (t * fw.to_tensor(normal(*t.shape, seed=90 + k), place=t.place).astype(t.dtype)).astype("float64").sum()
        for k, t in enumerate(tensors)
        if not t.stop_gradient
    ]
    if grad and terms:
        sum(terms[1:], terms[0]).backward()
    for path, tensor in watched.items() if grad else ():
        gradient = fw.zeros_like(tensor) if tensor.grad is None else tensor.grad
        found[f"gradient of {path}"] = _plain(fw, gradient)
    return found


def assert_same(ours, theirs, tol):
    assert {label: text for label, (text, _) in ours.items()} == {label: text for label, (text, _) in theirs.items()}
    for label, (_, expected) in theirs.items():
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(ours[label][1], expected, label)
            continue
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(ours[label][1], expected, rtol=tol, atol=tol * float(largest), err_msg=label)
