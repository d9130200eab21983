"""What the tests of kernels share."""

import contextlib
import ctypes
import mmap

import numpy as np

import oarlock as ol
from oarlock.kernels import threads

from ..support import assert_close, normal, reference_kernels


@contextlib.contextmanager
def on_threads(count):
    before = threads.thread_count()
    threads.set_thread_count(count)
    try:
        yield
    finally:
        threads.set_thread_count(before)


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def fenced(array):
    """A copy, with the same order of axes in memory, that ends where unreadable memory begins."""
    pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + pages), mmap.PAGESIZE, 0) == 0
    order = np.argsort([-abs(step) for step in array.strides], kind="stable")
    flat = block[pages - array.nbytes : pages].view(array.dtype)
    copy = flat.reshape(array.transpose(order).shape).transpose(np.argsort(order))
    copy[...] = array
    return copy


def results_of(function, *arrays):
    """The value, and the gradient of each floating input. The tensors use the arrays' own memory and layout."""
    inputs = [ol.from_dlpack(array) for array in arrays]
    floating = [tensor for tensor in inputs if tensor.is_floating_point()]
    for tensor in floating:
        tensor.stop_gradient = False
    output = function(*inputs)
    output.backward(ol.to_tensor(normal(*output.shape, seed=9)).astype(output.dtype))
    return [tensor.numpy() for tensor in (output, *(tensor.grad for tensor in floating))]


def check_against_reference(function, *arrays, tolerance=1e-5):
    """The kernels agree with the references, read nothing past their inputs, and give one result on any threads."""
    with reference_kernels():
        expected = results_of(function, *arrays)
    with on_threads(1):
        alone = results_of(function, *map(fenced, arrays))
    with on_threads(3):
        shared = results_of(function, *map(fenced, arrays))
    for actual, again, wanted in zip(alone, shared, expected, strict=True):
        assert_close(actual, wanted, tolerance)
        np.testing.assert_array_equal(actual, again)
