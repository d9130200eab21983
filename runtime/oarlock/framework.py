"""A second path to some names of the top level."""

import sys as _sys

from ._files import load, save
from ._import_paths import add_paths as _add_paths
from .autograd import grad, no_grad
from .core.dtypes import get_default_dtype, set_default_dtype
from .core.mode import in_dynamic_mode
from .core.random import seed
from .device import CPUPlace, CUDAPlace
from .device import is_compiled_with_cuda as _is_compiled_with_cuda
from .nn._parameter import ParamAttr
from .static import Scope as _Scope
from .static import is_prim_enabled as _is_prim_enabled
from .static import set_prim_enabled as _set_prim_enabled


def use_pir_api() -> bool:
    """True: Programs have the form and the op names of Paddle's present representation."""
    return True


__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "ParamAttr",
    "get_default_dtype",
    "grad",
    "in_dynamic_mode",
    "load",
    "no_grad",
    "save",
    "seed",
    "set_default_dtype",
]

_add_paths(__name__, {"core": "CPUPlace CUDAPlace"})
core = _sys.modules[f"{__name__}.core"]
vars(core).update(
    Scope=_Scope,
    is_compiled_with_cuda=_is_compiled_with_cuda,
    _is_all_prim_enabled=_is_prim_enabled,
    _set_prim_all_enabled=_set_prim_enabled,
)
