"""Kernels for small arrays, which Python calls as it would call a C extension.

On such arrays, the checks in Python and Numba's dispatcher cost more than the arithmetic. A direct kernel gets the
`id` of each argument, reads the arrays through NumPy's ABI, and makes its own result. It holds the GIL.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock_comm.jit import Lazy, address_of, c_function, inlined, intrinsic

from .native import address, call, call_for_word, pointer

_HEAD, _WORD = object.__basicsize__, 8  # An object's head ends with its type.
_NDIM, _SHAPE, _DTYPE, _FLAGS = (_HEAD + word * _WORD for word in (1, 2, 5, 6))
_C_CONTIGUOUS, _FLOAT32_NUMBER = 1, np.dtype("float32").num
_TYPE_NUMBER = _HEAD + _WORD + 4  # In a dtype. Tensors hold none of another byte order.
_NEW_ARRAY_SLOT = 93  # Of PyArray_New, in NumPy's table of functions.
_FAST_CALL = 0x80


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def direct(body: Callable[..., int]) -> Lazy:
    """`body` returns a new reference: from `new_array` or `new_integer`, or a `reference` to anything else."""
    part, arity = inlined(body), body.__code__.co_argcount

    @intrinsic
    def ids_at(_typing: Any, start: Any) -> Any:
        from numba import types

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(builder.inttoptr(args[0], context.get_value_type(signature.return_type).as_pointer()))

        return types.UniTuple(start, arity)(start), generate

    def method(_self: int, arguments: int, count: int) -> int:
        if count != arity:
            return 0  # Python raises.
        return part(*ids_at(arguments))

    def build() -> Any:
        definition = _Method(body.__name__.encode(), c_function(method), _FAST_CALL, None)
        create = _python_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        return create(ctypes.addressof(definition), definition, None)  # As its `self`, the definition stays alive.

    method.__name__ = body.__name__
    return Lazy.of(body, build)


@address_of
def none() -> int:
    return id(None)


@address_of
def _array_type() -> int:
    return id(np.ndarray)


@address_of
def _array_maker() -> int:
    find = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = find(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    return ctypes.c_int64.from_address(table + _NEW_ARRAY_SLOT * _WORD).value


@intrinsic
def reference(_typing: Any, identity: Any) -> Any:
    """A new reference to an object."""
    from llvmlite import ir

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        call(builder, "Py_IncRef", ir.VoidType(), builder.inttoptr(args[0], ir.IntType(8).as_pointer()))
        return args[0]

    return identity(identity), generate


def _from_python_api(name: str) -> Lazy:
    """A function of Python's C API whose arguments and result are all words. Objects go by their ids."""

    def definition(_typing: Any, words: Any) -> Any:
        from numba import types
        from numba.core import cgutils

        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return call(builder, name, cgutils.intp_t, *cgutils.unpack_tuple(builder, args[0]))

        return types.intp(types.UniTuple(types.intp, len(words))), generate

    return intrinsic(definition)


_value_of_int, _new_int = _from_python_api("PyLong_AsSsize_t"), _from_python_api("PyLong_FromSsize_t")
_dict_item, _length = _from_python_api("PyDict_GetItem"), _from_python_api("PyObject_Size")


@inlined
def integer(identity: int) -> int:
    """The value of a Python `int`."""
    return _value_of_int((identity,))


@inlined
def new_integer(value: int) -> int:
    return _new_int((value,))


@inlined
def item_of(mapping: int, key: int) -> int:
    """The id of a dict's item, or 0 if it has none."""
    return _dict_item((mapping, key))


@inlined
def length_of(container: int) -> int:
    return _length((container,))


@inlined
def axes_of(array: int) -> tuple[Any, Any]:
    """The number of axes, and a pointer to their lengths."""
    return np.intp(pointer(array + _NDIM, np.int32(0))[0]), pointer(pointer(array + _SHAPE, 0)[0], 0)


@inlined
def dense_size(value: int) -> Any:
    """The elements of a row-major float32 array, or 0 for any other object."""
    half = np.int32(0)
    if pointer(value + _HEAD - _WORD, 0)[0] != _array_type() or not pointer(value + _FLAGS, half)[0] & _C_CONTIGUOUS:
        return 0
    ndim, shape = axes_of(value)
    size = np.intp(pointer(pointer(value + _DTYPE, 0)[0] + _TYPE_NUMBER, half)[0] == _FLOAT32_NUMBER)
    while ndim:
        ndim -= 1
        size *= shape[ndim]
    return size


@inlined
def new_array(ndim: int, shape: Any) -> int:
    """An empty float32 array. If memory has run out it is 0, which the body must return."""
    return call_for_word(_array_maker(), (_array_type(), ndim, address(shape), _FLOAT32_NUMBER, 0, 0, 0, 0, 0))
