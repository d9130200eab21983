"""Tensors and operators, chiefly where NumPy or PyTorch habits would mislead."""

import numpy as np
import pytest

from .support import check, close, const, ints, leaf, rand

# Types and conversions


def test_python_floats_become_float32_and_arrays_keep_their_type(fw):
    for value, dtype in [
        (1, fw.int64),
        (1.0, fw.float32),
        (True, fw.bool),
        ([1, 2.5], fw.float32),
        (np.ones(2), fw.float64),
        (np.ones(2, "int32"), fw.int32),
    ]:
        assert fw.to_tensor(value).dtype == dtype
    assert fw.to_tensor([1], dtype="float64").numpy().dtype == np.float64


def test_creation_defaults(fw):
    for t in (fw.zeros([2]), fw.ones([2]), fw.full([2], 3), fw.eye(2), fw.arange(0, 1, 0.5)):
        assert t.dtype == fw.float32
    assert fw.arange(3).dtype == fw.int64
    assert fw.zeros_like(const(fw, [1], "int32")).dtype == fw.int32


def test_set_default_dtype(fw):
    fw.set_default_dtype("float64")
    try:
        assert fw.to_tensor(1.0).dtype == fw.zeros([1]).dtype == fw.float64
        assert fw.nn.Linear(1, 1).weight.dtype == fw.float64
    finally:
        fw.set_default_dtype("float32")
    assert fw.get_default_dtype() == "float32"


def test_scalars_do_not_widen_a_tensor(fw):
    x, i = const(fw, [1, 2]), ints(fw, [1, 2])
    for y in (x * 2.5, 2 - x, x * np.float64(2), x + const(fw, 1, "float64"), x * ints(fw, 2), i * 1.5):
        assert y.dtype == fw.float32
    assert (i + 1).dtype == (i**2).dtype == fw.int64


def test_mixed_float_widths_promote_and_gradients_come_back_narrow(fw):
    x = leaf(fw, [1, 2])
    y = x * const(fw, [3, 4], "float64")
    y.sum().backward()
    assert y.dtype == fw.float64 and x.grad.dtype == fw.float32
    close(x.grad, [3, 4])


def test_float_and_integer_tensors_need_a_cast(fw):
    x, i = const(fw, [1, 2]), ints(fw, [3, 4])
    with pytest.raises(Exception):
        x + i
    close(x + i.astype("float32"), [4, 6])
    assert fw.cast(const(fw, [1.9, -1.9]), "int32").tolist() == [1, -1]


def test_integer_division(fw):
    i = ints(fw, [3, -7])
    assert (i / 2).dtype == (i / i).dtype == fw.float32
    close(i / 2, [1.5, -3.5])
    assert (i // 2).tolist() == [1, -4] and (i % 2).tolist() == [1, 1]


def test_shape_size_and_python_conversions(fw):
    x = const(fw, [[1, 2, 3], [4, 5, 6]])
    assert isinstance(x.shape, list) and x.shape == [2, 3] and x.shape[:1] + [7] == [2, 7]
    assert (x.size, x.ndim, len(x), int(x.numel())) == (6, 2, 2, 6)
    assert [row.tolist() for row in x] == [[1, 2, 3], [4, 5, 6]]
    assert x[:1, :1].item() == 1 and bool(x[0, 0] == 1)
    with pytest.raises(Exception):
        bool(x > 0)


def test_numpy_conversion_copies_in_both_directions(fw):
    source = np.ones(2, "float32")
    x = fw.to_tensor(source)
    source[0] = 9
    x.numpy()[1] = 9
    close(x, [1, 1])
    close(np.asarray(x), [1, 1])


# Arithmetic


def test_broadcasting_sums_gradients_back_to_each_shape(fw):
    def f(a, b, c):
        return (a - b) * c / (b * b + 1)

    check(fw, f, f, rand(2, 1, 3), rand(4, 1, seed=1), rand(seed=2))
    a, b = const(fw, rand(2, 3)), const(fw, rand(2))
    with pytest.raises(Exception):
        a + b


def test_elementwise_functions(fw):
    x = np.abs(rand(5)) + 0.5
    for name in ("exp", "log", "log1p", "sqrt", "square", "sin", "cos", "tanh", "abs"):
        check(fw, getattr(fw, name), getattr(np, name), x)
    check(fw, fw.rsqrt, lambda a: a**-0.5, x)
    check(fw, lambda a, b: a**b + 2**a, lambda a, b: a**b + 2**a, x, rand(5, seed=1))


def test_gradients_at_ties_and_kinks(fw):
    for op, expected in [
        (fw.max, [0, 0, 0.5, 0.5]),
        (fw.abs, [-1, 0, 1, 1]),
        (fw.nn.functional.relu, [0, 0, 1, 1]),
        (lambda t: fw.clip(t, 0.0, 3.0), [0, 1, 1, 1]),
        (lambda t: fw.maximum(t, fw.zeros([4])), [0, 0.5, 1, 1]),
    ]:
        x = leaf(fw, [-1, 0, 3, 3])
        op(x).sum().backward()
        close(x.grad, expected)


def test_matmul_with_vectors(fw):
    for left, right in [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,))]:
        check(fw, fw.matmul, np.matmul, rand(*left), rand(*right, seed=1))


def test_matmul_broadcasts_batch_axes(fw):
    for left, right in [((2, 2, 3), (2, 3, 4)), ((2, 2, 3), (3, 4)), ((2, 3), (2, 3, 4)), ((2, 1, 2, 3), (1, 3, 3, 4))]:
        check(fw, lambda a, b: a @ b, np.matmul, rand(*left), rand(*right, seed=1))
    a, b = rand(2, 1, 2, 3), rand(3, 3, 4, seed=1)
    close(const(fw, a) @ const(fw, b), a @ b)


def test_matmul_transpose_flags(fw):
    a, b = rand(2, 3, 3), rand(3, 3, seed=1)
    check(fw, lambda x, y: fw.matmul(x, y, transpose_x=True), lambda x, y: x.swapaxes(1, 2) @ y, a, b)
    check(fw, lambda x, y: fw.matmul(x, y, transpose_y=True), lambda x, y: x @ y.T, a, b)
    check(fw, lambda x, y: fw.matmul(x, y, True, True), lambda x, y: x.swapaxes(1, 2) @ y.T, a, b)


def test_dot_of_matrices_works_row_by_row(fw):
    check(fw, fw.dot, lambda a, b: (a * b).sum(1), rand(2, 3), rand(2, 3, seed=1))


# Reductions


def test_reductions_take_axis_lists_and_keepdim(fw):
    for name in ("sum", "mean", "max", "min", "prod"):
        op, ref, x = getattr(fw, name), getattr(np, name), rand(2, 3, 2)
        check(fw, op, ref, x)
        check(fw, lambda t: op(t, axis=1), lambda a: ref(a, 1), x)
        check(fw, lambda t: op(t, axis=[0, -1], keepdim=True), lambda a: ref(a, (0, 2), keepdims=True), x)


def test_variance_is_unbiased_by_default(fw):
    check(fw, lambda t: t.var(axis=1), lambda a: a.var(1, ddof=1), rand(2, 4))
    check(fw, lambda t: t.std(unbiased=False), np.std, rand(2, 4))


def test_counting_and_argmax_give_int64(fw):
    x = const(fw, [[1, 5, 5], [7, 0, 2]])
    assert (x > 1).sum().dtype == x.astype("int32").sum().dtype == x.argmax().dtype == fw.int64
    close((x > 1).sum(), 4)
    close(x.argmax(), 3)
    close(x.argmax(axis=1, keepdim=True), [[1], [0]])


# Shapes


def test_reshape_zero_copies_an_axis(fw):
    check(fw, lambda t: t.reshape([0, -1, 2]), lambda a: a.reshape(2, 6, 2), rand(2, 3, 4))
    x = const(fw, rand(2, 3))
    for shape in ([-1, -1], [4, -1]):
        with pytest.raises(Exception):
            fw.reshape(x, shape)
    assert x.shape == [2, 3]


def test_squeeze_unsqueeze_flatten(fw):
    x = fw.zeros([1, 3, 1, 2])
    assert x.squeeze().shape == [3, 2]
    assert x.squeeze([0, 1]).shape == [3, 1, 2]  # an axis longer than 1 is left alone
    assert x.unsqueeze([0, 2]).shape == [1, 1, 1, 3, 1, 2]
    assert fw.flatten(x).shape == [6] and fw.flatten(x, 1, 2).shape == [1, 3, 2]


def test_transpose_expand_tile(fw):
    x = rand(2, 1, 3)
    check(fw, lambda t: t.transpose([2, 0, 1]), lambda a: a.transpose(2, 0, 1), x)
    check(fw, lambda t: t.expand([2, -1, 4, -1]), lambda a: np.broadcast_to(a, (2, 2, 4, 3)), x)
    check(fw, lambda t: fw.tile(t, [2, 2]), lambda a: np.tile(a, (2, 2)), x)


def test_split_takes_a_count_or_lengths(fw):
    x = leaf(fw, rand(6, 2))
    assert [p.shape[0] for p in fw.split(x, 2)] == [3, 3]
    with pytest.raises(Exception):
        fw.split(x, 4)
    parts = fw.split(x, [1, -1, 2], axis=0)
    assert [p.shape[0] for p in parts] == [1, 3, 2]
    parts[1].sum().backward()
    close(x.grad[:, 0], [0, 1, 1, 1, 0, 0])


def test_concat_and_stack(fw):
    a, b = rand(2, 3), rand(2, 3, seed=1)
    check(fw, lambda x, y: fw.concat([x, y, x], axis=-1), lambda x, y: np.hstack([x, y, x]), a, b)
    check(fw, lambda x, y: fw.stack([x, y], axis=1), lambda x, y: np.stack([x, y], 1), a, b)


# Indexing


def test_basic_indexing(fw):
    s = np.s_
    for key in (1, s[1, 2, -1], s[:, 1:, ::2], s[..., None, 0], s[:, ::-1], s[-5:9]):
        check(fw, lambda t: t[key], lambda a: a[key], rand(2, 3, 4))
    x = const(fw, [1, 2])
    with pytest.raises(Exception):
        x[2]


def test_repeated_indices_add_their_gradients(fw):
    rows, cols, x = [0, 2, 0], [1, 1, 1], rand(3, 2)
    check(fw, lambda t: t[rows], lambda a: a[rows], x)
    check(fw, lambda t: t[ints(fw, rows), ints(fw, cols)], lambda a: a[rows, cols], x)


def test_masks_and_where(fw):
    x = rand(3, 3)
    check(fw, lambda t: t[t > 0], lambda a: a[a > 0], x)
    check(fw, lambda t, u: fw.where(t > 0, t, u), lambda a, b: np.where(a > 0, a, b), x, rand(3, seed=1))
    close(fw.nonzero(const(fw, [0, 4, 5])), [[1], [2]])


def test_setitem_routes_gradients_to_the_assigned_value(fw):
    def f(x, v):
        y = x * 2
        y[1:, ::2] = v
        y[0, 0] = 5.0
        return y

    check(fw, f, f, rand(3, 4), rand(2, seed=1))


def test_slices_and_reshapes_are_views(fw):
    x = fw.zeros([2, 2])
    x[0][1] = 1.0
    x.reshape([4])[2] = 2.0
    x[x == 0] = -1.0
    close(x, [[-1, 1], [2, -1]])
