"""Kernels on small arrays cost less than the Python around them, so a compiled graph plays several in one call.

A kernel takes part through `on_tape`. Its function gets stand-ins with a shape and a dtype: first for the result, or a
list of them with None for what is not wanted, and then for the kernel's own arguments. All will be dense and row-major.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from oarlock_comm.jit import Lazy, c_function

SMALL = 1 << 14  # Elements. On more, the threads and the freeing of memory matter more than the calls.

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


class Instruction(NamedTuple):
    """`function` takes integers, and returns whether it has served. If not, the kernels run in the usual way.

    It gets the `id` of the array for a stand-in, and that of a fresh one for a Spec. A list is passed as a job.
    """

    function: Callable[..., bool]
    arguments: Sequence[Any]


def on_tape(instruction: Callable[..., Instruction | None]) -> Callable[[_Kernel], _Kernel]:
    def mark(kernel: _Kernel) -> _Kernel:
        kernel.instruction = instruction  # type: ignore[attr-defined]
        return kernel

    return mark


@functools.cache
def entry_of(function: Callable[..., bool]) -> int:
    return c_function(function.__wrapped__ if isinstance(function, Lazy) else function)
