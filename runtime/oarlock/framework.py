"""A second path to some names of the top level."""

from ._files import load, save
from .autograd import grad, no_grad
from .core.dtypes import get_default_dtype, set_default_dtype
from .core.mode import in_dynamic_mode
from .core.random import seed
from .device import CPUPlace, CUDAPlace
from .nn._parameter import ParamAttr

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
