"""Declare Numba functions without importing Numba, which loads when the first of them is called."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_NATIVE_FLOATS = (np.dtype("float32"), np.dtype("float64"))


class Lazy:
    """Stands for a Numba function, in Python and inside other compiled functions."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build

    @functools.cached_property
    def _function(self) -> Any:
        return self._build()

    @property
    def _numba_type_(self) -> Any:
        """How Numba asks an object for its type."""
        from numba.core.registry import cpu_target

        function = self._function
        cpu_target.typing_context.refresh()  # It may have been built in the middle of a compilation.
        return cpu_target.typing_context.resolve_value_type(function)

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)


def compiled(*, reorder_sums: bool = False) -> Callable[[Callable[..., Any]], Lazy]:
    """Compile for this CPU, cache on disk, and release the GIL. NaN and infinity keep their meaning."""

    def build(function: Callable[..., Any]) -> Any:
        import numba

        fastmath = {"contract", "reassoc"} if reorder_sums else {"contract"}
        options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No folder is writable, so every run compiles.
            return numba.njit(**options)(function)

    return lambda function: Lazy(lambda: build(function))


def intrinsic(definition: Callable[..., Any]) -> Lazy:
    """`numba.extending.intrinsic`: a function given as LLVM code, for use in compiled functions."""

    def build() -> Any:
        import numba.extending

        return numba.extending.intrinsic(definition)

    return Lazy(build)


def are_plain(first: np.ndarray, *others: np.ndarray) -> bool:
    """Whether the arrays are contiguous, and all float32 or all float64."""
    dtype = first.dtype
    if dtype not in _NATIVE_FLOATS or not first.flags.c_contiguous:
        return False
    for array in others:  # noqa: SIM110  A generator would cost more than the check.
        if array.dtype != dtype or not array.flags.c_contiguous:
            return False
    return True
