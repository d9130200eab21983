"""The two ways to hide a forward from the engine: PyLayer and recompute."""

import gc
import weakref

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.autograd import PyLayer
from oarlock.distributed.fleet.utils import recompute, recompute_sequential

from .support import Rerun, assert_close, leaf, mlp, normal


class Exp(PyLayer):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.saved_tensor()[0]


def py_layer(forward, backward):
    return type("Mine", (PyLayer,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}).apply


def test_a_saved_output_carries_higher_derivatives():
    x = leaf([0.5, -1])
    slope = Exp.apply(x * 2)
    for order in range(1, 4):
        (slope,) = ol.grad(slope, x, create_graph=True)
        assert_close(slope, 2**order * np.exp(2 * x.numpy()))


def test_a_py_layer_leaves_no_cycle():
    gc.disable()
    try:
        y = Exp.apply(leaf([1, 2]))
        memory = weakref.ref(y._data)
        del y
        assert memory() is None
    finally:
        gc.enable()


def test_a_py_layer_sees_writes_to_what_it_saved_and_is_freed():
    y = Exp.apply(leaf([1]))
    y.add_(ol.ones([1]))
    with pytest.raises(RuntimeError, match=r"Exp needs its saved tensor.*changed in place"):
        y.backward()
    y = Exp.apply(leaf([1]))
    y.backward()
    with pytest.raises(RuntimeError, match="already run through this Exp"):
        y.backward()


def test_an_input_that_is_returned_keeps_its_own_history():
    reverse = py_layer(lambda ctx, x: x, lambda ctx, dy: dy.scale_(-1))
    x = leaf([1, 2])
    h = x * 3
    (reverse(h) + h * 10 + reverse(x)).sum().backward()
    assert_close(x.grad, [26, 26])


def test_forward_may_work_in_place():
    x = leaf([1, 2])
    h, times_five = x * 1, py_layer(lambda ctx, t: t.scale_(5), lambda ctx, dy: dy * 5)
    view = h[1:]
    times_five(h)
    (h.sum() + view.sum()).backward()
    assert_close(x.grad, [5, 10])
    times_five(view)
    with pytest.raises(RuntimeError, match="shares memory"):
        h.sum()


def test_lists_keywords_constants_and_unused_outputs():
    def forward(ctx, parts, gain, *, other):
        ctx.set_materialize_grads(False)
        flag = parts[0] * 0
        ctx.mark_non_differentiable(flag)
        return [parts[0] * gain, parts[1] * gain], other * 2, flag, "note"

    def backward(ctx, d_parts, d_other, d_flag):
        assert d_parts[1] is None and d_flag is None
        return [d_parts[0] * 7, None], d_other * 2

    a, b, c = leaf([1]), leaf([2]), leaf([3])
    parts, other, flag, note = py_layer(forward, backward)([a, b], 7, other=c)
    assert flag.stop_gradient and note == "note"
    (parts[0] + other).backward()
    assert (a.grad.item(), b.grad.item(), c.grad.item()) == (7, 0, 2)


@pytest.mark.parametrize(
    "backward, complaint",
    [
        (lambda ctx, dy: (dy, dy), r"Mine.backward returned 2 gradient\(s\), but forward took 1"),
        (lambda ctx, dy: dy[:1], r"returned float32\[1\] for tensor 0 of forward, whose shape is \[2\]"),
        (lambda ctx, dy: dy.numpy(), "returned a ndarray"),
    ],
)
def test_a_wrong_backward_is_named(backward, complaint):
    with pytest.raises(ValueError, match=complaint):
        py_layer(lambda ctx, x: x * 2, backward)(leaf([1, 2])).sum().backward()


def test_a_nested_pass_adds_to_a_gradient_that_the_outer_one_writes_in_place():
    plain, hidden, x = nn.Linear(3, 3), nn.Linear(3, 3), leaf(normal(2, 3))
    hidden.set_state_dict(plain.state_dict())
    for _ in range(2):  # The second time, the gradients have memory to write into.
        plain.clear_gradients(), hidden.clear_gradients()
        plain(plain(x)).sum().backward()
        Rerun.apply(hidden, hidden(x)).sum().backward()
        assert_close(hidden.weight.grad, plain.weight.grad)


def noisy_block():
    ol.seed(1)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Tanh(), nn.Dropout(0.5), nn.Linear(8, 4))


@pytest.mark.parametrize(
    "call",
    [
        recompute,
        lambda block, x: recompute(lambda t: recompute(block[3:], recompute(block[:3], t)), x, use_reentrant=False),
        lambda block, x: recompute_sequential({"segments": 2}, block, x),
    ],
    ids=["once", "nested", "sequential"],
)
@pytest.mark.parametrize("wants_input_gradient", [True, False])
def test_recompute_changes_nothing_but_memory(call, wants_input_gradient):
    def run(call):
        block, x = noisy_block(), ol.to_tensor(normal(6, 4), stop_gradient=not wants_input_gradient)
        loss = (call(block, call(block, x)) * ol.rand([6, 4])).sum()
        loss.backward()
        gradients = [p.grad for p in (*block.parameters(), x) if not p.stop_gradient]
        return [loss, *gradients, *block.state_dict().values(), ol.rand([2]), F.dropout(ol.ones([16]))]

    for ours, plain in zip(run(call), run(lambda block, x: block(x)), strict=True):
        assert np.array_equal(ours.numpy(), plain.numpy())


def test_recompute_frees_what_the_block_made():
    made = []

    def block(x):
        hidden = x.tanh()
        made.append(weakref.ref(hidden._data))
        return (hidden * hidden).sum()

    gc.disable()
    try:
        loss = recompute(block, leaf([1, 2]))
        assert made[0]() is None
        loss.backward()
        assert len(made) == 2 and made[1]() is None
    finally:
        gc.enable()


def test_recompute_serves_closures_hooks_and_second_derivatives():
    def run(call):
        x, seen = leaf([0.3, 0.7]), []
        outside = x.sin()
        x.register_hook(lambda gradient: seen.append(1))
        (slope,) = ol.grad(call(lambda t: (t * outside).sin().add_(t).exp(), x), x, create_graph=True)
        slope.sum().backward()
        return slope, x.grad, len(seen)

    for ours, plain in zip(run(recompute), run(lambda block, x: block(x)), strict=True):
        assert_close(ours, plain)


def test_second_derivatives_reach_a_recomputed_block_s_intermediates():
    inner = []

    def block(t):
        inner.append(t * 2)
        return inner[-1] ** 3

    (slope,) = ol.grad(
        recompute(block, leaf([1]), offload_indices=[] if ol.get_device() != "cpu" else [0]),
        inner[0],
        create_graph=True,
    )
    assert ol.grad(slope, inner[0])[0].item() == 12


def test_recompute_replays_under_the_forward_s_precision():
    def run(call):
        model = mlp(4, 8, 2)
        with ol.amp.auto_cast():
            loss = call(model, ol.to_tensor(normal(3, 4))).mean()
        loss.backward()
        return model[0].weight.grad.numpy()

    assert np.array_equal(run(recompute), run(lambda block, x: block(x)))


def test_recompute_refuses_a_block_that_would_run_differently():
    block, x = noisy_block(), ol.to_tensor(normal(6, 4))
    loss = recompute(block, x).sum()
    block.eval()
    with pytest.raises(RuntimeError, match="ran other ops in backward"):
        loss.backward()
    for changed in (x, block[0].weight):
        loss = recompute(block, x).sum()
        changed.set_value(changed.numpy() * 2)
        with pytest.raises(RuntimeError, match="changed in place after forward"):
            loss.backward()
    with pytest.raises(RuntimeError, match="changed its input in place"):
        recompute(lambda t: t.scale_(2).exp(), leaf([1]) * 1)
