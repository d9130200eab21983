"""Zeroing values at random. The masks differ between ranks."""

from __future__ import annotations

from typing import Any

from ..core.tensor import Tensor, require_tensor
from .casting import as_floating, clone, named
from .creation import as_scalar
from .in_place import setitem
from .keywords import keywords
from .logic import where
from .random import keep_mask
from .specs import as_axes


@keywords(input="x")
def dropout(
    x: Tensor,
    p: float | Tensor = 0.5,
    axis: Any = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero values with probability `p`, by a mask that varies along `axis` only."""
    drop = as_scalar(p)
    if not 0 <= drop <= 1:
        raise ValueError(f"dropout's p is a probability from 0 to 1, not {drop}.")
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise ValueError(f"dropout's mode is 'upscale_in_train' or 'downscale_in_infer', not {mode!r}.")
    upscale = mode == "upscale_in_train"
    axes = as_axes(axis, require_tensor(x, "dropout").ndim)
    if drop == 0 or (upscale and not training):
        return x if name is None else named(clone(x), name)
    if training:
        keep = keep_mask(tuple(length if each in axes else 1 for each, length in enumerate(x.shape)), drop, x.place)
        result = where(keep, x * (1 / (1 - drop)) if upscale and drop < 1 else as_floating(x), 0)
    else:
        result = x * (1 - drop)
    if inplace:
        setitem(x, ..., result)
    return named(x if inplace else result, name)


def _drop_channels(x: Tensor, p: float, training: bool, data_format: str, image: str, name: str | None) -> Tensor:
    caller, first, last = f"dropout{len(image)}d", f"NC{image}", f"N{image}C"
    if data_format not in (first, last):
        raise ValueError(f"{caller}'s data_format is {first!r} or {last!r}, not {data_format!r}.")
    if require_tensor(x, caller).ndim != len(first):
        raise ValueError(f"{caller} needs the {len(first)} axes {data_format}, not {x._spec()}. Use dropout's axis.")
    return named(dropout(x, p, (0, data_format.index("C")), training), name)


def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Zero whole channels of each image."""
    return _drop_channels(x, p, training, data_format, "HW", name)


def dropout3d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """Zero whole channels of each volume."""
    return _drop_channels(x, p, training, data_format, "DHW", name)
