"""A result that lies channels last must behave, writes included, as the same result does in row-major memory."""

import random

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F

from .support import assert_close, normal

SHAPE = (2, 4, 3, 2)
ORDERS = [(0, 2, 3, 1), (3, 2, 1, 0), (1, 0, 2, 3)]


def result_in(order, dtype="float32"):
    """A leaf, and an op's result with its values whose axes lie in memory in that order."""
    source = ol.to_tensor(normal(*SHAPE), dtype, stop_gradient=False)
    result = source * 1
    result._data = np.ascontiguousarray(result._data.transpose(order)).transpose(np.argsort(order))
    return source, result


def random_view(x, draw):
    axis = draw.randrange(x.ndim)
    before, last = (slice(None),) * axis, draw.randrange(axis, x.ndim)
    return draw.choice(
        [
            lambda: x.flatten(axis, last),
            lambda: x.flatten(axis, last),
            lambda: x.reshape([-1, x.shape[-1]]),
            lambda: x.reshape([2, -1]) if x.size % 2 == 0 else x.unsqueeze(axis),
            lambda: x.transpose(draw.sample(range(x.ndim), x.ndim)),
            lambda: x.moveaxis(min(1, x.ndim - 1), -1),
            lambda: x[(*before, slice(draw.randrange(x.shape[axis]), None, draw.choice([1, 2])))],
            lambda: x[(*before, slice(None, None, -1))],
            lambda: x.unbind(axis)[-1] if x.ndim > 1 else x.contiguous(),
            lambda: x.contiguous(),
        ]
    )()


def play(order, seed, tracked):
    """Take views and write through them at random. Returns all that a user could see."""
    draw, (source, result) = random.Random(seed), result_in(order)
    tensors = [result]
    with ol.set_grad_enabled(tracked):
        for step in range(10):
            x = draw.choice(tensors[-3:])
            if draw.random() < 0.7:
                tensors.append(random_view(x, draw))
            elif tracked or step % 2:
                x[-1] = x[0] * 3 + step
            else:
                x.detach().set_value(x + 1)
    seen = [(x.tolist(), x.is_contiguous(), [s for s, n in zip(x.strides, x.shape) if n > 1]) for x in tensors]
    if tracked:
        ol.add_n([(x * ol.to_tensor(normal(*x.shape))).sum() for x in tensors]).backward()
    return seen, source.grad if tracked else 0


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("order", ORDERS)
def test_views_and_writes_do_not_depend_on_the_layout(order, tracked):
    for seed in range(60):
        (seen, gradient), (expected, wanted) = play(order, seed, tracked), play((0, 1, 2, 3), seed, tracked)
        assert seen == expected, seed
        assert_close(gradient, wanted)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_view_serves_what_row_major_memory_would(dtype):
    _, y = result_in(ORDERS[0], dtype)
    y.view([2, -1])[1, 6] = 7
    assert y[1, 1, 0, 0].item() == 7
    assert np.array_equal(y.view("uint8").numpy(), y.numpy().view("uint8"))
    with pytest.raises(ValueError, match="Use reshape"):
        y.transpose([0, 2, 3, 1]).view([-1, 4])


def test_a_write_to_a_reshaped_transpose_leaves_the_saved_result_alone():
    source, y = result_in(ORDERS[0])
    total = y.square().sum()
    y.transpose([0, 2, 3, 1]).reshape([-1, 4])[0] = 0
    total.backward()
    assert_close(source.grad, 2 * source)


def test_memory_that_is_handed_out_is_what_it_seems():
    _, y = result_in(ORDERS[0])
    assert np.from_dlpack(y.contiguous().detach()).flags.c_contiguous
    assert np.from_dlpack(ol.ones([2, 3, 3, 4]).transpose([0, 3, 1, 2]).contiguous()).flags.c_contiguous
    assert ol.nn.Parameter(y)._data.flags.c_contiguous
    assert y.data_ptr() == y.flatten().data_ptr() == y[1].data_ptr() - 4 * y.strides[0]
    assert np.array_equal(np.from_dlpack(y.detach()), y.numpy())


def test_views_that_both_layouts_allow_copy_nothing():
    _, y = result_in(ORDERS[0])
    for view in (y.flatten(2), y[:, 1:3], y.reshape([2, 2, 2, 3, 2]), y.flatten(2).transpose([0, 2, 1])):
        assert np.shares_memory(view._data, y._data)


def test_joining_cutting_and_copying_keep_the_layout():
    _, y = result_in(ORDERS[0])
    for result in (ol.concat([y, y], 1), *y.split(2, 1), y.clone(), y.tanh_()):
        assert result._data.transpose(ORDERS[0]).flags.c_contiguous


def test_a_gradient_in_any_layout_arrives_row_major():
    source, y = result_in(ORDERS[0])
    for times in (1, 2):
        (source * y.detach()).sum().backward()
        assert source.grad._data.flags.c_contiguous
        assert_close(source.grad, times * y)


def test_results_seem_row_major_and_borrowed_memory_does_not():
    images, heads = ol.randn([2, 4, 4, 3]), ol.randn([2, 3, 2, 4])
    convolved = F.conv2d(images, ol.randn([5, 3, 1, 1]), data_format="NHWC")
    first = F.relu(F.conv2d(images, ol.randn([5, 4, 3, 3])))
    for result in (convolved, first, F.scaled_dot_product_attention(heads, heads, heads), images.T * 2):
        result.view([-1])[1] = 9
        assert result.is_contiguous() and result.numpy().flat[1] == 9
    assert ol.from_numpy(normal(2, 3).T).strides == ol.from_dlpack(normal(2, 3).T).strides == [1, 3]
