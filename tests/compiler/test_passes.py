"""What the passes remove and fuse, and what they must leave."""

import numpy as np
import pytest

import oarlock as ol
from oarlock._compiler import gradients, routines
from oarlock.nn import functional as F
from oarlock.ops.spatial._standardizing import Groups, running_moments, standardize

from ..support import normal
from .support import check, compile_for, names, run_compiled


def channels_last(array):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1)).transpose(0, 3, 1, 2)


def test_dead_repeated_and_constant_steps_go():
    def function(x):
        x.cumsum(0)
        return x.atan() * x.reshape([3]).atan() + ol.arange(3.0).exp()

    assert names(check(function, normal(3)).forward_steps) == ["atan", "multiply", "add"]


def test_attributes_that_only_compare_equal_are_told_apart():
    outputs, _ = compile_for(lambda x: [x * 0.0, x * -0.0], normal(3)).forward([np.ones(3, "float32")])
    assert [np.signbit(output).all() for output in outputs] == [False, True]


def test_draws_are_fresh_and_keep_their_order_even_if_dead():
    def function(x):
        ol.rand([5])
        return x * ol.rand([3]) - ol.rand([3])

    compiled = check(function, x := normal(3))
    assert (compiled.forward([x])[0][0] != compiled.forward([x])[0][0]).all()


def test_a_cut_stops_the_gradient_of_a_repeated_step():
    check(lambda x: x.exp().detach() * x.exp(), normal(4))


def test_a_chain_and_its_sums_are_one_loop_each_way_that_keeps_nothing_new():
    def function(x, gain):
        return ((x * gain).tanh() * x).mean(1)

    compiled = check(function, x := normal(90, 70), gain := normal(70))
    assert names(compiled.forward_steps) == ["loop(multiply, tanh, multiply, mean)"]
    assert sum("loop" in name for name in names(compiled.backward_steps)) == 1
    assert sorted(map(id, compiled.forward([x, gain])[1])) == sorted([id(x), id(gain)])

    loaded = len(routines._loaded)
    check(function, normal(333, 41), normal(41))
    assert len(routines._loaded) == loaded


def test_sums_over_several_tiles_and_axes():
    def function(x, y):
        return [(x * y).sum(axes) for axes in ([0], [1], [2], [0, 2], None)]

    check(function, normal(2, 70, 2100), normal(70, 1), tolerance=1e-4)


def test_a_loop_refuses_arrays_that_it_was_not_made_for():
    compiled = compile_for(lambda x: x * x + 1, normal(3000))
    for wrong in (normal(2999), normal(3000, dtype="float64")):
        with pytest.raises(ValueError, match=r"expects float32\[3000\]"):
            compiled.forward([wrong])


def batch_norm(x, weight):
    return F.batch_norm(x, ol.zeros(weight.shape), ol.ones(weight.shape), weight, weight, training=False)


def by_channel(x, weight):
    return standardize(x, weight, None, Groups((len(x), len(weight), x[0, 0].size), (0, 2), (1,), 1e-5))


IMAGES = normal(5, 20, 17, 15)
KERNELS = {
    "linear": (F.linear, normal(3, 70, 300), normal(300, 290) / 16),
    "matmul": (ol.matmul, normal(200, 90), normal(90, 70)),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), channels_last(IMAGES), normal(70, 20, 3, 3) / 9),
    "strided": (lambda x, w: F.conv2d(x, w, None, 2, 1, groups=2), channels_last(IMAGES), normal(24, 10, 3, 3)),
    "deep": (lambda x, w: F.conv2d(x, w, padding=1), channels_last(normal(2, 200, 5, 6)), normal(70, 200, 3, 3) / 30),
    "layer norm": (lambda x, w: F.layer_norm(x, [70], w), normal(50, 70), normal(70)),
    "batch norm": (by_channel, IMAGES, normal(20)),
    "batch norm, channels last": (by_channel, channels_last(IMAGES), normal(20)),
    "fixed norm": (batch_norm, channels_last(IMAGES), normal(20)),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_take_the_loops_after_them_as_epilogues(name, monkeypatch):
    kernel, x, weight = KERNELS[name]
    skip = np.empty_like(kernel(ol.from_dlpack(x), ol.to_tensor(weight))._data)
    skip[...] = normal(*skip.shape)
    compiled = check(lambda x, w, skip: (kernel(x.tanh(), w) + skip).tanh(), x, weight, skip, tolerance=1e-4)
    loop = compiled.forward_steps[-1]
    assert names([loop]) == ["+loop(add, tanh)"]
    assert ("+loop(tanh gradient)" in names(compiled.backward_steps)) == (name != "fixed norm")
    monkeypatch.setattr(type(loop.run), "__call__", None)  # So it cannot run afterwards.
    compiled.forward([x, weight, skip])


@pytest.mark.parametrize("activation", [F.gelu, F.softplus])
def test_a_costly_activation_between_kernels_keeps_its_slope_and_no_more_memory(activation):
    arrays = normal(90, 30), normal(30, 50), normal(50, 20)
    compiled = check(lambda x, w, v: F.linear(activation(F.linear(x, w)), v), *arrays)
    assert "slope)" in names(compiled.forward_steps)[1] and "+loop(multiply)" in names(compiled.backward_steps)
    assert [array.shape for array in compiled.forward(arrays)[1]].count((90, 50)) == 2


@pytest.mark.parametrize("name", ["linear", "convolution"])
def test_the_loop_that_makes_a_large_gradient_sums_it_for_the_bias(name, monkeypatch):
    monkeypatch.setattr(gradients, "LEAST_OUT_OF_CACHE", 1 << 10)
    _, x, weight = KERNELS[name]
    kernel, bias = (F.linear, normal(290)) if name == "linear" else (F.conv2d, normal(70))
    compiled = check(lambda *operands: kernel(*operands).tanh(), x, weight, bias, tolerance=1e-4)
    assert "loop(tanh gradient, sum)" in names(compiled.backward_steps)


CUTS = {
    "unbind": (lambda x: x.reshape([2, 5, 3, 2, 4]).unbind(2), True),
    "slices": (lambda x: [x[..., at : at + 8].reshape([2, 5, 2, 4]) for at in (0, 8, 16)], True),
    "index": (lambda x: [x.reshape([2, 5, 3, 2, 4])[:, :, k] for k in (2, 0, 1)], True),
    "strided": (lambda x: x.reshape([2, 5, 2, 4, 3]).unbind(4), True),
    "repeated": (lambda x: (lambda q, k, _: (q, k, k))(*x.reshape([2, 5, 3, 2, 4]).unbind(2)), False),
    "cut off": (lambda x: (lambda q, k, v: (q, k, v.detach()))(*x.reshape([2, 5, 3, 2, 4]).unbind(2)), False),
}


@pytest.mark.parametrize("poison", [0, np.nan])  # The kernel declines a NaN.
@pytest.mark.parametrize("name", CUTS)
def test_attention_writes_the_gradients_of_parts_into_that_of_the_whole(name, poison):
    cut, is_joined = CUTS[name]

    def function(x):
        parts = cut(x)
        return F.scaled_dot_product_attention(*parts, is_causal=True) + parts[1]

    (x := normal(2, 5, 24))[0, 0, 0] = poison
    step = next(step for step in check(function, x).backward_steps if "attention" in step.name)
    assert (step.outputs[0].shape == (2, 5, 24)) == is_joined


def test_an_epilogue_takes_broadcast_operands_or_runs_afterwards():
    for shape in ([70], [200, 1]):
        check(lambda x, w, b: (x @ w + b).tanh().detach(), normal(200, 90), normal(90, 70) / 9, normal(*shape))
    arrays = normal(200, 90), normal(90, 70) / 9, normal(70, 200).T
    check(lambda x, w, b: (x @ w + b).tanh().detach(), *arrays)


def test_running_moments_come_from_the_norms_by_products(monkeypatch):
    groups = Groups((5, 20, 17 * 15), (0, 2), (1,), 1e-5)

    def function(x, mean):
        y = standardize(x, None, None, groups)
        return [y, *running_moments(x.detach(), mean.detach(), mean.detach(), groups=groups, momentum=0.9)]

    compiled = check(function, IMAGES, normal(20))
    monkeypatch.setattr("oarlock.kernels.channel_norms.moments_of", None)
    compiled.forward([IMAGES, normal(20)])


def classifier(x, label, first, bias, second):
    return F.cross_entropy(F.linear(F.linear(x, first, bias).tanh(), second), label)


SMALL = [normal(64, 20), np.arange(64) % 7, normal(20, 40), normal(40), normal(40, 7)]


def test_small_steps_are_played_from_one_call(monkeypatch):
    compiled = check(classifier, *SMALL)
    for name in ("dense._small_forward", "dense._small_backward", "cross_entropy._forward", "cross_entropy._backward"):
        monkeypatch.setattr(f"oarlock.kernels.{name}", None)
    run_compiled(compiled, SMALL)


def test_a_tape_leaves_other_layouts_and_bad_labels_to_the_steps():
    compiled = check(classifier, normal(20, 64).T, *SMALL[1:])
    with pytest.raises(ValueError, match="the label 7 is not one of the 7 classes"):
        compiled.forward([SMALL[0], SMALL[1] + 1, *SMALL[2:]])
    with pytest.raises(ValueError, match="linear"):
        compiled.forward([normal(64, 19), *SMALL[1:]])


def test_gradients_go_straight_into_their_memory_as_soon_as_they_are_final():
    arrays = [normal(200, 100), *(normal(100, 100, seed=k) for k in range(3))]
    compiled = compile_for(lambda x, a, b, _: F.linear(F.linear(x, a).tanh(), b), *arrays, wanted=[False, *[True] * 3])
    into = [None, *(np.full((100, 100), np.nan, "float32") for _ in range(3))]
    deliveries = compiled.backward(compiled.forward(arrays)[1], [normal(200, 100)], into)
    assert next(deliveries) == (3, None)
    assert next(deliveries)[1] is into[2]
    assert np.isnan(into[1]).all()
    assert next(deliveries)[1] is into[1]


def test_an_output_without_a_gradient_adds_no_nan():
    arrays = [-np.abs(normal(4))]
    compiled = check(lambda x: [x * 2, x.sqrt()], *arrays, seeds_for=lambda outputs: [np.ones(4, "float32"), None])
    assert np.isnan(run_compiled(compiled, arrays)[-1]).all()
