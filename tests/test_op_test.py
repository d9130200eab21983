"""OpTest and define_op, as a user meets them."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.testing import OpTest
from oarlock.utils import define_op

from .support import assert_close, leaf, normal


@define_op
def soft_clip(xp, x, *, limit=1.0):
    return limit * xp.tanh(x / limit)


@soft_clip.gradient("x")
def _(dy, out, limit):
    return dy * (1 - (out / limit) ** 2)


class TestSoftClip(OpTest):
    def setUp(self):
        self.op_type = "soft_clip"
        self.inputs, self.attrs = {"X": normal(3, 4)}, {"limit": 2.0}
        self.outputs = {"Out": 2 * np.tanh(self.inputs["X"] / 2)}

    def test_output(self):
        self.check_output()
        assert_close(self.calc_output(ol.CPUPlace())[0], self.outputs["Out"])

    def test_grad(self):
        self.check_grad(["X"], "Out")


def case(op_type, inputs, outputs, **attrs):
    test = OpTest()
    test.op_type, test.inputs, test.attrs, test.outputs = op_type, inputs, attrs, outputs
    return test


X, Y, ROW = normal(2, 3), normal(2, 3, seed=1), normal(2, seed=2)
ORDER = np.argsort(-X)[:, :2]


@pytest.mark.parametrize(
    "test, checked",
    [
        (case("elementwise_sub", {"Y": Y, "X": X}, {"Out": X - Y}), ["X", "Y"]),
        (case("elementwise_add", {"X": X, "Y": ROW}, {"Out": X + ROW[:, None]}, axis=0), ["Y"]),
        (case("elementwise_sub", {"Y": ROW, "X": X}, {"Out": X - ROW[:, None]}, axis=0), ["Y"]),
        (case("sum", {"X": [("a", X), ("b", Y)]}, {"Out": X + Y}), ["a"]),
        (case(lambda x: x.astype("float32") * 2, {"X": X}, {"Out": X * 2}), ["X"]),
        (case("matmul_v2", {"X": X, "Y": Y}, {"Out": X @ Y.T}, trans_x=False, trans_y=True), ["X", "Y"]),
        (case("reduce_sum", {"X": X}, {"Out": X.sum(1, keepdims=True)}, dim=[1], keep_dim=True), ["X"]),
        (case("softmax", {"X": X}, {"Out": np.exp(X) / np.exp(X).sum(0)}, axis=0), "X"),
        (case("concat", {"X": [("a", X), ("b", Y)]}, {"Out": np.hstack([X, Y])}, axis=1), ["b"]),
        (case("split", {"X": X}, {"Out": [("p", X[:1]), ("q", X[1:])]}, num_or_sections=2), ["X"]),
        (case("topk", {"X": X}, {"Out": np.take_along_axis(X, ORDER, 1), "Indices": ORDER}, k=2), ["X"]),
        (case(lambda x: x.sin(), {"X": X.astype("float64")}, {"Out": np.sin(X)}), ["X"]),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_built_in_ops_under_paddle_s_names(test, checked):
    test.check_output_with_place(ol.CPUPlace(), 1e-6)
    test.check_grad_with_place(ol.CPUPlace(), checked, "Out", 1e-3)


def test_wrong_outputs_fail_unless_they_are_left_out():
    test = case("topk", {"X": X}, {"Out": np.take_along_axis(X, ORDER, 1), "Indices": ORDER + 1}, k=2)
    with pytest.raises(AssertionError, match="output Indices"):
        test.check_output()
    test.check_output(no_check_set=["Indices"])
    with pytest.raises(AssertionError, match=r"shape \[\], not \[1\]"):
        case("mean", {"X": X}, {"Out": X.mean().reshape(1)}).check_output()
    with pytest.raises(AssertionError, match="dtype int64, not float32"):
        case("argmax", {"X": X}, {"Out": np.float32(X.argmax())}).check_output()
    with pytest.raises(AssertionError):
        case("abs", {"X": np.int64(2**60)}, {"Out": np.int64(2**60 + 1)}).check_output()
    with pytest.raises(ValueError, match="no output to check"):
        case("abs", {"X": X}, {}).check_output()


def test_given_gradients_are_those_of_the_mean():
    test = case("square", {"X": X}, {"Out": X * X})
    test.check_grad(["X"], "Out", user_defined_grads=[2 * X / X.size])
    with pytest.raises(AssertionError):
        test.check_grad(["X"], "Out", user_defined_grads=[2 * X])


def test_a_rule_may_change_its_gradient_in_place_and_must_return_one_that_fits():
    doubled, x, other = define_op(lambda xp, x: 2 * x), leaf([1, 1]), leaf([1, 1])
    doubled.gradient("x")(lambda dy: dy.scale_(2))
    (other * 1 + doubled(x)).sum().backward()
    assert (x.grad.tolist(), other.grad.tolist()) == ([2, 2], [1, 1])
    for rule, complaint in ((lambda dy: dy.numpy(), "must be a tensor"), (lambda dy: dy[:1], r"gave the shape \[1\]")):
        doubled.gradient("x")(rule)
        with pytest.raises((TypeError, ValueError), match=complaint):
            doubled(x).sum().backward()


@pytest.mark.parametrize("rule", [lambda dy, x: dy * x * 2.02, lambda dy, x: dy * x.flip(0) * 2, lambda dy: None])
def test_a_wrong_gradient_fails(rule):
    wrong = define_op(lambda xp, x: x * x)
    wrong.gradient("x")(rule)
    with pytest.raises(AssertionError, match=r"gradient for X on Place\(cpu\) is .* where finite differences give"):
        case(wrong, {"X": X}, {"Out": X * X}).check_grad(["X"], "Out")


def test_an_input_without_a_rule_raises_unless_it_is_constant():
    @define_op
    def times(xp, x, y):
        return x * y

    times.gradient("x")(lambda dy, y: dy * y)
    case("times", {"X": X, "Y": Y}, {"Out": X * Y}).check_grad(["X"], "Out", no_grad_set={"Y"})
    with pytest.raises(NotImplementedError, match=r'@times.gradient\("y"\)'):
        times(leaf(X), leaf(Y)).sum().backward()


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="no op 'nothing'"):
        case("nothing", {"X": X}, {"Out": X}).check_output()
    with pytest.raises(ValueError, match=r"inputs_to_check names \['x'\], but there are only \['X'\]"):
        case("exp", {"X": X}, {"Out": X}).check_grad(["x"], "Out")
    with pytest.raises(TypeError, match="can take x, x_shape, limit, out, but not y"):
        soft_clip.gradient("x")(lambda dy, y: dy)
    with pytest.raises(TypeError, match="first parameter is its array library"):
        define_op(lambda x: x)


def test_a_custom_op_has_defaults_higher_derivatives_and_16_bits():
    x = leaf([0.5])
    (slope,) = ol.grad(soft_clip(x), x, create_graph=True)
    assert_close(ol.grad(slope, x)[0], [-2 * np.tanh(0.5) / np.cosh(0.5) ** 2])
    assert soft_clip(x.astype("bfloat16")).dtype == ol.bfloat16
    told = define_op(infer=lambda x: [x, (x.shape, "bool")])(lambda xp, x: (x, x > 0))
    same, positive = told(x.astype("float16"))
    assert (same.dtype, positive.tolist()) == (ol.float16, [True])
    assert not np.shares_memory(told(x)[0]._data, x._data)
