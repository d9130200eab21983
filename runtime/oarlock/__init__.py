"""Data-parallel training with PaddlePaddle's API. The public names are those in each module's `__all__`."""

import importlib as _importlib

from numpy import dtype

from oarlock_comm import spans as _spans
from oarlock_launch import __version__

from . import autograd, device
from .autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from .core.dtypes import as_dtype as _as_dtype
from .core.dtypes import bool_ as bool
from .core.dtypes import (
    finfo,
    float16,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
)
from .core.mode import disable_static, in_dynamic_mode
from .core.printing import set_printoptions
from .core.random import get_rng_state, seed, set_rng_state
from .core.tensor import Tensor
from .device import (
    CPUPlace,
    CUDAPlace,
    XPUPlace,
    get_device,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    set_device,
)
from .ops.arithmetic import *
from .ops.casting import *
from .ops.contraction import *
from .ops.creation import *
from .ops.diagonals import *
from .ops.dlpack import *
from .ops.elementwise import *
from .ops.gathering import *
from .ops.in_place import *
from .ops.indexing import *
from .ops.joining import *
from .ops.logic import *
from .ops.methods import *
from .ops.products import *
from .ops.random import *
from .ops.reductions import *
from .ops.repeating import *
from .ops.scans import *
from .ops.shapes import *
from .ops.sorting import *
from .ops.statistics import *
from .ops.trigonometry import *

if _spans.IS_ON:
    from oarlock_comm.span_reports import report_to as _report_to
    from oarlock_launch import line as _line

    _report_to(None if _line.current is None else _line.current.tell)

# The upper layers load on first use, so the import stays quick however large they grow.
# Type checkers read __init__.pyi instead.
_PACKAGES = [
    "amp",
    "base",
    "callbacks",
    "distributed",
    "framework",
    "io",
    "jit",
    "linalg",
    "metric",
    "nn",
    "optimizer",
    "regularizer",
    "static",
    "tensor",
    "testing",
    "utils",
    "vision",
]
_HOMES = {
    "DataParallel": ".distributed",
    "Model": ".model",
    "ParamAttr": ".nn._parameter",
    "create_parameter": ".nn._parameter",
    "enable_static": ".static._program",
    "load": "._files",
    "save": "._files",
    "summary": ".nn._summary",
}


def __getattr__(name: str) -> object:
    if name == "bfloat16":
        value = _as_dtype(name)
    elif name in _HOMES:
        value = getattr(_importlib.import_module(_HOMES[name], __name__), name)
    elif name in _PACKAGES:
        value = _importlib.import_module(f".{name}", __name__)
    else:
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
    return globals().setdefault(name, value)


def __dir__() -> list[str]:
    return __all__


_eager = [name for name in globals() if not name.startswith("_") and name not in ("core", "kernels", "ops")]
__all__ = sorted([*_eager, *_PACKAGES, *_HOMES, "__version__", "bfloat16"])
