"""Stores that pass the caches by. An ordinary store first reads its line: a waste, if the result will not stay."""

from __future__ import annotations

from typing import Any

from oarlock_comm.jit import inlined, intrinsic

from ..core.memory import LINE
from .native import address, on_x86
from .simd import emit_store

STREAMED = 1 << 21  # From so many elements of float32, a result has left the caches when it is next read.


@inlined
def should_stream(start: Any, size: int) -> bool:
    """For a new result of `size` elements in all."""
    return size >= STREAMED and address(start) % LINE == 0


@intrinsic
def store_or_stream(_typing: Any, start: Any, value: Any, _streams: Any) -> Any:
    """Write a whole vector. One that `streams` must be aligned to its size, and be followed by `end_streams`."""
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        with builder.if_else(args[2]) as (streaming, ordinary):
            with streaming:
                target, size = builder.bitcast(args[0], args[1].type.as_pointer()), value.lanes * value.dtype.bitwidth
                hint = builder.module.add_metadata([ir.IntType(32)(1)])
                builder.store(args[1], target, align=size // 8).set_metadata("nontemporal", hint)
            with ordinary:
                emit_store(builder, *args[:2])
        return context.get_dummy_value()

    return types.none(start, value, types.boolean), generate


end_streams = on_x86("llvm.x86.sse.sfence")  # x86 does not order such stores with others, as it does all else.
