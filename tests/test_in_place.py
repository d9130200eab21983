"""Writes in place give the right gradient or an error, whatever views there are."""

import gc
import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock.distributed.fleet.utils import recompute

from .support import assert_close, leaf, normal


def random_view(x, choose):
    if not x.ndim:
        return x[None]
    axis = choose(x.ndim)
    row, before = choose(x.shape[axis]), (slice(None),) * axis
    return [
        lambda: x[(*before, row)],
        lambda: x[(*before, slice(row, None))],
        lambda: x[(*before, slice(None, None, -2))],
        lambda: x.T,
        lambda: x.unbind(axis)[row],
        lambda: x.diagonal() if x.ndim > 1 else x.unsqueeze(-1),
        lambda: x.reshape([-1]) if x.is_contiguous() else x.squeeze(),
    ][choose(7)]()


def random_write(x, other, choose):
    """`other` may overlap `x`."""
    amount = other.sum().sin()
    writes = [
        lambda: x.add_(amount),
        lambda: x.multiply_(amount),
        lambda: x.multiply_(x).tanh_(),
        lambda: x.scale_(0.5),
        lambda: x.zero_(),
        lambda: x.__setitem__(..., amount),
        lambda: ol.assign(x * 0.5 + amount, x),
        lambda: ol.tril(x + amount, out=x) if x.ndim > 1 else x.unsqueeze_(0),
        lambda: x.t_() if x.ndim < 3 else x.squeeze_(),
    ]
    if x.ndim:
        writes += [
            lambda: x.__setitem__(0, x[-1]),
            lambda: x.__setitem__(slice(1, None), x[:-1]),
            lambda: x.__setitem__([0, -1, 0], x[[-1, 0, 0]] + amount),
        ]
    writes[choose(len(writes))]()


def random_program(seed, x):
    generator = np.random.default_rng(seed)

    def choose(count):
        return int(generator.integers(count))

    tensors, total = [x * 1, ol.ones([3, 4], "float64")], x.sum()
    for _ in range(14):
        one, other = (tensors[choose(len(tensors))] for _ in range(2))
        if choose(2):
            tensors.append(random_view(one, choose))
        else:
            random_write(one, other, choose)
        total = total + other.sum() * generator.normal()
    for tensor in tensors:
        total = total + (tensor.sin() * ol.to_tensor(generator.normal(size=tensor.shape), "float64")).sum()
    return total


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_views_and_writes_matches_finite_differences(seed):
    start, direction = (normal(3, 2, 2, seed=each, dtype="float64") for each in (seed, seed + 1))

    def slope(values):
        x = leaf(values, "float64")
        total = random_program(seed, x)
        return x, total, (ol.grad(total, x, create_graph=True)[0] * leaf(direction, "float64")).sum()

    x, _, first = slope(start)
    (_, up, first_up), (_, down, first_down) = slope(start + 1e-6 * direction), slope(start - 1e-6 * direction)
    assert_close(first.item(), (up.item() - down.item()) / 2e-6)
    second = ol.grad(first, x, allow_unused=True)[0]
    along = 0 if second is None else (second.numpy() * direction).sum()
    assert_close(along, (first_up.item() - first_down.item()) / 2e-6, 1e-4)


def test_a_constant_and_its_earlier_views_get_the_history_of_a_write():
    x, table = leaf([1, 2]), ol.zeros([2, 2])
    column = table[:, 1]
    with ol.no_grad():
        apart = table[0]
    table[0][...] = x * 3
    assert not table.stop_gradient and not column.stop_gradient and not column.is_leaf and apart.stop_gradient
    (column.sum() + table.sum()).backward()
    assert_close(x.grad, [3, 6])


def test_assignment_keeps_the_memory():
    y = leaf([1, 2, 3]) * 1
    memory = y._data
    y[1] = leaf(5)
    assert y._data is memory and y.tolist() == [1, 5, 3]


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y[0].zero_(),
        lambda y: y.unbind()[1].scale_(2),
        lambda y: y.detach().fill_(1),
        lambda y: y.copy_(ol.ones([2])),
        lambda y: y.uniform_(),
        lambda y: y.unsqueeze_(0),
        lambda y: y.cast_("float64"),
        lambda y: ol.stack([ol.ones([])] * 2, out=y.detach()),
        lambda y: ol.stack([ol.ones([])] * 3, out=y),
    ],
)
def test_a_saved_value_that_was_changed_raises(write):
    y = leaf([1, 2]) * 1
    z = y * y
    write(y)
    with pytest.raises(RuntimeError, match="changed in place"):
        z.sum().backward()


def test_a_history_beyond_a_detach_raises_after_a_differentiable_write():
    y = leaf([1, 2]) * 2
    view = y[1:]
    y.detach()[0] = leaf(1)
    for outdated in (y, view):
        with pytest.raises(RuntimeError, match="shares memory"):
            outdated.sum()


def test_a_leaf_takes_no_history_through_a_view():
    w = leaf([[1, 2], [3, 4]])
    for write in (w.zero_, w.t_, w.normal_, lambda: w[0].add_(leaf(1)), lambda: w.T[0].__setitem__(0, leaf(1))):
        with pytest.raises(RuntimeError, match="leaf that wants a gradient"):
            write()
    w[0].zero_()
    (w * w).sum().backward()
    assert w.is_leaf and w.grad.tolist() == [[0, 0], [6, 8]]


def test_a_change_of_shape_under_no_grad_keeps_leaves_and_histories():
    x, w = leaf([1, 2]), leaf([3, 4])
    y = x * 2
    with ol.no_grad():
        y.unsqueeze_(1), w.unsqueeze_(0)
    (y * w).sum().backward()
    assert w.is_leaf and w.grad.tolist() == [[6, 6]] and x.grad.tolist() == [14, 14]


def test_a_failed_write_changes_nothing():
    y = ol.zeros([2, 3])
    with pytest.raises(ValueError, match=r"shape \[2\] does not broadcast to the shape \[3\]"):
        y[0] = leaf([1, 2])
    with pytest.raises(IndexError):
        y[[0, 2]] = leaf(1)
    with pytest.raises(ValueError, match="does not fit in place"):
        y[0].add_(leaf([[1], [2]]))
    assert y.stop_gradient and y.inplace_version == 0 and not y.numpy().any()


def test_out_can_be_used_step_after_step():
    x, out = leaf([1, 2]), ol.empty([2, 2])
    out.stop_gradient = False
    for _ in range(2):
        ol.stack([x * x, x], out=out).sum().backward()
    assert x.grad.tolist() == [6, 10]


def test_views_die_without_the_garbage_collector():
    gc.disable()
    try:
        y = leaf([[1, 2], [3, 4]]) * 1
        rows = [y.T[0], *y]
        rows[0].add_(leaf(1))
        rows[1].sum()
        watched = [weakref.ref(each) for each in (y, y._data, *rows)]
        del y, rows
        assert not any(each() is not None for each in watched)
    finally:
        gc.enable()


def test_a_long_chain_of_views_needs_no_recursion():
    x, base = leaf(1), ol.zeros([2])
    view = base
    for _ in range(3000):
        view = view[::-1]
    view[0] = x
    (view.sum() + base.sum()).backward()
    assert x.grad.item() == 2


def test_recompute_replays_writes_through_views():
    def block(x):
        y = ol.zeros([2, 2])
        row = y[1]
        y[:, 0].add_(x * x)
        return row.exp()

    x = leaf([1, 0.5])
    recompute(block, x, use_reentrant=False).sum().backward()
    assert_close(x.grad, [0, np.exp(0.25)])


def test_copy_takes_constants_and_broadcasts():
    x = leaf([1, 2])
    y = ol.stack([x, x])
    y[:1].copy_(ol.to_tensor([7]))
    y.sum().backward()
    assert y.tolist() == [[7, 7], [1, 2]] and x.grad.tolist() == [1, 1]


def test_floats_keep_their_dtype_in_place():
    assert ol.ones([2]).add_(ol.ones([2], "float64")).dtype == ol.float32


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    "fill, mean, deviation",
    [
        (lambda x: x.uniform_(1, to=3), 2, 3**-0.5),
        (lambda x: ol.normal_(x, 2, 0.5), 2, 0.5),
        (lambda x: x.exponential_(2), 0.5, 0.5),
        (lambda x: x.bernoulli_(0.2), 0.2, 0.4),
        (lambda x: ol.bernoulli_(x, ol.to_tensor([0.0, 1.0])), 0.5, 0.5),
    ],
)
def test_random_fills(fill, mean, deviation, dtype):
    table = ol.zeros([2, 5000, 2], dtype)
    fill(table[1])
    values = table.astype("float64").numpy()
    assert not values[0].any()
    assert_close([values[1].mean(), values[1].std()], [mean, deviation], 0.02)
