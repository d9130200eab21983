"""The places that tensors can live on."""

from ..core.place import CPUPlace, get_device, set_device
from . import cuda
from ._gpu import CUDAPlace
from ._places import (
    XPUPlace,
    device_count,
    get_available_device,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    synchronize,
)

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "XPUPlace",
    "cuda",
    "device_count",
    "get_available_device",
    "get_device",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
    "synchronize",
]
