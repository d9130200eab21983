"""Declare Numba functions without importing Numba, which loads when the first of them is called.

The transports and oarlock's kernels both use this, so it lives in the lower of the two packages.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any


class Lazy(functools.partial[Any]):
    """Stands for a Numba function, in Python and inside other compiled functions.

    It is a `partial` that is pointed at that function once it exists, so calls do not pass through Python.
    """

    __name__: str
    _build: Callable[[], Any]
    _is_built = False

    @classmethod
    def of(cls, name: str, build: Callable[[], Any]) -> Lazy:
        lazy: Lazy = cls(lambda *args: lazy._built()(*args))
        lazy.__name__, lazy._build = name, build
        return lazy

    def _built(self) -> Any:
        if not self._is_built:
            self.__setstate__((self._build(), (), {}, vars(self) | {"_is_built": True}))  # type: ignore[attr-defined]
        return self.func

    @property
    def _numba_type_(self) -> Any:
        """How Numba asks an object for its type."""
        from numba.core.registry import cpu_target

        function = self._built()
        cpu_target.typing_context.refresh()  # It may have been built in the middle of a compilation.
        return cpu_target.typing_context.resolve_value_type(function)


def compiled(*, reorder_sums: bool = False) -> Callable[[Callable[..., Any]], Lazy]:
    """Compile for this CPU, cache on disk, and release the GIL. NaN and infinity keep their meaning."""

    def build(function: Callable[..., Any]) -> Any:
        import numba

        fastmath = {"contract", "reassoc"} if reorder_sums else {"contract"}
        dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
        with contextlib.suppress(RuntimeError):  # No folder is writable, so every run compiles.
            dispatcher.enable_caching()
            _load_without_compiler(dispatcher._cache)
        return dispatcher

    return lambda function: Lazy.of(function.__name__, lambda: build(function))


def _load_without_compiler(cache: Any) -> None:
    """Numba sets up its whole compiler before it loads cached code, which is a quarter of a job's start."""
    from numba.core.runtime import rtsys

    usual = cache.load_overload

    def load(signature: Any, context: Any) -> Any:
        try:
            rtsys.initialize(context)
            return cache._load_overload(signature, context)
        except (AttributeError, OSError):  # Another version's internals, or a file that Numba knows to skip.
            return usual(signature, context)

    cache.load_overload = load


def intrinsic(definition: Callable[..., Any]) -> Lazy:
    """`numba.extending.intrinsic`: a function given as LLVM code, for use in compiled functions."""

    def build() -> Any:
        import numba.extending

        return numba.extending.intrinsic(definition)

    return Lazy.of(definition.__name__, build)
