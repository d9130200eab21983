"""Vectors as wide as the host's registers, for use inside compiled functions.

A vector has `+ - * /`, negation, `abs` and comparisons, also with a number, which takes the vector's type. Products
and sums fuse. Comparisons give masks, which have `& | ~`, and vectors of integers have `& | ^ << >>`. Pointers come
from `native.start_of`. Nothing here checks a bound.

Use `abs` only in a function that is passed a vector: Numba looks it up before the first `load` has defined it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock_comm.jit import Lazy, intrinsic

from .native import call, define_operator

# The instruction for floats, and that for integers and masks.
_ARITHMETIC = {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", None),
    "and_": (None, "and_"),
    "or_": (None, "or_"),
    "xor": (None, "xor"),
    "lshift": (None, "shl"),
    "rshift": (None, "lshr"),  # Zeros come in, also for signed integers.
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class Host(NamedTuple):
    vector_bytes: int
    registers: int


@functools.cache
def host() -> Host:
    """What Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change."""
    from numba.core.registry import cpu_target

    triple, _, listed = cpu_target.target_context.codegen().magic_tuple()
    features = listed.split(",")
    if "+avx512f" in features:
        return Host(64, 32)
    if "+avx" in features:
        return Host(32, 16)
    return Host(16, 32 if triple.startswith(("aarch64", "arm64")) else 16)


@functools.cache
def _vector_class() -> Any:
    from llvmlite import ir
    from numba import types
    from numba.extending import models, register_model

    class Vector(types.Type):  # type: ignore[misc]
        def __init__(self, dtype: Any, lanes: int) -> None:
            self.dtype, self.lanes = dtype, lanes
            super().__init__(f"vector({lanes} x {dtype})")

    @register_model(Vector)
    class Model(models.PrimitiveModel):  # type: ignore[misc]
        def __init__(self, manager: Any, kind: Any) -> None:
            super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes))

    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        for name, instructions in _ARITHMETIC.items():
            for spelling in (name, "i" + name.rstrip("_")):
                define_operator(getattr(operator, spelling), kinds, _common, _arithmetic(*instructions))
        for name, sign in _COMPARISONS.items():
            define_operator(getattr(operator, name), kinds, _mask_type, _comparison(sign))
    define_operator(operator.neg, (Vector,), _common, lambda _context, builder, _, args: builder.fneg(args[0]))
    define_operator(operator.invert, (Vector,), _common, lambda _context, builder, _, args: builder.not_(args[0]))
    define_operator(abs, (Vector,), _common, _llvm_function("fabs"))
    return Vector


def register_of(dtype: Any) -> Any:
    return _vector_class()(dtype, host().vector_bytes * 8 // dtype.bitwidth)


def _common(*kinds: Any) -> Any:
    vectors = {kind for kind in kinds if hasattr(kind, "lanes")}
    return vectors.pop() if len(vectors) == 1 else None


def _mask_type(*kinds: Any) -> Any:
    from numba import types

    vector = _common(*kinds)
    return vector and type(vector)(types.boolean, vector.lanes)


def emit_spread(builder: Any, value: Any, count: int) -> Any:
    from llvmlite import ir

    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


def _operands(context: Any, builder: Any, kinds: Any, values: Any, vector: Any = None) -> list[Any]:
    vector = vector or _common(*kinds)
    return [
        value
        if kind == vector
        else emit_spread(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _is_float(vector: Any) -> bool:
    return vector.dtype.name.startswith("float")


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _arithmetic(for_floats: str | None, for_integers: str | None) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _operands(context, builder, signature.args, args)
        if _is_float(signature.return_type):
            return getattr(builder, str(for_floats))(*operands, flags=["contract"])
        return getattr(builder, str(for_integers))(*operands)

    return generate


def _comparison(sign: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _common(*signature.args)
        if _is_float(vector):
            compare = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned
        return compare(sign, *_operands(context, builder, signature.args, args))

    return generate


def _llvm_function(name: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _operands(context, builder, signature.args, args)
        return call(builder, f"llvm.{name}.{_suffix(operands[0].type)}", operands[0].type, *operands)

    return generate


def _unary(name: str) -> Lazy:
    return intrinsic(lambda _typing, x: (x(x), _llvm_function(name)))


sqrt, rint, floor, ceil, trunc = map(_unary, ("sqrt", "rint", "floor", "ceil", "trunc"))
slow_sin, slow_cos = _unary("sin"), _unary("cos")  # A call of the C library for each lane.


def _choice(sign: str) -> Lazy:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = _comparison(sign)(context, builder, signature, args)
        return builder.select(chosen, *_operands(context, builder, signature.args, args))

    return intrinsic(lambda _typing, x, y: (_common(x, y)(x, y), generate))


# One instruction each. If either operand is NaN, the result is the second.
maximum, minimum = _choice(">"), _choice("<")


@intrinsic
def where(_typing: Any, mask: Any, x: Any, y: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, (x, y), args[1:]))

    return _common(x, y)(mask, x, y), generate


@intrinsic
def lanes(_typing: Any, like: Any) -> Any:
    """How many elements a vector has, or one loaded from this pointer or array would have: a constant."""
    from numba import types

    count = like.lanes if hasattr(like, "lanes") else register_of(like.dtype).lanes
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def spread(_typing: Any, value: Any, like: Any) -> Any:
    """A number in every lane of a vector like this one, or like one loaded from this pointer or array."""
    vector = like if hasattr(like, "lanes") else register_of(like.dtype)
    return vector(value, like), lambda context, builder, _, args: _operands(
        context, builder, [value], args[:1], vector
    )[0]


def emit_first(builder: Any, count: Any, size: int) -> Any:
    from llvmlite import ir

    i32 = ir.IntType(32)
    clamped = builder.select(builder.icmp_signed("<", count, count.type(size)), count, count.type(size))
    limit = emit_spread(builder, builder.trunc(clamped, i32), size)
    return builder.icmp_signed("<", ir.VectorType(i32, size)(list(range(size))), limit)


@intrinsic
def first_lanes(_typing: Any, count: Any, like: Any) -> Any:
    """The mask of the first `count` lanes of a vector like this one."""
    from numba import types

    return _mask_type(like)(types.intp, like), lambda _c, builder, _, args: emit_first(builder, args[0], like.lanes)


def emit_load(builder: Any, start: Any, vector: Any, mask: Any = None) -> Any:
    from llvmlite import ir

    start = builder.bitcast(start, vector.as_pointer())
    if mask is None:
        return builder.load(start, align=1)
    return call(builder, f"llvm.masked.load.{_suffix(vector)}.p0", vector, start, ir.IntType(32)(1), mask, vector(None))


def emit_store(builder: Any, start: Any, value: Any, mask: Any = None) -> None:
    from llvmlite import ir

    start = builder.bitcast(start, value.type.as_pointer())
    if mask is None:
        builder.store(value, start, align=1)
    else:
        call(
            builder, f"llvm.masked.store.{_suffix(value.type)}.p0", ir.VoidType(), value, start, ir.IntType(32)(1), mask
        )


def _whole_or_masked(builder: Any, count: Any, size: int, emit: Callable[[Any], Any]) -> Any:
    """A branch, since a mask is slow with AVX2 and takes a branch for each lane with NEON."""
    results = []
    with builder.if_else(builder.icmp_signed(">=", count, count.type(size)), likely=True) as branches:
        for branch, is_whole in zip(branches, (True, False), strict=True):
            with branch:
                results.append((emit(None if is_whole else emit_first(builder, count, size)), builder.block))
    if results[0][0] is None:
        return None
    merged = builder.phi(results[0][0].type)
    for value, block in results:
        merged.add_incoming(value, block)
    return merged


@intrinsic
def load(_typing: Any, start: Any, count: Any = None) -> Any:
    """A vector from a pointer. With `count`, at most that many elements are read, and the other lanes are 0."""
    return _load(start, count, register_of(start.dtype))


@intrinsic
def load_like(_typing: Any, start: Any, like: Any, count: Any = None) -> Any:
    """The same, with as many lanes as the vector `like`, whatever the type of its elements."""
    signature, generate = _load(start, count, type(like)(start.dtype, like.lanes))
    return signature.replace(args=(start, like, signature.args[1])), generate


def _is_given(count: Any) -> bool:
    from numba import types

    return isinstance(count, types.Integer)


def _count_type(count: Any) -> Any:
    from numba import types

    return types.intp if _is_given(count) else types.Omitted(None) if count is None else count


def _load(start: Any, count: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        emit = functools.partial(emit_load, builder, args[0], context.get_value_type(vector))
        return _whole_or_masked(builder, args[-1], vector.lanes, emit) if _is_given(count) else emit()

    return vector(start, _count_type(count)), generate


@intrinsic
def store(_typing: Any, start: Any, value: Any, count: Any = None) -> Any:
    """Write a vector, or at most its first `count` elements."""
    from numba import types

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        emit = functools.partial(emit_store, builder, *args[:2])
        _whole_or_masked(builder, args[2], value.lanes, emit) if _is_given(count) else emit()
        return context.get_dummy_value()

    return (types.none(start, value, _count_type(count)), generate) if start.dtype == value.dtype else None


def emit_fold(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    from llvmlite import ir

    i32 = ir.IntType(32)
    while (half := value.type.count // 2) > 0:
        picks = (ir.VectorType(i32, half)(list(range(start, start + half))) for start in (0, half))
        value = combine(*(builder.shuffle_vector(value, value, pick) for pick in picks))
    return builder.extract_element(value, i32(0))


def _fold(combine: Callable[[Any, Any, Any], Any]) -> Lazy:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return emit_fold(builder, args[0], functools.partial(combine, builder))

    return intrinsic(lambda _typing, x: (x.dtype(x), generate))


total = _fold(lambda builder, x, y: builder.fadd(x, y))
largest = _fold(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))  # It may drop a NaN.
any_lane = _fold(lambda builder, x, y: builder.or_(x, y))


@intrinsic
def convert(_typing: Any, x: Any, dtype: Any) -> Any:
    """The same values as `dtype`, such as np.float64, in as many lanes. The result may fill several registers."""
    result = type(x)(dtype.dtype, x.lanes)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if result == x:
            return args[0]
        is_signed, widens = getattr(x.dtype, "signed", False), result.dtype.bitwidth > getattr(x.dtype, "bitwidth", 1)
        if _is_float(x):
            name = ("fpext" if widens else "fptrunc") if _is_float(result) else "fptosi"
        elif _is_float(result):
            name = "sitofp" if is_signed else "uitofp"
        else:
            name = ("sext" if is_signed else "zext") if widens else "trunc"
        return getattr(builder, name)(args[0], context.get_value_type(result))

    return result(x, dtype), generate


@intrinsic
def reinterpret(_typing: Any, x: Any, dtype: Any) -> Any:
    """The same bits as elements of `dtype`."""
    result = type(x)(dtype.dtype, x.lanes * x.dtype.bitwidth // dtype.dtype.bitwidth)
    return result(x, dtype), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(result))
