"""The compiled part of the shared-memory transport: flags with memory ordering, and the reduction."""

from __future__ import annotations

from typing import Any

import numpy as np

from .jit import compiled, intrinsic
from .transport import AVG, MAX, MIN, PROD, SUM

WAITING, AGREED, DISAGREED, NEWS = range(4)
# A rank's row of flags: its count, then its digests for even and odd counts. It fills two cache lines.
# A rank that has news announces the complement of its digest, which is negative.
FLAGS_PER_RANK = 16
_BLOCK = 2048  # Elements summed at a time, so that the partial sums stay in the first-level cache.


@intrinsic
def _load_acquire(_typing: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load_atomic(context.make_array(row)(context, builder, args[0]).data, "acquire", 8)

    return row.dtype(row), generate


@intrinsic
def _store_release(_typing: Any, row: Any, _value: Any) -> Any:
    from numba import types

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        builder.store_atomic(args[1], context.make_array(row)(context, builder, args[0]).data, "release", 8)
        return context.get_dummy_value()

    return types.none(row, row.dtype), generate


@intrinsic
def _increment_if(_typing: Any, row: Any, _expected: Any) -> Any:
    from numba import types

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        count, expected = context.make_array(row)(context, builder, args[0]).data, args[1]
        exchange = builder.cmpxchg(count, expected, builder.add(expected, expected.type(1)), "monotonic")
        return builder.extract_value(exchange, 1)

    return types.boolean(row, row.dtype), generate


@intrinsic
def _block_on_stack(_typing: Any, like: Any) -> Any:
    """An array of `_BLOCK` elements, until the caller returns."""
    from numba import types
    from numba.np.arrayobj import populate_array

    kind = types.Array(like.dtype, 1, "C")

    def generate(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        array, item = context.make_array(kind)(context, builder), context.get_data_type(like.dtype)
        with builder.goto_entry_block():
            data = builder.alloca(item, _BLOCK)
        data.align = 64
        length, step = (context.get_constant(types.intp, each) for each in (_BLOCK, context.get_abi_sizeof(item)))
        populate_array(array, data=data, shape=[length], strides=[step], itemsize=step, meminfo=None)
        return array._getvalue()

    return kind(like), generate


@compiled()
def claim(counter: np.ndarray, limit: int) -> int:
    """The next number below `limit` that no rank has taken, or -1."""
    while True:
        number = _load_acquire(counter)
        if number >= limit:
            return -1
        if _increment_if(counter, number):
            return number


@compiled()
def survey(flags: np.ndarray, count: int) -> int:
    """Whether every rank has announced `count`, with one digest, and whether any has news."""
    is_agreed, signs = True, 0
    for rank in range(len(flags)):
        if _load_acquire(flags[rank]) < count:
            return WAITING
        word, first = flags[rank, 1 + count % 2], flags[0, 1 + count % 2]
        is_agreed &= word == first or word == ~first
        signs |= word
    return DISAGREED if not is_agreed else NEWS if signs < 0 else AGREED


@compiled()
def announce(flags: np.ndarray, rank: int, count: int, digest: int) -> int:
    """Publish this rank's count, and with it everything that it has written. Returns the `survey`."""
    flags[rank, 1 + count % 2] = digest
    _store_release(flags[rank], count)
    return survey(flags, count)


@compiled()
def reduce_slice(rows: np.ndarray, start: int, own: np.ndarray, rank: int, reduction: int, share: bool) -> None:
    """Reduce `own` with the other ranks' rows from `start` on, in rank order, into `own`.

    With `share` the result also replaces what was read from the other rows.
    """
    ranks = len(rows)
    if ranks == 2 and share and reduction in (SUM, AVG):
        # One sweep that reads and writes at once. The order of two terms does not matter.
        theirs, scale = rows[1 - rank, start:], own.dtype.type(0.5 if reduction == AVG else 1)
        for i in range(own.size):
            own[i] = theirs[i] = (own[i] + theirs[i]) * scale
        return
    partial = _block_on_stack(own)
    divisor = own.dtype.type(ranks)
    for low in range(0, own.size, _BLOCK):
        count = min(_BLOCK, own.size - low)
        mine = own[low : low + count]
        so_far = mine if rank == 0 else rows[0, start + low :]
        for other in range(1, ranks):
            term = mine if other == rank else rows[other, start + low :]
            if reduction == MAX:
                for i in range(count):
                    partial[i] = np.maximum(so_far[i], term[i])
            elif reduction == MIN:
                for i in range(count):
                    partial[i] = np.minimum(so_far[i], term[i])
            elif reduction == PROD:
                for i in range(count):
                    partial[i] = so_far[i] * term[i]
            elif reduction == AVG and other == ranks - 1:
                for i in range(count):
                    partial[i] = (so_far[i] + term[i]) / divisor
            else:
                for i in range(count):
                    partial[i] = so_far[i] + term[i]
            so_far = partial
        for other in range(ranks):
            if other == rank or share:
                target = mine if other == rank else rows[other, start + low :]
                for i in range(count):
                    target[i] = partial[i]
