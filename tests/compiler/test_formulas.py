"""Every op that a loop can take gives there what it gives alone, also at kinks and on special values."""

import numpy as np
import pytest

import oarlock as ol
from oarlock._compiler.steps import step_of
from oarlock.core.op import REGISTRY, Kind

from ..support import normal
from .support import check, compile_for, graph_of, names, run_compiled, run_eagerly

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 3, -3, 6, 2.5, 1e-30, -1e-30, 20, -90, 3e7, np.inf, -np.inf, np.nan]
X, Y = (each.ravel() for each in np.meshgrid(*[np.array([*SPECIAL, *normal(15)], "float32")] * 2))
MASK = X > Y


def fusible_calls():
    calls = {}
    for name, op in REGISTRY.items():
        for sample in op.samples if op.kind is Kind.ELEMENTWISE else ():
            kinds = [draw.kind for draw in sample.inputs]
            if kinds and set(kinds) <= {"float", "bool"} and "shape" not in sample.attrs:

                def call(x, y, mask, op=op, attrs=sample.attrs, kinds=kinds):
                    floats, masks = iter([x, y]), iter([mask, x > 1])
                    return op(*(next(floats if kind == "float" else masks) for kind in kinds), **attrs)

                if step_of(graph_of(call, [X, Y, MASK]).calls[-1]).formula is not None:
                    calls[name, repr(sample.attrs)] = call
    powers = {("pow", n): lambda x, _y, _mask, n=n: x**n for n in (-2, -1.5, -1, 0.5, 1, 1.5, 2, 4)}
    casts = {
        ("cast", 0): lambda x, _y, _mask: x.astype("bool"),
        ("cast", 1): lambda _x, _y, mask: mask.astype("float32"),
    }
    return calls | powers | casts


CALLS = fusible_calls()


def test_the_common_ops_have_formulas():
    common = "add divide scale exp log tanh sin sqrt rsqrt abs maximum clip where less_than gelu relu erf floor pow"
    assert set(common.split()) <= {name for name, _ in CALLS}


@pytest.mark.parametrize("part", range(3))
def test_formulas_agree_with_their_ops(part):
    """Many share a loop, which a common factor of 1 ties together."""
    labels = list(CALLS)[part::3]

    def function(one, mask, *inputs):
        pairs = zip(labels, inputs[::2], inputs[1::2])
        return [CALLS[label](x * one, y * one, mask) for label, x, y in pairs]

    def seeds_for(outputs):
        return [np.full(y.shape, 0.75, y.dtype) if y.dtype.kind == "f" else None for y in outputs]

    arrays = [np.ones_like(X), MASK, *[X, Y] * len(labels)]
    compiled = compile_for(function, *arrays, wanted=[False, False] + [True] * 2 * len(labels))
    found, expected = run_compiled(compiled, arrays, seeds_for), run_eagerly(function, arrays, seeds_for)
    assert sum(step.name.count(",") + 1 for step in compiled.forward_steps if "loop" in step.name) > 2 * len(labels)
    for k, label in enumerate(labels):
        for position in (k, len(labels) + 2 + 2 * k, len(labels) + 3 + 2 * k):
            if found[position] is None:
                assert not np.any(expected[position]), label
            else:
                actual, wanted = found[position].astype("float64"), expected[position].astype("float64")
                np.testing.assert_allclose(
                    actual, wanted, rtol=2e-6, atol=1e-37 if position == k else 2e-7, err_msg=label
                )
        is_zero = (expected[k] == 0) & (X != Y)  # Which of two equal zeros is the larger is NumPy's to choose.
        if "clip" not in label:
            assert (np.signbit(found[k]) == np.signbit(expected[k]))[is_zero].all(), label


def test_sines_are_accurate_for_any_angle():
    angles = np.concatenate([normal(1000) * scale for scale in (1, 1e2, 1e5, 1e7, 1e30)] + [np.arange(999) * np.pi / 2])
    angles = angles.astype("float32")
    outputs, _ = compile_for(lambda x: [x.sin(), x.cos()], angles, wanted=[False]).forward([angles])
    for found, function in zip(outputs, (np.sin, np.cos)):
        np.testing.assert_allclose(found, function(angles.astype("float64")), rtol=4e-7)


def test_a_product_is_rounded_before_it_is_added():
    x = normal(3000)
    compiled = check(lambda x, y: ol.sqrt(x * y - y * x).detach(), x, x + 1, seeds_for=lambda _: [None])
    assert names(compiled.forward_steps) == ["loop(multiply, multiply, subtract, sqrt)"]
    assert not compiled.forward([x, x + 1])[0][0].any()
