"""The backward walk, beyond what the conformance suite pins."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn

from .support import assert_close, leaf, mlp, normal


def test_grad_tensor_of_the_wrong_shape_names_both_shapes_and_keeps_the_graph():
    x = leaf([1, 2])
    y = x * x
    with pytest.raises(ValueError, match=r"grad_tensor has shape \[3\].*shape \[2\].*Pass a grad_tensor"):
        y.backward(ol.ones([3]))
    y.backward(ol.ones([2], "float64"))
    assert x.grad.dtype == ol.float32 and x.grad.tolist() == [2, 4]


def test_a_freed_graph_names_the_cure_and_changes_no_gradient():
    x, w = leaf([1, 2]), leaf([3, 4])
    hidden = x * x
    hidden.sum().backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        (hidden * w).sum().backward()
    assert w.grad is None and x.grad.tolist() == [2, 4]


def test_saved_values_die_during_backward_without_the_collector():
    gc.disable()
    try:
        x, alive = leaf([1, 2]), []
        first = x * 2
        second = ol.exp(first)
        memory = weakref.ref(second._data)
        loss = (second * second).sum()
        first.register_hook(lambda _: alive.append(memory() is not None))
        del second
        assert memory() is not None
        loss.backward()
        assert alive == [False]

        unused = ol.exp(x)
        unused.retain_grads()
        memory = weakref.ref(unused._data)
        del unused
        assert memory() is None
    finally:
        gc.enable()


def test_a_very_deep_graph_that_is_never_walked_is_freed():
    y = x = leaf([1])
    for _ in range(100_000):
        y = y * y
    watch = weakref.ref(x)
    del x, y
    assert watch() is None


@pytest.mark.parametrize("view", [lambda g: g, lambda g: g.reshape([-1]), lambda g: g.detach()])
def test_a_held_gradient_sees_clearing_and_accumulation(view):
    layer, x = nn.Linear(2, 2), ol.ones([1, 2])
    layer(x).sum().backward()
    held = view(layer.weight.grad)
    layer.clear_gradients()
    assert held.sum().item() == 0
    held.add_(1)
    layer(x).sum().backward()
    assert held.sum().item() == layer.weight.grad.sum().item() == 8


def test_a_discarded_gradient_stays_with_whoever_holds_it():
    layer = nn.Linear(2, 2)
    layer(ol.ones([1, 2])).sum().backward()
    held = layer.weight.grad
    layer.clear_gradients(set_to_zero=False)
    layer(ol.full([1, 2], 5)).sum().backward()
    assert (held.sum().item(), layer.weight.grad.sum().item()) == (4, 20)


def test_assigning_to_grad_copies_and_checks():
    x, given = leaf([1, 2]), ol.ones([2])
    x.grad = given
    (x * 2).sum().backward()
    assert (x.grad.tolist(), given.tolist()) == ([3, 3], [1, 1])
    with pytest.raises(ValueError, match=r"needs float32\[2\].*got float32\[3\]"):
        x.grad = ol.ones([3])
    x.grad = None
    assert x.grad is None


def test_a_hook_may_read_other_gradients_in_mid_pass():
    layer, seen = nn.Linear(2, 2), []
    layer.weight.register_hook(lambda _: seen.append(layer.bias.gradient()))
    for _ in range(2):
        layer.clear_gradients()
        layer(ol.ones([3, 2])).sum().backward()
        assert layer.bias.grad.tolist() == [3, 3]
    assert seen[1].tolist() == [0, 0]


def test_a_hook_that_changes_its_argument_touches_no_other_gradient():
    a, b = leaf([1]), leaf([1])
    a.register_hook(lambda g: g.scale_(10))
    (a + b).backward()
    assert (a.grad.item(), b.grad.item()) == (10, 1)


def test_a_hook_must_return_a_fitting_tensor():
    x = leaf([1, 2])
    x.register_hook(lambda g: g.sum())
    with pytest.raises(ValueError, match=r"given float32\[2\] and returned float32\[\]"):
        x.sum().backward()
    assert ol.is_grad_enabled()


def test_a_backward_pass_inside_a_hook():
    x, w = leaf([1]), leaf([2])
    side, y = w * w, x * w
    y.register_hook(lambda _: side.backward())
    y.backward()
    assert (x.grad.item(), w.grad.item()) == (2, 5)


def test_retained_gradients_accumulate_but_not_under_grad():
    x = leaf([1])
    y = x * 2
    y.retain_grads()
    y.retain_grads()
    ol.grad(y * 3, x)
    assert y.grad is None
    for _ in range(2):
        (y * 3).backward()
    assert y.grad.item() == 6


def test_grad_stops_at_no_grad_vars_and_runs_no_other_branch():
    x, w, calls = leaf([3]), leaf([1]), []
    blocked, other = x * 5, w * 2
    other.register_hook(calls.append)
    (dx,) = ol.grad(x * blocked * other, x, no_grad_vars=blocked)
    assert dx.item() == 30 and not calls


def test_an_optimizer_step_between_forward_and_backward_is_noticed():
    model = mlp(2, 2, 1)
    loss = model(ol.ones([1, 2])).sum()
    loss.backward(retain_graph=True)
    ol.optimizer.SGD(0.1, model.parameters()).step()
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_a_write_through_a_view_is_noticed():
    x = leaf([1, 2])
    y = ol.exp(x)
    y.detach().reshape([2, 1])[0] = 0
    with pytest.raises(RuntimeError, match="exp needs its out"):
        y.backward()

    y = x * 2
    y.detach()[:1].add_(leaf([1]))
    with pytest.raises(RuntimeError, match="shares memory"):
        y.sum()


def test_in_place_ops_that_need_the_old_value():
    x = leaf([2, 3])
    y = x * 1
    y.multiply_(y).exp_().sum().backward()
    assert_close(x.grad, 2 * x.numpy() * np.exp([4, 9]))


def test_grad_mode_belongs_to_its_thread_and_its_generator():
    x, results = leaf([1]), []

    @ol.no_grad()
    def doubles():
        yield x * 2
        yield x * 4

    with ol.no_grad():
        thread = threading.Thread(target=lambda: results.append((x * 2).stop_gradient))
        thread.start()
        thread.join()
    results += [(y.stop_gradient, ol.is_grad_enabled()) for y in doubles()]
    with ol.set_grad_enabled(False):
        results.append(ol.is_grad_enabled())
    assert results == [False, (True, True), (True, True), False] and ol.is_grad_enabled()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copied_model_trains_by_itself(duplicate):
    model, x = mlp(2, 3, 1), ol.to_tensor(normal(4, 2))
    twin = duplicate(model)
    twin(x).sum().backward()
    ol.optimizer.SGD(0.1, twin.parameters()).step()
    assert model[0].weight.grad is None and twin[0].weight is twin.parameters()[0]
    assert twin(x).sum() < model(x).sum()


@pytest.mark.parametrize(
    "fault, error, message",
    [
        (lambda: ol.ones([2, 3]) + ol.ones([2]), ValueError, r"add\(float32\[2, 3\], float32\[2\]\).*broadcast"),
        (lambda: nn.Linear(3, 2)(ol.ones([4, 5])), ValueError, r"float32\[4, 5\].*3 input features"),
        (lambda: nn.Linear(3, 2)(ol.ones([3], "float64")), TypeError, r"astype\('float32'\)"),
        (lambda: nn.Linear(3, 2)(np.ones(3)), TypeError, "to_tensor"),
        (lambda: ol.concat([ol.ones([1, 2]), ol.ones([1, 3])]), ValueError, "one shape apart from axis 0"),
        (lambda: ol.ones([2]).sum(axis=1), ValueError, "Axis 1 is out of range"),
        (lambda: ol.ones([2])[5], IndexError, r"float32\[2\].*index 5"),
        (lambda: ol.ones([2])[ol.ones([1])], IndexError, "integers"),
        (lambda: ol.to_tensor([[1], [1, 2]]), ValueError, "equal length"),
        (lambda: ol.to_tensor("seven"), TypeError, "real numbers"),
        (lambda: ol.ones([1, 1]).squeeze(0, 1), TypeError, "One argument too many"),
        (lambda: ol.ones([3]).__setitem__(..., ol.ones([2])), ValueError, r"shape \[2\] does not broadcast"),
        (lambda: ol.ones([1], "uint8") + 300, ValueError, "uint8 cannot hold"),
        (lambda: ol.zeros([-2]), ValueError, "negative length"),
        (lambda: ol.ones([1], "float128"), TypeError, "not a supported dtype"),
        (lambda: ol.set_device("xpu"), ValueError, "Use one of: cpu"),
        (lambda: ol.to_tensor([1]) // 0, ZeroDivisionError, "Integer division"),
        (lambda: nn.functional.cross_entropy(ol.ones([1, 3]), ol.to_tensor([3])), ValueError, "label 3 is not"),
        (lambda: nn.functional.cross_entropy(ol.ones([2, 3]), ol.to_tensor([0])), ValueError, r"shape \[2\]"),
        (lambda: nn.Linear(1, 1).weight.set_value(np.ones((1, 1))), ValueError, "got float64"),
    ],
)
def test_errors_say_what_is_wrong(fault, error, message):
    with pytest.raises(error, match=message):
        fault()


@pytest.mark.filterwarnings("error")
def test_overflow_and_division_by_zero_are_silent():
    x = leaf([0, 1e30])
    y = ol.log(x) + x * x
    y.backward()
    assert y.tolist() == [-np.inf, np.inf] and x.grad[0].item() == np.inf


def test_higher_derivatives_follow_the_graph_as_forward_built_it():
    x = leaf([1, 2])
    h = x * 2
    z = (h**3).sum()
    h.stop_gradient = True
    ol.grad(z, x, create_graph=True)[0].sum().backward()
    assert_close(x.grad, [48, 96])


@pytest.mark.parametrize("change", [lambda t: t.clip(0, 5), lambda t: t**2, lambda t: t.log() * t])
def test_a_part_can_be_replaced_by_a_function_of_itself(change):
    x, twin = leaf([[1, 2, 3], [4, 5, 6]]), leaf([[1, 2, 3], [4, 5, 6]])
    h = x * 1
    for _ in range(2):
        h[:, 0::2] = change(h[:, 0::2] + 0) + change(h[:, 0::2])
    h.sum().backward()
    (twin[:, 1].sum() + (2 * change(2 * change(twin[:, 0::2]))).sum()).backward()
    assert_close(x.grad.nan_to_num(), twin.grad.nan_to_num())


def test_a_view_keeps_its_hooks_when_its_parent_is_written_but_not_when_it_is():
    x = leaf([1, 2, 3])
    h = x * 1
    view = h[:2]
    view.register_hook(lambda gradient: gradient * 10)
    h[2] = 0
    view.sum().backward(retain_graph=True)
    assert_close(x.grad, [10, 10, 0])
    view.scale_(2).sum().backward()
    assert_close(x.grad, [30, 30, 0])
