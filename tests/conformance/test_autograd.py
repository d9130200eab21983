"""The eager autograd engine."""

import numpy as np
import pytest

from .support import check, close, const, leaf, rand

# Accumulating and clearing


def test_gradients_accumulate_across_backward_calls(fw):
    x = fw.to_tensor(5.0, stop_gradient=False)
    for total in (500, 1000, 1500, 2000, 2500):
        fw.pow(x, 4.0).backward()
        close(x.grad, total)
    x.clear_grad()
    for total in (1000, 2000):
        (x**4).backward(fw.to_tensor(2.0))
        close(x.grad, total)


def test_non_scalar_backward_starts_from_ones(fw):
    x = leaf(fw, [[1, 2], [3, 4]])
    (x * x).backward()
    close(x.grad, [[2, 4], [6, 8]])


def test_grad_tensor_must_have_the_output_shape(fw):
    x = leaf(fw, [1, 2])
    y = x * x
    with pytest.raises(Exception):
        y.backward(const(fw, [1]))
    assert x.grad is None
    y.backward(grad_tensor=const(fw, [10, 100]))
    close(x.grad, [20, 400])


def test_clearing_leaves_zeros_unless_told_otherwise(fw):
    x = leaf(fw, [1, 2])
    x.clear_grad()
    assert x.grad is None
    for clear in (x.clear_grad, x.clear_gradient):
        (x * x).sum().backward()
        clear()
        close(x.grad, [0, 0])
    x.clear_gradient(False)
    assert x.grad is None
    (x * x).sum().backward()
    close(x.grad, [2, 4])


def test_gradient_method_returns_numpy_or_none(fw):
    x = leaf(fw, [1, 2])
    assert x.gradient() is None
    (x * 3).sum().backward()
    assert isinstance(x.gradient(), np.ndarray) and isinstance(x.grad, fw.Tensor)
    close(x.gradient(), [3, 3])


def test_leaves_never_share_gradient_storage(fw):
    a, b, start = leaf(fw, [1, 2]), leaf(fw, [3, 4]), const(fw, [1, 1])
    (a + b).backward(start)
    (a * 5).sum().backward()
    close(a.grad, [6, 6])
    a.clear_grad()
    close(b.grad, [1, 1])
    close(start, [1, 1])


def test_zero_dimensional_tensors(fw):
    s, v = leaf(fw, 2), leaf(fw, [1, 2, 3])
    total = (s * v).sum()
    total.backward()
    assert s.shape == [] and total.shape == [] and total.ndim == 0 and float(total) == 12
    close(s.grad, 6)
    close(v.grad, [2, 2, 2])


def test_value_reached_by_paths_of_different_length(fw):
    def f(x, tanh):
        h = x * x
        return h * tanh(tanh(h) + x) + h

    check(fw, lambda x: f(x, fw.tanh), lambda x: f(x, np.tanh), rand(5))


def test_chain_of_twenty_thousand_operations(fw):
    x = y = leaf(fw, [0])
    for _ in range(20_000):
        y = y + 1
    y.backward()
    close(y, [20_000])
    close(x.grad, [1])


# The life of a graph


def test_second_backward_needs_retain_graph(fw):
    x = leaf(fw, [1, 2])
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    close(x.grad, [4, 8])
    with pytest.raises(Exception):
        loss.backward()
    close(x.grad, [4, 8])


def test_stop_gradient_is_true_by_default_and_spreads(fw):
    c, x = fw.to_tensor([1.0]), leaf(fw, [2])
    assert c.stop_gradient and (c * 2).stop_gradient and (x > 0).stop_gradient
    y = c * x
    assert not y.stop_gradient and not y.is_leaf and x.is_leaf
    y.backward()
    assert c.grad is None


def test_backward_on_a_constant_does_nothing(fw):
    c = const(fw, [1, 2])
    (c * 2).sum().backward()
    assert c.grad is None


def test_stop_gradient_on_an_intermediate_cuts_later_uses(fw):
    x = leaf(fw, [1, 2])
    h = x * 3
    h.stop_gradient = True
    (h * x).sum().backward()
    close(x.grad, [3, 6])


def test_detach_shares_data_and_clone_shares_history(fw):
    x = leaf(fw, [1, 2])
    d, c = x.detach(), x.clone()
    assert d.stop_gradient and not c.stop_gradient
    (d * c).sum().backward()
    close(x.grad, [1, 2])
    d[0] = 9.0
    close(x, [9, 2])
    close(c, [1, 2])


def test_output_fed_back_as_the_next_constant_input(fw):
    state, w = leaf(fw, [[1, 2], [3, 4]]), leaf(fw, [[5, 6], [7, 8]])
    totals = []
    for _ in range(3):
        state = fw.matmul(state, w)
        state.retain_grads()
        total = fw.sum(state)
        total.backward()
        totals.append(total.item())
        close(state.gradient(), np.ones((2, 2)))
        state.stop_gradient = True
    assert totals == [134, 1762, 23174]
    close(w.grad, [[4 + 62 + 814] * 2, [6 + 72 + 948] * 2])


def test_no_grad_as_context_and_decorator(fw):
    x = leaf(fw, [1])

    @fw.no_grad()
    def double(t):
        return t * 2

    assert double(x).stop_gradient
    with pytest.raises(KeyError), fw.no_grad():
        assert (x * 2).stop_gradient and not fw.is_grad_enabled()
        with fw.enable_grad():
            assert not (x * 2).stop_gradient
        raise KeyError
    assert fw.is_grad_enabled() and not (x * 2).stop_gradient


# retain_grads and hooks


def test_intermediates_keep_a_gradient_only_on_request(fw):
    x = leaf(fw, [1, 2])
    a = x * 2
    b = a * 3
    b.retain_grads()
    (b * b).sum().backward()
    assert a.grad is None
    close(b.grad, [12, 24])


@pytest.mark.parametrize("hook_first, retained", [(True, 4), (False, 1)])
def test_retain_grads_takes_its_turn_among_hooks(fw, hook_first, retained):
    x = leaf(fw, [1, 1])
    y = x * 5
    steps = [lambda: y.register_hook(lambda g: g + 3), y.retain_grads]
    for step in steps if hook_first else reversed(steps):
        step()
    x.register_hook(lambda g: g + 3)
    y.backward()
    close(y.grad, [retained] * 2)
    close(x.grad, [23, 23])


def test_hooks_run_in_order_and_none_changes_nothing(fw):
    x, seen = leaf(fw, [1]), []
    x.register_hook(lambda g: g + 1)
    x.register_hook(lambda g: seen.append(g.item()))
    x.register_hook(lambda g: g * 10)
    (x * 2).backward()
    assert seen == [3]
    close(x.grad, [30])


def test_hook_sees_one_summed_gradient_per_backward(fw):
    x, seen = leaf(fw, [1]), []

    def hook(g):
        seen.append(g.item())
        return g + 100

    x.register_hook(hook)
    for _ in range(2):
        (x * 2 + x * 3).backward()
    assert seen == [5, 5]
    close(x.grad, [210])


def test_hook_removal(fw):
    x = leaf(fw, [1])
    first, _ = x.register_hook(lambda g: g * 10), x.register_hook(lambda g: g + 1)
    assert first.remove() is True
    assert first.remove() is False
    (x * 2).backward()
    close(x.grad, [3])


def test_hook_on_a_constant_is_refused(fw):
    x = const(fw, [1])
    with pytest.raises(Exception):
        x.register_hook(lambda g: g * 10)
    x.stop_gradient = False
    x.register_hook(lambda g: g + 1)
    (x * 2).backward()
    close(x.grad, [3])


# In-place operations


def test_in_place_change_of_a_saved_value_fails_backward(fw):
    for change in (lambda t: t.scale_(2.0), lambda t: t.__setitem__(0, 7.0)):
        x = leaf(fw, [1, 2])
        h = x * 2
        loss = (h * h).sum()
        change(h)
        assert h.inplace_version == 1
        with pytest.raises(Exception):
            loss.backward()
        assert x.grad is None


def test_in_place_change_before_use_is_differentiated(fw):
    def op(x, y):
        h = x * 2
        assert h.add_(y) is h
        return h * h

    check(fw, op, lambda x, y: (2 * x + y) ** 2, rand(3), rand(3, seed=1))


def test_leaf_changes_in_place_only_under_no_grad(fw):
    x, one = leaf(fw, [1, 2]), const(fw, [1, 1])
    with pytest.raises(Exception):
        leaf(fw, [1, 2]).add_(one)
    with fw.no_grad():
        x.add_(one)
    close(x, [2, 3])
    assert x.is_leaf and not x.stop_gradient


def test_augmented_assignment_makes_a_new_tensor(fw):
    x = alias = leaf(fw, [1, 2])
    x += 1
    x *= x
    x.sum().backward()
    close(alias, [1, 2])
    close(alias.grad, [4, 6])


# Functional gradients


def test_grad_returns_a_list_and_leaves_dot_grad_alone(fw):
    x, w = leaf(fw, [1, 2]), leaf(fw, [3, 4])
    h = x * w
    result = fw.grad(h * h, h, grad_outputs=const(fw, [1, 10]))
    assert isinstance(result, list) and len(result) == 1 and result[0].stop_gradient
    close(result[0], [6, 160])
    assert x.grad is None and w.grad is None


def test_grad_of_an_unused_input(fw):
    x, unused = leaf(fw, [3]), leaf(fw, [1])
    with pytest.raises(Exception):
        fw.grad(x * x, [x, unused])
    dx, missing = fw.grad(x * x, [x, unused], allow_unused=True)
    close(dx, [6])
    assert missing is None


def test_create_graph_gives_second_derivatives(fw):
    a = rand(4)
    x, t = leaf(fw, a), np.tanh(a)
    (first,) = fw.grad(fw.tanh(x) + x**3, x, create_graph=True)
    (second,) = fw.grad(first, x)
    close(first, 1 - t**2 + 3 * a**2)
    close(second, -2 * t * (1 - t**2) + 6 * a)


def test_gradient_penalty_reaches_the_weights(fw):
    def op(x, w):
        (dx,) = fw.grad(fw.tanh(x @ w).sum(), x, create_graph=True)
        return dx * dx

    check(fw, op, lambda x, w: ((1 - np.tanh(x @ w) ** 2) @ w.T) ** 2, rand(2, 3), rand(3, 4, seed=1))


def test_backward_from_several_roots(fw):
    x = leaf(fw, [1, 2])
    h = x * x
    fw.autograd.backward([h * 2, h * 3], [const(fw, [1, 0]), const(fw, [0, 1])])
    close(x.grad, [4, 12])
