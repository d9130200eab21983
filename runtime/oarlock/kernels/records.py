"""Kernels that find their arguments in a record in memory.

Numba optimises a body again inside each function that calls it, and compiles code to unpack each argument from Python.
For a long body with many arguments that takes more time than the body itself. One that takes the address of a record
is compiled once, and so are the `linked` parts that it hands the address to.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock_comm.jit import Lazy, c_function, compiled, inlined, intrinsic

from .native import address, call_address, pointer, start_of
from .threads import parallel


@functools.cache
def _layout(record: Any) -> str:
    """A record is a NamedTuple of integers, floats, and NamedTuples of integers."""
    kinds = typing.get_type_hints(record).values()
    return "".join("q" if kind is int else "d" if kind is float else _layout(kind) for kind in kinds)


def _numba_type(kind: Any) -> Any:
    from numba import types

    if kind in (int, float):
        return types.int64 if kind is int else types.float64
    return types.NamedUniTuple(types.int64, len(kind._fields), kind)


def reader(record: type) -> Lazy:
    """For compiled functions: gives the record that lies at an address."""
    kinds = list(typing.get_type_hints(record).values())  # Here, so that the cache notices a change in them.

    def read(_typing: Any, _address: Any) -> Any:
        from numba import types

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(builder.inttoptr(args[0], context.get_value_type(signature.return_type).as_pointer()))

        return types.BaseTuple.from_types(list(map(_numba_type, kinds)), record)(types.intp), generate

    return intrinsic(read)


def address_in(array: np.ndarray | None) -> int:
    """As `native.data_of` finds it, at a seventh of the cost of `array.ctypes.data`."""
    return 0 if array is None else ctypes.c_ssize_t.from_address(id(array) + object.__basicsize__).value


@inlined
def floats(address: int) -> Any:
    return pointer(address, np.float32(0))


@parallel
def _launch(start: int, stop: int, thread: int, body: int, words: np.ndarray) -> None:
    call_address(body, (start, stop, thread, address(start_of(words))))


@compiled()
def _launch_rounds(rounds: int, count: int, work: int, body: int, words: np.ndarray) -> None:
    for _ in range(rounds):
        _launch(count, work, body, words)
        words[-1] += 1


def on_record(body: Callable[[int, int, int, int], None]) -> Callable[..., None]:
    """As `parallel`, for `body(start, stop, thread, address)`, to call as `kernel(count, work, record, rounds=1)`.

    Each round begins when the last has ended, with the record's last field one greater. The caller must keep alive the
    arrays whose addresses are in the record.
    """
    found = functools.cache(lambda: c_function(body))

    def kernel(count: int, work: int, record: Any, rounds: int = 1) -> None:
        fields: list[Any] = []
        for field in record:
            fields += field if isinstance(field, tuple) else (field,)
        words = np.frombuffer(bytearray(struct.pack(_layout(record.__class__), *fields)), np.int64)
        if rounds == 1:
            _launch(count, work, found(), words)
        else:
            _launch_rounds(rounds, count, work, found(), words)

    return kernel
