"""What the loops need below Numba's level, vectors aside: pointers, atomics, C calls and the denormal mode."""

from __future__ import annotations

import functools
import operator
import platform
from typing import Any

from oarlock_comm.jit import intrinsic

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_FLUSH_TO_ZERO_AND_DENORMALS_ARE_ZERO = 0x8040


def declare(builder: Any, name: str, result: Any, *parameters: Any) -> Any:
    from llvmlite import ir
    from numba.core import cgutils

    return cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, parameters), name)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    return builder.call(declare(builder, name, result, *(argument.type for argument in arguments)), arguments)


def define_operator(function: Any, kinds: tuple[Any, ...], result_type: Any, generate: Any) -> None:
    """Teach Numba `function` on operands of the classes `kinds`. Unlike `overload`, this compiles nothing."""
    from numba.core.registry import cpu_target
    from numba.core.typing.templates import AbstractTemplate, infer_global
    from numba.extending import lower_builtin

    @infer_global(function)
    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, _keywords: Any) -> Any:
            fits = len(args) == len(kinds) and all(map(isinstance, args, kinds))
            result = result_type(*args) if fits else None
            return None if result is None else result(*args)

    lower_builtin(function, *kinds)(generate)
    cpu_target.target_context.refresh()


@functools.cache
def _pointer_type() -> Any:
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.intp)])

    for add in (operator.add, operator.iadd):
        define_operator(add, (types.CPointer, types.Integer), lambda start, _: start, generate)
    return types.CPointer


@intrinsic
def start_of(_typing: Any, array: Any) -> Any:
    """A pointer to an array's first element. As in C, `p[i]` is an element and `p + i` points to it."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return _pointer_type()(array.dtype)(array), generate


@intrinsic
def pointer(_typing: Any, address: Any, like: Any) -> Any:
    """The integer `address` as a pointer to numbers of the same type as `like`."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return _pointer_type()(types.unliteral(like))(types.intp, like), generate


@intrinsic
def data_of(_typing: Any, identity: Any, like: Any) -> Any:
    """`start_of` the NumPy array with this `id`, as a pointer to numbers of the same type as `like`.

    One signature then serves all ranks and layouts. The caller must hold the array, and never pass a NumPy scalar.
    """
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        field = builder.add(args[0], args[0].type(object.__basicsize__))  # Its first field, by NumPy's ABI.
        return builder.load(builder.inttoptr(field, context.get_value_type(signature.return_type).as_pointer()))

    return _pointer_type()(types.unliteral(like))(types.intp, like), generate


def on_stack(size: int) -> Any:
    """Gives `room(like)`: a pointer to `size` numbers of that type, on a cache line, until the function returns."""

    def room(_typing: Any, like: Any) -> Any:
        from numba import types

        def generate(context: Any, builder: Any, signature: Any, _args: Any) -> Any:
            with builder.goto_entry_block():
                start = builder.alloca(context.get_value_type(signature.return_type.dtype), size)
            start.align = 64
            return start

        return _pointer_type()(types.unliteral(like))(like), generate

    return intrinsic(room)


@intrinsic
def address(_typing: Any, start: Any) -> Any:
    from numba import types
    from numba.core import cgutils

    return types.intp(start), lambda _context, builder, _signature, args: builder.ptrtoint(args[0], cgutils.intp_t)


def keep_rolled(back_edge: Any) -> None:
    """Ask LLVM not to unroll the loop that this branch closes."""
    from llvmlite import ir

    module = back_edge.module
    loop = ir.MDValue(module, [], str(len(module.metadata)))  # It must refer to itself.
    loop.operands = (loop, module.add_metadata(["llvm.loop.unroll.disable"]))
    back_edge.set_metadata("llvm.loop", loop)


def emit_prefetch(builder: Any, location: Any, cache_level: int) -> None:
    from llvmlite import ir

    i32 = ir.IntType(32)
    byte = builder.bitcast(location, ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), byte, i32(0), i32(4 - cache_level), i32(1))


@intrinsic
def prefetch(_typing: Any, location: Any) -> Any:
    """Start to fetch a cache line. Any address is safe."""
    from numba import types

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        emit_prefetch(builder, args[0], cache_level=2)
        return context.get_dummy_value()

    return types.none(location), generate


@intrinsic
def atomic_load(_typing: Any, word: Any) -> Any:
    return word.dtype(word), lambda _context, builder, _signature, args: builder.load_atomic(args[0], "seq_cst", 8)


@intrinsic
def atomic_add(_typing: Any, word: Any, amount: Any) -> Any:
    """Returns the old value."""
    return word.dtype(word, word.dtype), lambda _context, builder, _, args: builder.atomic_rmw("add", *args, "seq_cst")


@intrinsic
def atomic_replace(_typing: Any, word: Any, expected: Any, new: Any) -> Any:
    """Whether the word held `expected`, and now holds `new`."""
    from numba import types

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*args, "seq_cst"), 1)

    return types.boolean(word, word.dtype, word.dtype), generate


def _call_at(result: Any, arguments: Any) -> Any:
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(result.bitwidth), [cgutils.intp_t] * len(arguments))
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), cgutils.unpack_tuple(builder, args[1]))

    return result(types.intp, types.UniTuple(types.intp, len(arguments))), generate


@intrinsic
def call_address(_typing: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address with a tuple of integers. Its result is taken as an `int`."""
    from numba import types

    return _call_at(types.int32, arguments)


@intrinsic
def call_for_word(_typing: Any, function: Any, arguments: Any) -> Any:
    """`call_address`, for a function that returns an address."""
    from numba import types

    return _call_at(types.intp, arguments)


def on_x86(name: str) -> Any:
    """An instruction without operands, by its name in LLVM. On other CPUs it does nothing."""

    def instruction(_typing: Any) -> Any:
        from llvmlite import ir
        from numba import types

        def generate(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
            if _IS_X86:
                call(builder, name, ir.VoidType())
            return context.get_dummy_value()

        return types.none(), generate

    return intrinsic(instruction)


pause = on_x86("llvm.x86.sse2.pause")  # Tells the core that this loop is only waiting.


def _call_with_control_word(builder: Any, instruction: str, value: Any = None) -> Any:
    from llvmlite import ir
    from numba.core import cgutils

    word = cgutils.alloca_once(builder, ir.IntType(32))
    if value is not None:
        builder.store(value, word)
    call(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), builder.bitcast(word, cgutils.voidptr_t))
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
