"""Element types. They are NumPy's own dtype objects, which other array libraries share.

bfloat16 comes from ml_dtypes, which can take seconds to import, so it loads when it is first named. Its kind
is "V", not "f": ask `is_floating`.
"""

from __future__ import annotations

import sys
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
        if getattr(spelling, "__name__", str(spelling)) == "bfloat16":
            return _load_bfloat16()
        names = ", ".join(dtype.name for dtype in _SUPPORTED)
        raise TypeError(f"{spelling!r} is not a supported dtype. Use one of: {names}, bfloat16.") from None


def _load_bfloat16() -> DType:
    import ml_dtypes

    dtype = np.dtype(ml_dtypes.bfloat16)
    _BY_SPELLING.update(dict.fromkeys((dtype, dtype.name, dtype.type), dtype))
    return dtype


def is_floating(dtype: DType) -> bool:
    return dtype.kind in "fV"


def is_half(dtype: DType) -> bool:
    """Whether it is float16 or bfloat16."""
    return dtype.char in "eE"


def wider(first: DType, second: DType) -> DType:
    """The narrowest dtype that holds both."""
    return float32 if first != second and is_half(first) and is_half(second) else np.promote_types(first, second)


class finfo:
    """The limits of a floating type."""

    def __init__(self, dtype: DTypeLike) -> None:
        kind = as_dtype(dtype)
        if not is_floating(kind):
            raise ValueError(f"finfo describes floating types, not {kind}. Use iinfo.")
        limits = (sys.modules["ml_dtypes"] if kind.kind == "V" else np).finfo(kind)
        self.dtype, self.bits = kind.name, limits.bits
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0**-limits.precision

    def __repr__(self) -> str:
        return f"finfo({self.dtype}, min={self.min}, max={self.max}, eps={self.eps}, tiny={self.tiny})"


class iinfo:
    """The limits of an integer type."""

    def __init__(self, dtype: DTypeLike) -> None:
        kind = as_dtype(dtype)
        if kind.kind not in "iu":
            raise ValueError(f"iinfo describes integer types, not {kind}. Use finfo for floats.")
        limits = np.iinfo(kind)
        self.dtype, self.bits, self.min, self.max = kind.name, limits.bits, int(limits.min), int(limits.max)

    def __repr__(self) -> str:
        return f"iinfo({self.dtype}, min={self.min}, max={self.max})"


def get_default_dtype() -> str:
    """The name of the type that Python floats and new parameters get."""
    return _default.type.__name__  # `name` takes microseconds, and a compiled function asks on each call.


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the floating type that Python floats and new parameters get."""
    global _default
    dtype = as_dtype(d)
    if not is_floating(dtype):
        raise TypeError(f"The default dtype must be a floating one, such as float32, not {dtype}.")
    _default = dtype
