"""Declare Numba functions without importing Numba, which loads when the first of them is called.

The transports and oarlock's kernels both use this, so it lives in the lower of the two packages.
All code is compiled for this CPU and runs without the GIL. NaN and infinity keep their meaning.
"""

from __future__ import annotations

import contextlib
import functools
import logging  # noqa: F401  Numba needs its lock, which a fork must take after ours. The later hook runs first.
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from . import jit_cache
from .collector import import_without_collections
from .spans import COMPILING, span

_Function = TypeVar("_Function", bound=Callable[..., Any])

_GENERATION = 1  # Part of every cache key. Raise it when a change to this file changes the code that is compiled.


class Lazy(functools.partial[Any]):
    """Stands for a Numba function, in Python and inside other compiled functions.

    It is a `partial` that is pointed at that function once it exists, so calls do not pass through Python.
    """

    __name__: str
    __wrapped__: Callable[..., Any]
    _build: Callable[[], Any]
    _is_built = False

    @classmethod
    def of(cls, source: Callable[..., Any], build: Callable[[], Any]) -> Lazy:
        lazy: Lazy = cls(lambda *args: lazy.built()(*args))
        lazy.__name__, lazy.__wrapped__, lazy._build = source.__name__, source, span(COMPILING)(build)
        return lazy

    def __get__(self, _instance: object, _owner: type | None = None) -> Lazy:
        """In a class it stays a plain function. From Python 3.14, a `partial` would become a method."""
        return self

    def built(self) -> Any:
        if not self._is_built:
            import_without_collections("numba")
            self.__setstate__((self._build(), (), {}, vars(self) | {"_is_built": True}))  # type: ignore[attr-defined]
        return self.func

    @property
    def _numba_type_(self) -> Any:
        """How Numba asks an object for its type."""
        from numba.core.registry import cpu_target

        function = self.built()
        cpu_target.typing_context.refresh()  # It may have been built in the middle of a compilation.
        return cpu_target.typing_context.resolve_value_type(function)


class Symbol(Lazy):
    """An intrinsic that refers to an address by name. Cached code can do that, but cannot hold the address itself."""

    arity: int
    is_found_at_run_time = True


def _hold_compiler() -> None:
    """A child that is forked while another thread imports Numba or compiles would wait for its locks for ever."""
    if "numba" in sys.modules:
        import numba  # This waits for an import that is under way.
        from llvmlite.binding import ffi

        _held_for_fork.enter_context(numba.core.compiler_lock.global_compiler_lock)
        _held_for_fork.enter_context(ffi.lib._lock)


def _release_compiler() -> None:
    _held_for_fork.pop_all().close()  # Emptied first, as another thread may be waiting to fork.


_held_for_fork = contextlib.ExitStack()
os.register_at_fork(before=_hold_compiler, after_in_parent=_release_compiler, after_in_child=_release_compiler)


def _dispatcher(function: Any, is_cached: bool, **options: Any) -> Any:
    import numba

    options = {"_nrt": False, "no_cfunc_wrapper": True} | options
    digest, reached = jit_cache.fingerprint(function)
    # Numba names machine code after its function and a counter. Two closures from two runs could share both.
    function.__qualname__ = f"{function.__qualname__}_{digest[:8]}"
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"}, **options)(function)
    if is_cached:
        for symbol in reached:
            if isinstance(symbol, Symbol):
                symbol.built()
        jit_cache.attach(dispatcher, f"{digest} {options} {_GENERATION}")
    return dispatcher


def _in_any_layout(kind: Any) -> Any:
    from numba import types

    if isinstance(kind, types.BaseAnonymousTuple):
        return type(kind).from_types([_in_any_layout(part) for part in kind])
    return kind.copy(layout="A", readonly=True) if isinstance(kind, types.Array) else kind


def compiled(*, any_layout: bool = False) -> Callable[[Callable[..., Any]], Lazy]:
    """A function to call from Python, cached on disk. It cannot make arrays: Numba's allocator is slow to start.

    With `any_layout` it has one signature, that of its first call, with arrays of any strides that are written only
    through pointers. Otherwise Numba compiles it again for each mix of dense, transposed and read-only arrays.
    """

    def build(function: Callable[..., Any]) -> Any:
        dispatcher = _dispatcher(function, True)
        compile_exactly = dispatcher.compile

        def compile_once(signature: Any) -> Any:
            entry = compile_exactly(tuple(map(_in_any_layout, signature)))
            dispatcher.disable_compile()
            return entry

        if any_layout:
            dispatcher.compile = compile_once
        return dispatcher

    return lambda function: Lazy.of(function, lambda: build(function))


def _without_constants(kind: Any) -> Any:
    from numba import types

    if isinstance(kind, types.BaseAnonymousTuple):
        return types.BaseTuple.from_types([_without_constants(part) for part in kind])
    return kind.literal_type if isinstance(kind, (types.IntegerLiteral, types.BooleanLiteral)) else kind


def inlined(function: _Function) -> _Function:
    """A part of other compiled functions. Python cannot call it, and it neither makes nor returns arrays."""

    def build() -> Any:
        dispatcher = _dispatcher(function, False, no_cpython_wrapper=True, forceinline=True)
        find = dispatcher.get_call_template
        # Numba would compile it again for each constant that a caller passes. Inlining makes use of those anyway.
        dispatcher.get_call_template = lambda kinds, named: find(tuple(map(_without_constants, kinds)), named)
        return dispatcher

    lazy: Any = Lazy.of(function, build)
    return lazy


def intrinsic(definition: Callable[..., Any]) -> Lazy:
    """`numba.extending.intrinsic`: a function given as LLVM code, for use in compiled functions."""

    def build() -> Any:
        import numba.extending

        return numba.extending.intrinsic(definition)

    return Lazy.of(definition, build)


def _named_address(source: Callable[..., Any], find: Callable[[], int], definition: Callable[..., Any]) -> Symbol:
    def build() -> Any:
        import llvmlite.binding
        import numba.extending

        llvmlite.binding.add_symbol(_symbol_name(source), find())
        return numba.extending.intrinsic(definition)

    symbol: Any = Symbol.of(source, build)
    symbol.__name__, symbol.arity = _symbol_name(source), source.__code__.co_argcount
    return symbol


def _symbol_name(source: Callable[..., Any]) -> str:
    return f"{source.__module__}.{source.__name__}"


def _declare(builder: Any, source: Callable[..., Any]) -> Any:
    from llvmlite import ir
    from numba.core import cgutils

    kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * source.__code__.co_argcount)
    return cgutils.get_or_insert_function(builder.module, kind, _symbol_name(source))


@span(COMPILING, lambda args: f"compiling {args[0].__name__}")
def c_function(function: Callable[..., Any]) -> int:
    """Compile a function of integers, or load it, and return the address at which C can call it."""
    from numba import types

    signature = (types.intp,) * function.__code__.co_argcount
    dispatcher = _dispatcher(function, True, no_cfunc_wrapper=False)
    dispatcher.compile(signature)
    result = dispatcher.overloads[signature]
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


def linked(function: Callable[..., None]) -> Symbol:
    """A large part that is compiled once, where Numba would compile it again into each caller.

    It takes integers. A caller passes them as one tuple, in which a pointer stands for its address.
    """

    def call(_typing: Any, arguments: Any) -> Any:
        from numba import types
        from numba.core import cgutils

        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            words = [
                builder.ptrtoint(value, cgutils.intp_t)
                if isinstance(kind, types.CPointer)
                else context.cast(builder, value, kind, types.intp)
                for value, kind in zip(cgutils.unpack_tuple(builder, args[0]), arguments, strict=True)
            ]
            builder.call(_declare(builder, function), words)
            return context.get_dummy_value()

        return types.none(arguments), generate

    return _named_address(function, lambda: c_function(function), call)


def address_of(find: Callable[[], int]) -> Symbol:
    """Gives compiled functions the address that `find` returns, once, in this process."""

    def load(_typing: Any) -> Any:
        from numba import types
        from numba.core import cgutils

        return types.intp(), lambda _context, builder, *_: builder.ptrtoint(_declare(builder, find), cgutils.intp_t)

    return _named_address(find, find, load)
