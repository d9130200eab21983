"""The paths by which older Paddle code reaches static mode and `ParamAttr`."""

import contextlib as _contextlib
import sys as _sys
from collections.abc import Iterator as _Iterator

from ._import_paths import add_paths as _add_paths
from .autograd import no_grad
from .core.mode import eagerly as _eagerly
from .core.mode import in_dynamic_mode as in_dygraph_mode
from .core.place import Place as _Place
from .core.place import as_place as _as_place
from .core.place import set_device as _set_device
from .device import CPUPlace, CUDAPlace
from .framework import core, use_pir_api
from .nn._parameter import ParamAttr
from .static import (
    Executor,
    Program,
    Scope,
    append_backward,
    default_main_program,
    default_startup_program,
    global_scope,
    gradients,
    program_guard,
    scope_guard,
)


@_contextlib.contextmanager
def guard(place: _Place | str | None = None) -> _Iterator[None]:
    """Run ops as they are called inside a block, on `place`, whatever the mode outside it."""
    outer = _as_place(None)
    _set_device(_as_place(place))
    try:
        with _eagerly():
            yield
    finally:
        _set_device(outer)


__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "Executor",
    "ParamAttr",
    "Program",
    "Scope",
    "append_backward",
    "core",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "gradients",
    "guard",
    "in_dygraph_mode",
    "no_grad",
    "program_guard",
    "scope_guard",
    "use_pir_api",
]

_sys.modules[f"{__name__}.core"] = core
_add_paths(
    __name__,
    {
        "backward": "append_backward gradients",
        "dygraph": "guard no_grad",
        "executor": "Executor global_scope scope_guard",
        "framework": "Program default_main_program default_startup_program in_dygraph_mode program_guard use_pir_api",
        "param_attr": "ParamAttr",
    },
)
