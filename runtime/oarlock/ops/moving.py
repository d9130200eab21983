"""Tensors on their way to another place."""

from __future__ import annotations

from typing import Any

from ..core.dtypes import DType, as_dtype, is_floating
from ..core.mode import require_untraced
from ..core.op import Kind, Precision, op
from ..core.place import CPU, Array, Namespace, Place, as_place, get_device, moved
from ..core.samples import Sample, floats
from ..core.tensor import Tensor, add_methods
from .casting import astype, clone
from .specs import like_input


@op(
    infer=like_input, kind=Kind.VIEW, precision=Precision.KEEP, samples=[Sample(floats(2, 3), source=None, target=None)]
)
def _move(xp: Namespace, x: Array, *, source: Place | None, target: Place | None) -> Array:
    return moved(x, as_place(target))


@_move.gradient("x")
def _(dy: Tensor, source: Place, target: Place) -> Tensor:
    return _move(dy, source=target, target=source)


def on_place(x: Tensor, place: Place) -> Tensor:
    """`x` itself if it is there, and else a copy, through which gradients flow."""
    return x if x.place == place else _move(x, source=x.place, target=place)


def _check_blocking(blocking: object) -> None:
    """A copy is in order with all other work either way, and the host never sees it half done."""
    if not isinstance(blocking, bool | None):
        raise TypeError(f"blocking is True, False or None, not {blocking!r}.")


def _names_a_place(value: object) -> bool:
    return isinstance(value, Place) or (isinstance(value, str) and value.partition(":")[0].endswith(("pu", "cuda")))


def to(
    x: Tensor,
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    other: Tensor | None = None,
    blocking: bool | None = None,
    non_blocking: bool | None = None,
    copy: bool = False,
) -> Tensor:
    """On another place, in another dtype, or like another tensor. Each may be given by position."""
    for value in args:
        if isinstance(value, bool):
            blocking = value
        elif isinstance(value, Tensor):
            other = value
        elif _names_a_place(value):
            device = value
        elif value is not None:
            dtype = value
    _check_blocking(blocking)
    _check_blocking(non_blocking)
    if other is not None:
        device, dtype = other.place, other.dtype
    result = astype(x if device is None else on_place(x, as_place(device)), as_dtype(dtype, x.dtype))
    return clone(x) if copy and result is x else result


def cpu(x: Tensor) -> Tensor:
    """In main memory."""
    return on_place(x, CPU)


def cuda(x: Tensor, device_id: int | Place | str | None = None, blocking: bool = True) -> Tensor:
    """On this rank's GPU, or on the one given."""
    device = "gpu" if device_id is None else f"gpu:{device_id}" if isinstance(device_id, int) else device_id
    return to(x, device=device, blocking=blocking)


def convert_(tensor: Tensor, place: Place | None, dtype: DType | None) -> None:
    """Give a parameter or a buffer another place or dtype. It stays the same object, with its gradient and hooks."""
    place, dtype = place or tensor.place, tensor.dtype if dtype is None else dtype
    if (place, dtype) == (tensor.place, tensor.dtype):
        return
    require_untraced("moves or casts a layer")
    tensor._data = moved(tensor._data, place).astype(dtype, order="C", copy=False)
    tensor._version = None  # Its old views keep the old memory.
    tensor._shared_version().bump()
    if not is_floating(dtype):
        tensor._edge, tensor._stop_gradient = None, True
        tensor.clear_gradient(False)
    elif tensor._leaf is not None:
        tensor._leaf.convert(place, dtype)


add_methods(
    {
        "to": to,
        "cpu": cpu,
        "cuda": cuda,
        "device": property(lambda x: x.place, doc="`place`, by PyTorch's name."),
        "get_device": get_device,
        "is_cuda": property(lambda x: x.place.is_gpu_place(), doc="Whether it is on a GPU."),
    }
)
