"""Element types. They are NumPy's own dtype objects, which other array libraries share."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = "np.dtype[Any]"
DTypeLike: TypeAlias = "str | type | np.dtype[Any]"

bool_ = np.dtype("bool")
uint8 = np.dtype("uint8")
int8 = np.dtype("int8")
int16 = np.dtype("int16")
int32 = np.dtype("int32")
int64 = np.dtype("int64")
float16 = np.dtype("float16")
float32 = np.dtype("float32")
float64 = np.dtype("float64")

_SUPPORTED = (bool_, uint8, int8, int16, int32, int64, float16, float32, float64)
_BY_SPELLING: dict[object, DType] = {
    spelling: dtype for dtype in _SUPPORTED for spelling in (dtype, dtype.name, dtype.type)
} | {bool: bool_, int: int64, float: float64}

_default: DType = float32


def as_dtype(spelling: DTypeLike | None, fallback: DType | None = None) -> DType:
    """The dtype that a name or a type stands for. None gives `fallback`, or else the default dtype."""
    if spelling is None:
        return _default if fallback is None else fallback
    try:
        return _BY_SPELLING[spelling]
    except (KeyError, TypeError):
        names = ", ".join(dtype.name for dtype in _SUPPORTED)
        raise TypeError(f"{spelling!r} is not a supported dtype. Use one of: {names}.") from None


def is_floating(dtype: DType) -> bool:
    return dtype.kind == "f"


def get_default_dtype() -> str:
    """The name of the type that Python floats and new parameters get."""
    return _default.name


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the floating type that Python floats and new parameters get."""
    global _default
    dtype = as_dtype(d)
    if not is_floating(dtype):
        raise TypeError(f"The default dtype must be float16, float32 or float64, not {dtype}.")
    _default = dtype
