"""Reading and writing by index, beside Paddle's."""

import numpy as np
import pytest

from .support import integers, mask, normal, uniform

X, M, V = normal(3, 4, 5), normal(4, 3), normal(5)
ROWS = np.array([2, 0, 2, -1])

KEYS = {
    "int": lambda fw: -1,
    "ints": lambda fw: (1, -2, 3),
    "numpy-int": lambda fw: (np.int64(1), slice(np.int32(1), None)),
    "slices": lambda fw: (slice(1, None), slice(None, None, 2), slice(-9, 99)),
    "backwards": lambda fw: (slice(None, None, -1), slice(3, 0, -2)),
    "ellipsis": lambda fw: (0, ..., slice(2)),
    "none": lambda fw: (slice(None), None, 1),
    "all": lambda fw: ...,
    "true": lambda fw: True,
    "tensor-0d": lambda fw: (fw.to_tensor(1), slice(fw.to_tensor(1), fw.to_tensor([3]))),
    "list": lambda fw: [2, 0],
    "array": lambda fw: (slice(None), np.array([[0, 3], [1, 2]])),
    "range": lambda fw: (range(3), [1, 0, -1]),
    "tensor": lambda fw: (..., fw.to_tensor([4, 0], "int32")),
    "int-and-list": lambda fw: (0, slice(None), [1, 2]),
    "apart": lambda fw: ([0, 1], slice(None), [1, 2]),
    "broadcast": lambda fw: (fw.to_tensor([[0], [2]]), fw.to_tensor([1, 3, 0])),
    "mask": lambda fw: fw.to_tensor(mask(3, 4, 5)),
    "mask-rows": lambda fw: fw.to_tensor(mask(3, 4)),
    "mask-inner": lambda fw: (slice(None), [True, False, True, True]),
    "mask-and-int": lambda fw: (fw.to_tensor([True, False, True]), 1),
}


@pytest.mark.parametrize("key", KEYS)
def test_getitem(compare, key):
    compare(lambda fw, x: x[KEYS[key](fw)], X)


@pytest.mark.parametrize("value", ["number", "tensor"])
@pytest.mark.parametrize("key", KEYS)
def test_setitem(compare, key, value):
    def assigned(fw, x, other):
        y, at = x * 2, KEYS[key](fw)
        y[at] = 7.0 if value == "number" else other[at] * 3
        return y

    compare(assigned, X, X + 1)


def assigned(x, key, value):
    y = x.clone()
    y[key] = value
    return y


CASES = {
    "get-empty": (lambda fw, x: [x[[]], x[2:1], x[False], x[x > 99]], M),
    "get-repeats": (lambda fw, x: [x[[0, 0, 1]], x[[fw.to_tensor(0), fw.to_tensor(1)]]], M),
    "get-0d": (lambda fw, x: [x[...], x[None], x[()]], normal()),
    "set-broadcast": (lambda fw, x, v: [assigned(x, (..., slice(2), slice(None)), v), assigned(x, [0, 2], v)], X, V),
    "set-data": (lambda fw, x: [assigned(x, 0, np.arange(3.0)), assigned(x, (0, 0), fw.to_tensor([5]))], M),
    "set-int": (lambda fw, x: [assigned(x, 0, 2.7), assigned(x, x > 1, True)], integers(0, 4, 5)),
    "set-constant": (lambda fw, v: assigned(fw.zeros([2, 5]), 1, v), V),
    "slice": (
        lambda fw, x: [fw.slice(x, [0, -1], [1, -9], [99, -1]), x.slice([1], fw.to_tensor([1]), [fw.to_tensor(3)])],
        X,
    ),
    "strided_slice": (lambda fw, x: fw.strided_slice(x, [0, 2], [0, 4], [9, -9], [2, -2]), X),
    "index_fill": (lambda fw, x, i: [x.index_fill(i, 1, 9.0), x.clone().index_fill_(i, 0, 1.0)], M, ROWS[:2]),
    "index_put": (lambda fw, x, i, v: [x.index_put((i, i), v), x.index_put((i,), v[0], True)], M, ROWS[:2], V[:2]),
    "scatter_add": (lambda fw, x, i: x.scatter_add(1, i, x * 2), M, integers(0, 3, 4, 3)),
    "narrow": (lambda fw, x: [x.narrow(1, 1, 2), fw.narrow(x, -1, fw.to_tensor(-2), 2)], X),
    "nonzero": (lambda fw, x: [x.nonzero(), fw.nonzero(input=x, as_tuple=True), fw.nonzero(x[0, :0])], mask(3, 4)),
    "masked_select": (lambda fw, x, m: [x.masked_select(m), fw.masked_select(x[0], m)], M, mask(4, 3)),
    "masked_fill": (lambda fw, x, m: [x.masked_fill(m, -1e4), x.masked_fill(m[0].astype("int32"), 2)], M, mask(4, 3)),
    "masked_fill-tensor": (
        lambda fw, x, m: [x.masked_fill(m, fw.full([1], 3.0)), x[0].masked_fill(m, 1.0)],
        M,
        mask(4, 3),
    ),
    "masked_fill-int": (lambda fw, x: x.masked_fill(x > 1, 2.7), integers(0, 4, 5)),
    "gather": (lambda fw, x, i: [x.gather(i), x.gather(i[:, None], fw.to_tensor(1)), x.gather(i[0], -1)], X, ROWS % 3),
    "gather-torch": (lambda fw, x, i: [x.gather(1, i), fw.gather(input=x, dim=0, index=i)], M, integers(0, 3, 2, 2)),
    "gather_nd": (
        lambda fw, x, i: [x.gather_nd(i), x.gather_nd(i[0, 0]), x.gather_nd(i[..., :1])],
        X,
        integers(0, 3, 2, 4, 3),
    ),
    "index_select": (
        lambda fw, x, i: [x.index_select(i), x.index_select(i, dim=-1), x.index_select(1, i)],
        X,
        ROWS % 3,
    ),
    "index_select-empty": (lambda fw, x, i: x.index_select(i[:0], 1), X, ROWS),
    "index_sample": (lambda fw, x, i: x.index_sample(i), M, integers(0, 3, 4, 5)),
    "index_add": (
        lambda fw, x, i, v: [x.index_add(i, 1, v), x.index_add(i, -1, v, 2.5), x.index_add(1, i, v, alpha=-1)],
        M,
        ROWS % 3,
        normal(4, 4),
    ),
    "scatter": (
        lambda fw, x, i, u: [x.scatter(i, u), x.scatter(i[:, None], u), x.scatter(i[0], u[0])],
        M,
        ROWS[1:] % 4,
        M[1:] + 1,
    ),
    "scatter-sum": (lambda fw, x, i, u: fw.scatter(x, i, u, overwrite=False), M, ROWS % 4, M + 1),
    "scatter-torch": (
        lambda fw, x, i, u: [
            x.scatter(1, i, u),
            x.scatter(0, i, value=3.0),
            x.scatter(dim=1, index=i, src=u, reduce="add"),
        ],
        M,
        np.array([[2, 0], [1, 2]]),
        normal(2, 2),
    ),
    "scatter_nd_add": (
        lambda fw, x, i, u: [x.scatter_nd_add(i, u), fw.scatter_nd(i, u, [3, 4, 5])],
        X,
        integers(0, 3, 2, 6, 2),
        normal(2, 6, 5),
    ),
    "take_along_axis": (
        lambda fw, x, i: [
            x.take_along_axis(i, 1),
            x.take_along_axis(i, dim=0, broadcast=False),
            x[:1].take_along_axis(i[..., :1], -2),
        ],
        X,
        integers(0, 3, 3, 2, 1),
    ),
    "take_along_axis-negative": (lambda fw, x, i: fw.take_along_axis(x.detach(), i, 0), V, ROWS),
    "put_along_axis-broadcast": (
        lambda fw, x, i, v: [
            x.put_along_axis(i, 9.0, 1),
            x.put_along_axis(i, v, 1),
            x.put_along_axis(i, 9.0, 0, broadcast=False),
        ],
        M,
        np.array([[2, 0]]),
        normal(2),
    ),
    "put_along_axis-ints": (
        lambda fw, x, i, v: [x.put_along_axis(i, v, 0, how, False) for how in ("mean", "amax", "amin", "mul")],
        integers(-5, 5, 5),
        ROWS % 4,
        integers(-9, 0, 4),
    ),
    "assign": (lambda fw, x: [fw.assign(x), fw.assign([1.0, 2]), fw.assign(3), fw.assign(np.ones(2, "int32"))], V),
    "assign-output": (lambda fw, x: [fw.assign(x, fw.ones([5])), fw.assign(x, fw.ones([2], "int32"))], V),
}


@pytest.mark.parametrize("case", CASES)
def test_matches_paddle(compare, case):
    compare(*CASES[case])


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["assign", "add", "mul", "multiply", "mean", "amax", "amin"])
def test_put_along_axis(compare, reduce, include_self):
    compare(
        lambda fw, x, i, v: fw.put_along_axis(x, i, v, 1, reduce, include_self),
        uniform(0.5, 2, 3, 4),
        np.array([[0, 0, 3], [2, 2, 2], [1, 0, 3]]),
        uniform(0.5, 2, 3, 3),
    )
