"""What Paddle cannot vouch for in shapes, indexing and sorting: its defects, our errors, and costs."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
from oarlock.core.op import REGISTRY
from oarlock.ops.indexing import _check_range

from .support import assert_close, leaf, normal

X = ol.zeros([2, 3])


def ints(*values):
    return ol.to_tensor(list(values))


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: X.reshape([4, -1]), ValueError, r"reshape cannot make float32\[2, 3\]"),
        (lambda: X.flatten(2), ValueError, r"flatten\(float32\[2, 3\]\): Axis 2"),
        (lambda: X.moveaxis([0, 0], [0, 1]), ValueError, "distinct axes"),
        (lambda: X.T.view([6]), ValueError, "Use reshape"),
        (lambda: X.view("float64"), ValueError, "whole values"),
        (lambda: X.tile([-1]), ValueError, "negative"),
        (lambda: ol.broadcast_tensors([X, X.T]), ValueError, r"broadcast_tensors\(\[2, 3\], \[3, 2\]\)"),
        (lambda: ol.stack([X, X.T]), ValueError, "one shape"),
        (lambda: ol.stack([X, X.double()]), ValueError, "one dtype"),
        (lambda: X.unstack(num=1), ValueError, "num=1"),
        (lambda: X.flip([0, -2]), ValueError, "twice"),
        (lambda: X.roll([1, 2]), ValueError, "one shift for each axis"),
        (lambda: X.repeat_interleave(ints(1, 2), 1), ValueError, "each of the 3"),
        (lambda: X.repeat_interleave(ints(3, -1), 0), ValueError, "-1 times"),
        (lambda: X.repeat_interleave(ints(1, 2), 0, output_size=4), ValueError, "add up to 3"),
        (lambda: X.diagonal(0, 1, -1), ValueError, "different axes"),
        (lambda: X[0].tril(), ValueError, "need a matrix"),
        (lambda: X.topk(4), ValueError, "k <= 3"),
        (lambda: ints(1, -1).bincount(), ValueError, "negative"),
        (lambda: ol.searchsorted(X, X.T), ValueError, "searchsorted cannot look"),
        (lambda: X[X], IndexError, "holds integers"),
        (lambda: X[X.T > 0], IndexError, "does not match"),
        (lambda: X.gather(ints(2)), IndexError, "index 2 is out of"),
        (lambda: X.gather(X), TypeError, "gather needs integer"),
        (lambda: X.narrow(1, 2, 2), ValueError, "narrow cannot"),
        (lambda: X.slice([0], [0, 1], [1]), ValueError, "one start and one end"),
        (lambda: X.gather_nd(ints(0, 0, 0)), ValueError, "at most 2"),
        (lambda: X.scatter(ints(0), X.T), ValueError, r"values of shape \[1, 3\]"),
        (lambda: X.index_add(ints(0, 2), 0, X), IndexError, "index 2 is out of"),
        (lambda: X.index_add(ints(0, 1), 0, X.double()), TypeError, "index_add"),
        (lambda: X.take_along_axis(ints([0], [0], [0]), 1), ValueError, "take_along_axis cannot"),
        (lambda: X.put_along_axis(ints([0]), 1, 0, "sum"), ValueError, "Use one of"),
        (lambda: X.put_along_axis(ints([0]), X.T, 0), ValueError, "put_along_axis"),
        (lambda: X.masked_fill(X.T > 0, 1), ValueError, "masked_fill"),
        (lambda: X.squeeze(axis=0, dim=0), ValueError, "Pass one"),
    ],
)
def test_bad_input_is_explained(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_the_range_check_for_devices_finds_each_index_its_axis():
    x, inside = np.zeros((2, 3, 4, 5)), np.array([-2, 1])
    _check_range(x, (inside, None, ..., np.array([-5, 4])))
    for key in ((inside, True, ..., np.array([-5]), slice(None)), (None, slice(None), slice(None), np.array([4]), ...)):
        with pytest.raises(IndexError, match="length 4"):
            _check_range(x, key)


@pytest.mark.parametrize("key", [(None, slice(None), None, 1), ([0, 1], None, [1, 2]), (None, [0, 1]), ([-1, -1],)])
def test_new_axes_and_negative_indices_follow_numpy(key):
    values = normal(2, 3, 4)
    x, expected = leaf(values), np.zeros_like(values)
    x[key].sum().backward()
    np.add.at(expected, key, 1)
    assert_close(x[key], values[key])
    assert_close(x.grad, expected)


def test_an_overwritten_update_gets_no_gradient():
    updates = leaf([1, 2, 3])
    result = ol.scatter(ol.zeros([2]), ints(1, 1, 0), updates)
    result.sum().backward()
    assert result.tolist() == [3, 2] and updates.grad.tolist() == [0, 1, 1]


def test_the_value_of_masked_fill_gets_its_gradient():
    value = leaf(2)
    X.masked_fill(X == 0, value).sum().backward()
    assert value.grad.item() == 6


@pytest.mark.parametrize(
    "reduce, include_self, values, for_x, for_values",
    [
        ("mul", True, [0, 3, 5], [0, 1, 5], [6, 0, 4]),
        ("mul", False, [0, 0, 5], [0, 1, 0], [0, 0, 1]),
        ("amax", True, [2, 2, 5], [1 / 3, 1, 0], [1 / 3, 1 / 3, 1]),
        ("amax", False, [2, 2, 5], [0, 1, 0], [1 / 2, 1 / 2, 1]),
    ],
)
def test_put_along_axis_at_zeros_and_ties(reduce, include_self, values, for_x, for_values):
    x, new = leaf([2, 3, 4]), leaf(values)
    x.put_along_axis(ints(0, 0, 2), new, 0, reduce, include_self).sum().backward()
    assert_close(x.grad, for_x)
    assert_close(new.grad, for_values)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("flaw", ["none", "ties", "nan", "few numbers"])
def test_topk_takes_the_first_of_equal_values(flaw, largest, either_kernels):
    values = normal(4, 900).round(1 if flaw == "ties" else 9)
    values[1, {"nan": slice(5, 7), "few numbers": slice(2, None)}.get(flaw, slice(0))] = np.nan
    keys = np.nan_to_num(values, nan=99) * (-1 if largest else 1)
    assert ol.to_tensor(values).topk(6, largest=largest).indices.tolist() == keys.argsort(kind="stable")[:, :6].tolist()


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_in_rows_is_numpys_for_each(side):
    edges = np.sort([[-np.inf, 0, 0, 1, np.inf, np.nan], [1, 2, 2, 2, 3, 4]])
    values = np.array([[-np.inf, 0, 2, np.inf, np.nan]] * 2)
    expected = [np.searchsorted(row, wanted, side).tolist() for row, wanted in zip(edges, values)]
    assert ol.searchsorted(ol.to_tensor(edges), ol.to_tensor(values), side=side).tolist() == expected


def test_unique_keeps_each_nan():
    values, inverse = ol.to_tensor([np.nan, 1, np.nan]).unique(return_inverse=True)
    assert_close(values, [1, np.nan, np.nan])
    assert inverse.tolist() == [1, 0, 2]


def test_no_coordinates_stand_for_the_whole():
    index = ol.zeros([4, 0], "int64")
    assert X.gather_nd(index).shape == [4, 2, 3]
    assert_close(X.scatter_nd_add(index, ol.ones([4, 2, 3])), np.full((2, 3), 4))


@pytest.mark.parametrize("rows", [list, ol.unbind, ol.unstack])
def test_the_rows_send_back_one_gradient_together(rows, monkeypatch):
    monkeypatch.setattr(REGISTRY["scatter_into_zeros"], "run", None)
    x = leaf(normal(50, 2))
    sum(row.sum() for row in rows(x)).backward()
    assert_close(x.grad, np.ones((50, 2)))


def test_shapes_and_sizes_are_stored_as_plain_values():
    assert b"oarlock" not in pickle.dumps([X.shape, X.size])
    assert copy.deepcopy([X.shape, X.size]) == [[2, 3], 6] and X[0, X.size - 6].ndim == 0
