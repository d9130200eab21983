"""A tensor as a Python object: showing, copying and sharing it; dtypes, random state and places."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock.core import printing

from .support import leaf


def test_repr_follows_the_print_options(monkeypatch):
    monkeypatch.setattr(printing, "_options", dict(printing._options))
    x = ol.to_tensor([[1.25, 2.0], [3.0, 4.0]], "bfloat16", "cpu")
    assert repr(x) == (
        "Tensor(shape=[2, 2], dtype=bfloat16, place=Place(cpu), stop_gradient=True,\n"
        "       [[1.25, 2.  ],\n"
        "        [3.  , 4.  ]])"
    )
    ol.set_printoptions(precision=1, threshold=4, edgeitems=1, sci_mode=True)
    assert repr(ol.arange(9.0)).endswith("[0.0e+00, ..., 8.0e+00])")
    with pytest.raises(TypeError, match="precision is a count"):
        ol.set_printoptions(precision=-1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int8", "bool"])
@pytest.mark.parametrize("shape", [[], [0, 2], [2, 3]])
def test_copies_and_pickles_own_their_values(dtype, shape):
    x = ol.ones(shape, dtype)
    x.stop_gradient, x.mark = False, "kept"
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (twin.shape, twin.dtype, twin.place, twin.mark) == (shape, x.dtype, x.place, "kept")
        assert twin.stop_gradient == x.stop_gradient and twin.tolist() == x.tolist() == np.asarray(x).tolist()
        twin.set_value(ol.zeros_like(x))
        assert x.numpy().astype(bool).all()


def test_dlpack_shares_memory_both_ways():
    host = np.arange(6.0).reshape(2, 3).T
    x = ol.from_dlpack(host)
    through_capsule = ol.utils.dlpack.from_dlpack(capsule := ol.utils.dlpack.to_dlpack(x))
    copied = ol.from_dlpack(host, copy=True)
    host[0, 1] = 9
    assert x[0, 1].item() == np.from_dlpack(x)[0, 1] == 9 and copied[0, 1].item() == 3
    assert through_capsule.tolist() == host.tolist()
    through_capsule[0, 0] = 5
    assert host[0, 0] == 5
    with pytest.raises(ValueError, match="not been used yet"):
        ol.from_dlpack(capsule)
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(leaf([1]))
    with pytest.raises(TypeError, match="not a supported dtype"):
        ol.from_dlpack(np.ones(1, "complex64"))


def test_bfloat16_crosses_dlpack():
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    x = ol.to_tensor([1.5, 2], "bfloat16", "cpu")
    twin = ol.from_dlpack(Foreign(x))
    twin[1] = 3
    assert twin.dtype == ol.bfloat16 and x.tolist() == [1.5, 3] and twin.data_ptr() == x.data_ptr()


def test_arrays_of_any_class_keep_their_precision():
    assert ol.to_tensor(np.ma.array([0.1])).dtype == ol.float64 and ol.to_tensor([0.1]).dtype == ol.float32


def test_assigning_to_data_may_change_shape_and_dtype():
    x = leaf([1])
    x.sum().backward()
    x.data = ol.ones([2], "float64")
    x.sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (ol.float64, [1, 1])


def test_to_takes_a_dtype_a_place_or_a_tensor():
    x = leaf([1.5])
    assert x.to(x.place) is x and x.to("float32", copy=True) is not x
    results = [x.to("float64"), x.to("cpu", ol.float64, True), x.to(ol.ones([], "float64")), x.to(dtype="float64")]
    assert all(result.dtype == ol.float64 for result in results)
    results[1].backward()
    assert x.grad.tolist() == [1]


def test_limits_of_types():
    assert (ol.finfo("bfloat16").eps, ol.finfo(ol.float16).max, ol.iinfo("uint8").max) == (2**-7, 65504, 255)
    for describe, dtype in ((ol.finfo, "int32"), (ol.iinfo, "float32")):
        with pytest.raises(ValueError, match="describes"):
            describe(dtype)


def test_random_state_covers_both_streams_and_survives_a_file(tmp_path):
    def draw():
        return ol.rand([3]).tolist(), F.dropout(ol.ones([33])).tolist()

    draw()
    ol.save(ol.get_rng_state(), tmp_path / "state")
    expected = draw()
    ol.seed(99)
    ol.set_rng_state(ol.load(tmp_path / "state"))
    with pytest.raises(ValueError, match="get_rng_state"):
        ol.set_rng_state([{"seed": 1}])
    assert draw() == expected


@pytest.mark.parametrize(
    "ask", [lambda: ol.set_device("npu"), lambda: ol.XPUPlace(0), lambda: ol.to_tensor(1, place="xpu:0")]
)
def test_an_absent_place_says_so_and_lists_those_that_are_there(ask):
    before = ol.get_device()
    with pytest.raises(ValueError, match=r"There is no place '.pu(:0)?' here. Use one of: cpu"):
        ask()
    assert ol.get_device() == before and not (ol.is_compiled_with_xpu() or ol.is_compiled_with_rocm())


def test_a_name_guard_numbers_from_zero_and_then_goes_on():
    names = ol.utils.unique_name
    first = int(names.generate("probe").rpartition("_")[2])
    with names.guard("a_"):
        assert names.generate("probe") == "a_probe_0"
    assert names.generate("probe") == f"probe_{first + 1}"
