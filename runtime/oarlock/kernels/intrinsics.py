"""What the loops need and Numba does not offer: raw pointers, bit casts and the denormal mode."""

from __future__ import annotations

import platform
from typing import Any

from oarlock_comm.jit import intrinsic

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_FLUSH_TO_ZERO_AND_DENORMALS_ARE_ZERO = 0x8040


@intrinsic
def pointer(_typing: Any, address: Any, like: Any) -> Any:
    """The integer `address` as a pointer to numbers of the same type as `like`."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(like)(address, like), generate


@intrinsic
def shift_into_exponent(_typing: Any, value: Any) -> Any:
    """The float32 whose exponent field holds the lowest bits of the float32 `value`."""
    from llvmlite import ir

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(32))
        return builder.bitcast(builder.shl(bits, ir.IntType(32)(23)), ir.FloatType())

    return value(value), generate


def _call_with_control_word(builder: Any, instruction: str, value: Any = None) -> Any:
    from llvmlite import ir
    from numba.core import cgutils

    word = cgutils.alloca_once(builder, ir.IntType(32))
    if value is not None:
        builder.store(value, word)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{instruction}")
    builder.call(function, [builder.bitcast(word, cgutils.voidptr_t)])
    return builder.load(word)


@intrinsic
def flush_denormals(_typing: Any) -> Any:
    """Treat denormals as zero on this thread, on x86, where each costs a hundred cycles. Returns the old mode."""
    from numba import types

    def generate(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        if not _IS_X86:
            return context.get_constant(types.int32, 0)
        old = _call_with_control_word(builder, "stmxcsr")
        _call_with_control_word(builder, "ldmxcsr", builder.or_(old, old.type(_FLUSH_TO_ZERO_AND_DENORMALS_ARE_ZERO)))
        return old

    return types.int32(), generate


@intrinsic
def restore_denormals(_typing: Any, old: Any) -> Any:
    from numba import types

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if _IS_X86:
            _call_with_control_word(builder, "ldmxcsr", args[0])
        return context.get_dummy_value()

    return types.none(old), generate
